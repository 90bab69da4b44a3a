"""Writes a schema as the JSON that it stands for, with each description in its value's place.

Small models follow this far better than a schema or a list of fields, and it takes fewer tokens.
"""

import json
from typing import Any

from maskwright.guided.outline import Outline
from maskwright.guided.quotes import QUOTE_FROM

MAX_VALUES = 200
MAX_DEPTH = 8
MAX_DESCRIPTION_CHARS = 500
_MAX_OPTIONS = 20
_MAX_BRANCHES = 8
# Untold, a model copies "3 March" as far as the mask lets it, which makes the year 3000.
_SPELLINGS = {"date": "YYYY-MM-DD", "date-time": "YYYY-MM-DDThh:mm:ssZ", "time": "hh:mm:ssZ"}


class Skeleton:
    def __init__(self, schema: Any) -> None:
        self.needed: list[str] = []
        """What only the schema can tell the model: descriptions, spellings and optional keys."""
        self._values = self._scalars = self._quotes = 0
        self._has_optional_key = False
        self.text = self._value(Outline(schema), ())

    @property
    def is_mostly_quotes(self) -> bool:
        """Whether at least half of the values are verbatim quotes, and the mask writes every key."""
        return self._quotes > 0 and 2 * self._quotes >= self._scalars and not self._has_optional_key

    def _value(self, outline: Outline, ancestors: tuple[int, ...], inherited: str = "") -> str:
        self._values += 1
        description = self._description(outline) or inherited
        if outline.identity in ancestors or len(ancestors) > MAX_DEPTH or self._values > MAX_VALUES:
            return f"<{description or '...'}>"
        ancestors = (*ancestors, outline.identity)
        if outline.type == "array":
            prefix = outline.get("prefixItems", list) or [None]
            items = (self._value(outline.child(index), ancestors, description) for index in range(len(prefix[:8])))
            return f"[{', '.join(items)}]"
        if outline.keys:
            shape = self._object(outline, ancestors)
        elif outline.branches:
            shape = " or ".join(self._value(branch, ancestors) for branch in outline.branches[:_MAX_BRANCHES])
        else:
            return self._scalar(outline, description)
        return f"{shape} <{description}>" if description else shape

    def _object(self, outline: Outline, ancestors: tuple[int, ...]) -> str:
        members = []
        for key in outline.keys:
            if self._values >= MAX_VALUES:
                members.append("...")
                break
            if key not in outline.required:
                self.needed.append(key)
                self._has_optional_key = True
            members.append(f"{_json(key[:MAX_DESCRIPTION_CHARS])}: {self._value(outline.child(key), ancestors)}")
        return f"{{{', '.join(members)}}}"

    def _scalar(self, outline: Outline, description: str) -> str:
        self._scalars += 1
        if outline.get(QUOTE_FROM):
            self._quotes += 1
            return f"<{description or 'text'}, copied word for word>"
        if spelling := _SPELLINGS.get(outline.get("format", str)):
            self.needed.append(spelling)
            return f"<{description}, as {spelling}>" if description else f"<{spelling}>"
        if listed := _options(outline):
            return f"<{description}: {listed}>" if description else listed
        return f"<{description or (outline.get('format', str) or outline.type or 'value')[:40]}>"

    def _description(self, outline: Outline) -> str:
        if description := " ".join((outline.get("description", str) or "")[:MAX_DESCRIPTION_CHARS].split()):
            self.needed.append(description)
        return description


def _options(outline: Outline) -> str:
    options = outline.get("enum", list) or ([const] if (const := outline.get("const")) is not None else [])
    listed = " or ".join(map(_json, options)) if len(options) <= _MAX_OPTIONS else ""
    return listed if len(listed) <= MAX_DESCRIPTION_CHARS else ""


def _json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, default=str)
