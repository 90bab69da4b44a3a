"""Reads XGrammar's `format` tree, the spelling of a structural tag that vLLM and SGLang now use."""

from collections.abc import Callable, Sequence
from typing import Any, Literal

from pydantic import Field

from maskwright.guided import Constraint, ConstraintError, Grammar, Regex
from maskwright.guided.composites import MAX_TAGS, check_triggers
from maskwright.guided.pointers import pointer
from maskwright.guided.tag_tree import AnyText, Either, Format, Part, Repeated, Series, TagTree, Triggered
from maskwright.runtime import GuidedOptions
from maskwright.server.errors import ApiError
from maskwright.server.reading import Items, Path, StrictModel, place_of, validate

MAX_FORMATS = 8 * MAX_TAGS
MAX_DEPTH = 32

_REQUIRED = {
    "const_string": ["value"],
    "json_schema": ["json_schema"],
    "regex": ["pattern"],
    "grammar": ["grammar"],
    "any_text": [],
    "sequence": ["elements"],
    "or": ["elements"],
    "optional": ["content"],
    "star": ["content"],
    "plus": ["content"],
    "repeat": ["content", "min", "max"],
    "tag": ["begin", "content", "end"],
    "triggered_tags": ["triggers", "tags"],
    "tags_with_separator": ["tags", "separator"],
}


class _Node(StrictModel):
    """The fields of every type. An option that is not here, or has another value than these, cannot be enforced."""

    type: str = "tag"
    value: str = ""
    json_schema: Any = None
    style: Literal["json"] = "json"
    any_order: bool = False
    pattern: str = ""
    grammar: str = ""
    syntax: Literal["ebnf", "lark"] = "ebnf"
    excludes: Items[str] = Field(default_factory=list, max_length=MAX_TAGS)
    elements: Items[Any] = Field(default_factory=list)
    content: Any = None
    min: int = Field(0, ge=0)
    max: int = Field(-1, ge=-1)
    begin: str = ""
    end: str | Items[str] = ""
    triggers: Items[str] = Field(default_factory=list, max_length=MAX_TAGS)
    tags: Items[Any] = Field(default_factory=list, max_length=MAX_TAGS)
    separator: str = ""
    at_least_one: bool = False
    stop_after_first: bool = False


class TreeReader:
    """`param` is the field that holds the structural tag."""

    def __init__(self, param: str, options: GuidedOptions) -> None:
        self._param, self._options = param, options
        self._parts: list[Constraint] = []
        self._places: list[str] = []
        self._count = 0

    def read(self, data: Any) -> TagTree:
        return TagTree(self._format(data, ("format",), ()), self._parts, self._places)

    def _node(self, data: Any, path: Path) -> _Node:
        place, self._count = place_of((self._param, *path)), self._count + 1
        if self._count > MAX_FORMATS or len(path) > 2 * MAX_DEPTH:
            raise ApiError(f"{self._param} may have {MAX_FORMATS:,} formats, nested {MAX_DEPTH} deep", self._param)
        if not isinstance(data, dict):
            raise ApiError(f"{place} must be an object", place)
        if str(data.get("type", "tag")) not in _REQUIRED:
            raise ApiError.unsupported(f"{place}.type", f"the types are {', '.join(_REQUIRED)}")
        node = validate(data, _Node, (self._param, *path))
        for name in _REQUIRED[node.type]:
            if name not in node.model_fields_set:
                raise ApiError(f"{place}.{name} is required", f"{place}.{name}")
        if node.excludes and node.type not in ("any_text", "triggered_tags"):
            raise ApiError.unsupported(f"{place}.excludes", "only any_text and triggered_tags take it")
        return node

    def _format(self, data: Any, path: Path, ends: Sequence[str]) -> Format:
        """Free text must not hold `ends`, which close the enclosing tag."""
        node = self._node(data, path)
        excludes = list(filter(None, [*node.excludes, *ends]))
        match node.type:
            case "const_string":
                return node.value
            case "any_text":
                return AnyText(excludes)
            case "sequence" | "or":
                elements = [self._format(each, (*path, "elements", at), ends) for at, each in enumerate(node.elements)]
                return Series(elements) if node.type == "sequence" else Either(elements)
            case "optional" | "star" | "plus" | "repeat":
                return self._repeated(node, path, ends)
            case "tag":
                return Series([node.begin, self._after_begin(node, path)])
            case "triggered_tags":
                return self._triggered(node, path, excludes)
            case "tags_with_separator":
                tag = Either([self._format(each, (*path, "tags", at), ()) for at, each in enumerate(node.tags)])
                some = Series([tag, Repeated(Series([node.separator, tag]), 0, 0 if node.stop_after_first else None)])
                return Repeated(some, int(node.at_least_one), 1)
        return self._part(node, path)

    def _repeated(self, node: _Node, path: Path, ends: Sequence[str]) -> Repeated:
        least, most = {"optional": (0, 1), "star": (0, -1), "plus": (1, -1)}.get(node.type, (node.min, node.max))
        if 0 <= most < least:
            raise ConstraintError("max is less than min", pointer((*path, "max")))
        return Repeated(self._format(node.content, (*path, "content"), ends), least, None if most < 0 else most)

    def _after_begin(self, tag: _Node, path: Path) -> Format:
        ends = [tag.end] if isinstance(tag.end, str) else tag.end
        return Series([self._format(tag.content, (*path, "content"), ends), Either(ends)])

    def _triggered(self, node: _Node, path: Path, excludes: Sequence[str]) -> Triggered:
        tags = [self._node(each, (*path, "tags", at)) for at, each in enumerate(node.tags)]
        check_triggers(node.triggers, [tag.begin for tag in tags], pointer(path), "tags")
        rests = [(tag.begin, self._after_begin(tag, (*path, "tags", at))) for at, tag in enumerate(tags)]
        return Triggered.of_tags(node.triggers, rests)._replace(
            excludes=excludes, at_least_one=node.at_least_one, stop_after_first=node.stop_after_first
        )

    def _part(self, node: _Node, path: Path) -> Part:
        [field] = _REQUIRED[node.type]
        self._places.append(pointer((*path, field)))
        options = self._options.over(GuidedOptions(key_order="any")) if node.any_order else self._options
        makers: dict[str, Callable[[Any], Constraint]]
        makers = {"json_schema": options.json_schema, "regex": Regex, "grammar": Grammar}
        try:
            self._parts.append(makers[node.type](getattr(node, field)))
        except ConstraintError as error:
            raise ConstraintError(error.reason, self._places[-1]) from None
        return Part(len(self._parts) - 1)
