"""Tells a raw string from JSON, in formats that write `7` and `"7"` alike.

The parser reads JSON first, as far as the schema allows. So the guide bars the strings that it would misread.
"""

from functools import cached_property
from typing import Any

from maskwright.guided.calls.syntax import type_name
from maskwright.guided.outline import Outline

_ANY = frozenset(("string", "number", "boolean", "null", "array", "object"))
_MAX_UNIONS = 64  # it also ends reference cycles
_SCALARS = {
    "number": r"-?(?:0|[1-9][0-9]*)(?:\.[0-9]+)?(?:[eE][+-]?[0-9]+)?",
    "boolean": "true|false",
    "null": "null",
}
_PYTHON_SCALARS = _SCALARS | {"boolean": "true|false|True|False", "null": "null|None"}
_CONTAINER_STARTS = {
    "array": r'\[[ \t\r\n]*(?:["\[\]{0-9-]|true|false|null|True|False|None)',
    "object": r'\{[ \t\r\n]*["}]',
}


class ValueTypes:
    """The JSON types that each of a tool's arguments may have. Where the schema is intricate, it names too many."""

    def __init__(self, parameters: Any) -> None:
        self._objects = _alternatives(Outline(parameters))

    @cached_property
    def keys(self) -> dict[str, None]:
        """Those that have types of their own."""
        return {key: None for path in self._objects for outline in path for key in outline.keys}

    def of(self, key: str | None) -> frozenset[str]:
        """None stands for any key outside `keys`."""
        key = key if key in self.keys else None
        each_object = (_ANY.intersection(*(_of_member(outline, key) for outline in path)) for path in self._objects)
        return frozenset().union(*each_object)


def json_patterns(types: frozenset[str], is_python: bool) -> tuple[list[str], list[str]]:
    """Regexes for what is read as one of `types` other than a string: whole scalars, and the starts of containers."""
    scalars = [pattern for name, pattern in (_PYTHON_SCALARS if is_python else _SCALARS).items() if name in types]
    return scalars, [pattern for name, pattern in _CONTAINER_STARTS.items() if name in types]


def _alternatives(root: Outline) -> list[list[Outline]]:
    """Expands unions. A value satisfies all the outlines of one of the lists."""
    paths, found = [[root]], []
    for count, path in enumerate(paths):  # it grows
        if path[-1].branches and count < _MAX_UNIONS:
            paths += ([*path, branch] for branch in path[-1].branches)
        else:
            found.append(path)
    return found


def _of_member(outline: Outline, key: str | None) -> frozenset[str]:
    if key not in outline.keys and outline.get("patternProperties"):
        return _ANY
    paths = _alternatives(outline.child("\0" if key is None else key))
    nullable = {"null"} if any(each.is_nullable for path in paths for each in path) else set()
    return frozenset(nullable).union(*(_ANY.intersection(*map(_declared, path)) for path in paths))


def _declared(outline: Outline) -> frozenset[str]:
    if values := outline.all("const") or outline.get("enum", list):
        return frozenset(map(type_name, values))
    declared = outline.get("type", str | list)
    names = [declared] if isinstance(declared, str) else declared or _ANY
    return frozenset("number" if name == "integer" else str(name) for name in names)
