"""`guided_options.hint`: adds the constraint to the prompt, since a mask alone tells the model nothing of it."""

import json
from collections.abc import Sequence

from maskwright.guided import Choice, Constraint, JsonSchema, Regex
from maskwright.guided.composites import Tagged, Tags
from maskwright.guided.outline import Outline
from maskwright.guided.tag_tree import TagTree
from maskwright.runtime.skeleton import Skeleton
from maskwright.runtime.task import Task
from maskwright.templates.image_parts import IMAGE_MARK
from maskwright.templates.messages import Message, normalize

_LEADS_UP_TO = 4
"""The skeleton goes before the conversation if that is at most this many times as long."""


def with_skeleton(messages: Sequence[Message], constraint: JsonSchema) -> list[Message] | None:
    """`hint="auto"`. None if the schema has nothing to say that the messages do not.

    The prefix cache keeps what comes first. A short text goes after the skeleton, which all requests with that schema
    then share. A long one or an image goes before it, so that requests with other schemas share that.
    """
    skeleton, conversation = Skeleton(constraint.schema), normalize(messages)
    said = "\n".join(message["content"] for message in conversation)
    if all(text in said for text in skeleton.needed):
        return None
    if skeleton.is_mostly_quotes:
        return None  # told what a quote is for, a small model composes a sentence instead of copying one
    hint, first = f"Reply in this JSON format:\n{skeleton.text}", conversation[0]
    following = len(said) - len(first["content"]) * (first["role"] == "system")
    if following > _LEADS_UP_TO * len(hint) or IMAGE_MARK in said or first["role"] not in ("system", "user"):
        return _ending_with(conversation, hint, before_question=True)  # a small model heeds best what comes last
    # A new system message would displace the template's own, or be refused.
    texts = (first["content"], hint) if first["role"] == "system" else (hint, first["content"])
    return [{**first, "content": "\n\n".join(texts)}, *conversation[1:]]


def with_hint(messages: Sequence[Message], constraint: Constraint | Tags) -> list[Message]:
    """`hint=True`: the whole constraint."""
    return _ending_with(normalize(messages), _hint(constraint))


def answer_form(task: Task) -> str:
    """What a reply that calls no tool must be. A model that is told otherwise finds only calls open to it."""
    constraint = task.constraint
    if isinstance(constraint, JsonSchema):
        form = "a JSON object" if Outline(constraint.schema).type == "object" else "JSON"
        return (
            f"{form}." if task.options.hint is False else f"{form} in this format:\n{Skeleton(constraint.schema).text}"
        )
    if isinstance(constraint, Regex):
        return f"text that matches this regular expression: {constraint.pattern}"
    if isinstance(constraint, Choice):
        return f"one of these: {json.dumps(constraint.options, ensure_ascii=False)}"
    return ""


def _ending_with(conversation: Sequence[Message], hint: str, before_question: bool = False) -> list[Message]:
    """Appends `hint` to the last user message, or puts it before a question in its last paragraph."""
    hinted = list(conversation)
    for index in reversed(range(len(hinted))):
        if hinted[index]["role"] == "user":
            text = hinted[index]["content"]
            material, _, last = text.rpartition("\n\n")
            asks = before_question and material and last.rstrip().endswith("?")
            hinted[index] = {**hinted[index], "content": "\n\n".join((material, hint, last) if asks else (text, hint))}
            return hinted
    return [*hinted, {"role": "user", "content": hint}]


def _hint(constraint: Constraint | Tags) -> str:
    if isinstance(constraint, JsonSchema):
        return f"Reply with JSON that fits this schema: {json.dumps(constraint.schema, ensure_ascii=False)}"
    if isinstance(constraint, Regex):
        return f"Reply with text that matches this regular expression: {constraint.pattern}"
    if isinstance(constraint, Choice):
        return f"Reply with exactly one of these: {json.dumps(constraint.options, ensure_ascii=False)}"
    if isinstance(constraint, Tagged):
        forms = (
            f"{begin}{json.dumps(content.schema, ensure_ascii=False)}{end}" for begin, content, end in constraint.tags
        )
        return "\n".join(["Your reply may use these forms, with JSON that fits the schema in its place:", *forms])
    if isinstance(constraint, TagTree):
        return "\n".join(["Your reply has parts of these forms:", *map(_hint, constraint.parts)])
    return f"Reply with text in this grammar:\n{constraint.text}"
