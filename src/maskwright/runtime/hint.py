"""`guided_options.hint`: adds the constraint to the prompt, since a mask alone tells the model nothing of it."""

import json
from collections.abc import Sequence

from maskwright.guided import Choice, Constraint, JsonSchema, Regex
from maskwright.guided.composites import Tagged
from maskwright.templates.messages import Message, normalize


def with_hint(messages: Sequence[Message], constraint: Constraint | Tagged) -> list[Message]:
    """Appends to the last user message. A system message would displace the template's own, or be refused."""
    hinted: list[Message] = list(normalize(messages))
    for index in reversed(range(len(hinted))):
        if hinted[index]["role"] == "user":
            hinted[index] = {**hinted[index], "content": f"{hinted[index]['content']}\n\n{_hint(constraint)}"}
            return hinted
    return [*hinted, {"role": "user", "content": _hint(constraint)}]


def _hint(constraint: Constraint | Tagged) -> str:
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
    return f"Reply with text in this grammar:\n{constraint.text}"
