"""The form of a reply: the constraint that the caller gave, and the one that the model is held to."""

import re
from typing import Any

from maskwright.guided import Constraint, JsonSchema
from maskwright.guided.constraints import is_type
from maskwright.guided.outline import Outline
from maskwright.runtime.fields import Fields

_WRAPPED = re.compile(r'\s*\{\s*"value"\s*:\s*(.*)', re.DOTALL)


class Form:
    """In a chat, the model writes a scalar type as `{"value": ...}`, and the caller sees only the value.

    Asked for a bare number, a model starts a sentence with it. The mask refuses the rest, and `2 + 2` becomes `22`.
    """

    def __init__(self, given: Any, is_chat: bool) -> None:
        constraint = JsonSchema(given) if is_type(given) else given
        if not isinstance(constraint, Constraint | None):
            raise TypeError(
                "a constraint is a type, JsonSchema, Regex, Choice or Grammar: wrap a schema in JsonSchema(...)"
            )
        self.constraint = self.enforced = constraint
        self._is_wrapped = False
        if isinstance(constraint, JsonSchema):
            self._is_wrapped = is_chat and is_type(given) and _is_scalar(constraint.schema)
            schema = _wrapped(constraint.schema) if self._is_wrapped else constraint
            self.enforced = schema.with_defaults(key_order="auto")

    def text(self, written: str) -> str:
        """As `written` grows, so does the result: a last brace is held back until more follows."""
        if not self._is_wrapped:
            return written
        found = _WRAPPED.match(written)
        return found[1].rstrip().removesuffix("}").rstrip() if found else ""

    def fields(self, fields: Fields | None) -> Fields | None:
        if not (self._is_wrapped and fields):
            return fields
        return {place.removeprefix("/value"): field for place, field in fields.items()}


def _is_scalar(schema: Any) -> bool:
    outline = Outline(schema)
    return all(each.type not in ("object", "array") for each in (outline, *outline.branches))


def _wrapped(schema: Any) -> JsonSchema:
    value = dict(schema)
    definitions = {"$defs": value.pop("$defs")} if "$defs" in value else {}
    return JsonSchema({"type": "object", "properties": {"value": value}, "required": ["value"], **definitions})
