"""Decides what the engine watches and revises in a reply that holds JSON."""

import json
import re
from collections.abc import Iterator, Sequence

from maskwright.engine.request import JsonReply
from maskwright.engine.revision.plan import RevisionPlan
from maskwright.engine.revision.source import Source
from maskwright.guided import JsonSchema, Vocabulary
from maskwright.guided.calls.syntax import ID, INDEX, NAME
from maskwright.guided.composites import AnyConstraint, Calls, Tagged
from maskwright.guided.outline import Outline
from maskwright.runtime.intent import grounding_of
from maskwright.runtime.task import Chat, Task
from maskwright.templates.messages import normalize

_BOUND = re.compile(r'"(?:max(?:imum|Length)|minimum|exclusiveM..imum|pattern|format)":|"enum": \[-?\d')


def schemas_in(constraint: AnyConstraint | None) -> Iterator[tuple[str, JsonSchema]]:
    """Each schema of `constraint`, with the text that comes before its JSON. Arguments that are not JSON have none."""
    if isinstance(constraint, JsonSchema):
        yield "", constraint
    elif isinstance(constraint, Tagged):
        yield from ((tag.begin, tag.content) for tag in constraint.tags)
    elif isinstance(constraint, Calls):
        syntax = constraint.syntax
        heads = filter(None, () if syntax.pairs else (*syntax.heads, syntax.next_head, syntax.head_after_content))
        for head in heads:
            fixed = head.rpartition(INDEX)[2].rpartition(ID)[2]
            if NAME in fixed or len(constraint.tools) == 1:
                yield from ((fixed.replace(NAME, name), schema) for name, schema in constraint.tools.items())


def json_reply(
    task: Task, constraint: AnyConstraint | None, prompt: Sequence[int], vocabulary: Vocabulary
) -> JsonReply | None:
    schemas = dict(schemas_in(constraint))
    if not schemas and not isinstance(constraint, Calls):
        return None
    parts = constraint.parts if isinstance(constraint, Calls) else schemas.values()
    has_bounds = any(_BOUND.search(json.dumps(part.schema)) for part in parts if isinstance(part, JsonSchema))
    is_auto_layout = task.options.whitespace in (None, "auto") and all(map(_has_default_layout, schemas.values()))
    plan = RevisionPlan(
        {head.encode(): Outline(schema.schema) for head, schema in schemas.items()},
        Source(_material(task) or vocabulary.decode(prompt).decode(errors="replace")),
        joins_openers=is_auto_layout,
        grounded=grounding_of(task),
    )
    return JsonReply(has_bounds, plan)


def _has_default_layout(schema: JsonSchema) -> bool:
    return "whitespace" not in schema.asked and schema.whitespace_pattern is None


def _material(task: Task) -> str:
    """A chat's own text: neither the template's nor the hint, whose examples would pass for values."""
    if not isinstance(task.prompt, Chat):
        return ""
    texts = [message["content"] for message in normalize(task.prompt.messages)]
    return "\n".join([*texts, *(text for document in task.prompt.documents for text in document.values())])
