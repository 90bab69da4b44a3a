"""A schema as a reader sees it: fields, types and descriptions. It is approximate, so nothing is enforced from it."""

from collections.abc import Iterable
from functools import cached_property
from typing import Any
from urllib.parse import unquote

from maskwright.guided.openapi import declared_types
from maskwright.guided.pointers import steps_of
from maskwright.guided.quotes import QUOTE_FROM

_MAX_MERGED = 64  # subschemas for one value; it also ends reference cycles
_FIXES_SPELLING = frozenset(("enum", "const", "format", "pattern", QUOTE_FROM))
_TYPE_OF_KEYWORD = {"properties": "object", "items": "array"}


class Outline:
    """One value of a schema, with local `$ref`s, `allOf` and "or null" unions merged in. Children are read lazily.

    It takes any input, since it may be read before the compiler has refused a malformed schema.
    """

    def __init__(self, *schemas: Any, root: Any = None) -> None:
        self._root = schemas[0] if root is None and schemas else root
        self._nodes: list[dict[str, Any]] = []
        self._branches: list[Any] = []
        self._children: dict[tuple[int, ...], Outline] = {}
        self.is_nullable = False
        pending = list(schemas)
        for node in pending:  # it grows
            if isinstance(node, dict) and len(self._nodes) < _MAX_MERGED:
                self._nodes.append(node)
                pending += self._merged_into(node)[:_MAX_MERGED]

    def get(self, keyword: str, kind: Any = object) -> Any:
        """The outermost value of `keyword` that is a `kind`, or None."""
        return next(iter(self.all(keyword, kind)), None)

    def all(self, keyword: str, kind: Any = object) -> list[Any]:
        return [node[keyword] for node in self._nodes if keyword in node and isinstance(node[keyword], kind)]

    def holding(self, keyword: str) -> dict[str, Any]:
        """The outermost subschema that has `keyword`, for reading its siblings. Empty if there is none."""
        return next((node for node in self._nodes if keyword in node), {})

    @property
    def identity(self) -> int:
        """Equal for outlines that end in the same subschema, as those in a recursion do."""
        return id(self._nodes[-1]) if self._nodes else 0

    @cached_property
    def branches(self) -> list["Outline"]:
        """The alternatives of a union that has several besides null."""
        return [Outline(branch, root=self._root) for branch in self._branches]

    @cached_property
    def type(self) -> str | None:
        """The one type besides null, or None if there may be several."""
        types = {name for node in self._nodes for name in _types(node)} - {"null"}
        types = types or {name for keyword, name in _TYPE_OF_KEYWORD.items() if self.get(keyword)}
        return types.pop() if len(types) == 1 and not self._branches else None

    @cached_property
    def is_free_text(self) -> bool:
        """Whether it is a string that the model spells as it likes."""
        return self.type == "string" and all(map(_FIXES_SPELLING.isdisjoint, self._nodes))

    @cached_property
    def keys(self) -> dict[str, None]:
        """The declared keys, in order."""
        return {key: None for properties in self.all("properties", dict) for key in properties}

    @cached_property
    def required(self) -> frozenset[str]:
        return frozenset(key for keys in self.all("required", list) for key in keys if isinstance(key, str))

    def child(self, step: str | int) -> "Outline":
        """The outline of a property or an item."""
        if isinstance(step, str):
            found = [properties[step] for properties in self.all("properties", dict) if step in properties]
            found = found or self.all("additionalProperties", dict)
        else:
            prefix = self.get("prefixItems", list) or self.get("items", list) or ()
            found = [prefix[step]] if step < len(prefix) else self.all("items", dict)
        if (key := tuple(map(id, found))) not in self._children:
            self._children[key] = Outline(*found, root=self._root)
        return self._children[key]

    def at(self, path: Iterable[str | int]) -> "Outline":
        outline = self
        for step in path:
            outline = outline.child(step)
        return outline

    def _merged_into(self, node: dict[str, Any]) -> list[Any]:
        union = _list(node.get("anyOf")) or _list(node.get("oneOf"))
        branches = [branch for branch in union if _types(branch) != ["null"]]
        self.is_nullable |= len(branches) < len(union) or "null" in _types(node)
        if len(branches) > 1:
            self._branches, branches = self._branches or branches, []
        return [self._resolve(node.get("$ref")), *branches, *_list(node.get("allOf"))]

    def _resolve(self, reference: Any) -> Any:
        if not (isinstance(reference, str) and (reference == "#" or reference.startswith("#/"))):
            return None
        node = self._root
        try:
            for step in steps_of(unquote(reference[1:])):
                node = node[int(step) if isinstance(node, list) else step]
        except (LookupError, TypeError, ValueError):
            return None
        return node


def _list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else []


def _types(node: Any) -> list[str]:
    declared = declared_types(node) if isinstance(node, dict) and "type" in node else []
    return [name for name in declared if isinstance(name, str)]
