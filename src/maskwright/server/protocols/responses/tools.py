"""The tools of a request for a response. The model sees each as a function with one flat name."""

from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

from pydantic import Field

from maskwright.guided import Grammar, Regex
from maskwright.runtime import Tool, Tools
from maskwright.server.errors import ApiError
from maskwright.server.protocols.formatter import Json
from maskwright.server.protocols.tool_choice import Offer, refuse_hosted
from maskwright.server.reading import Items, LenientModel, Path, StrictModel, place_of, validate
from maskwright.templates.tools import MAX_TOOLS

TOOL_SEARCH = "tool_search"


class _Named(LenientModel):
    name: str
    description: str | None = None


class _Function(_Named):
    """Its arguments are always constrained, so `strict` changes nothing."""

    parameters: dict[str, Any] | None = None


class _TextFormat(StrictModel):
    type: Literal["text", "grammar"]
    syntax: Literal["lark", "regex"] = "lark"
    definition: str = ""


class _Custom(_Named):
    format: _TextFormat = _TextFormat(type="text")


class _Namespace(_Named):
    tools: Items[Json] = Field(max_length=MAX_TOOLS)


class _Choice(_Named):
    namespace: str | None = None


class _AllowedTools(StrictModel):
    type: Literal["allowed_tools"]
    mode: Literal["auto", "required"]
    tools: Items[Json] = Field(min_length=1, max_length=MAX_TOOLS)


class Callee(NamedTuple):
    """A tool as the client knows it."""

    type: str
    name: str
    namespace: str | None = None

    @property
    def flat_name(self) -> str:
        return flat_name(self.name, self.namespace)


def flat_name(name: str, namespace: str | None) -> str:
    return f"{namespace.removesuffix('__')}__{name}" if namespace else name


class ResponsesOffer(Offer):
    def __init__(self) -> None:
        super().__init__()
        self.callees: dict[str, Callee] = {}

    def add(self, tools: Sequence[Json], path: Path, namespace: str | None = None, is_loaded: bool = False) -> None:
        """A tool that a search has loaded may be there already."""
        for index, tool in enumerate(tools):
            kind, place = tool.get("type", "function"), (*path, index)
            with self.reading(flat_name(str(tool.get("name", kind)), namespace)):
                if kind == "namespace" and namespace is None:
                    group = validate(tool, _Namespace, place)
                    self.add(group.tools, (*place, "tools"), group.name, is_loaded)
                    continue
                callee, made = _read(tool, place, namespace)
                if not (is_loaded and made.name in self.callees):
                    self.callees[made.name] = callee
                    self.tools.append(made)
            if len(self.tools) + len(self.left_out) > MAX_TOOLS:
                raise ApiError(f"there may be at most {MAX_TOOLS} tools, those in namespaces included", "tools")

    def choose(self, choice: Any, parallel: bool) -> Tools | None:
        if not isinstance(choice, dict):
            return self.by_mode(choice, parallel)
        if choice.get("type") != "allowed_tools":
            return self.by_name(self._names(choice, ("tool_choice",))[0], parallel)
        allowed = validate(choice, _AllowedTools, ("tool_choice",))
        places = (("tool_choice", "tools", at) for at in range(len(allowed.tools)))
        names = {name for each in map(self._names, allowed.tools, places) for name in each}
        return self.by_mode(allowed.mode, parallel, names)

    def _names(self, choice: Json, path: Path) -> list[str]:
        """The flat names of the tools that an entry of `tool_choice` stands for."""
        kind = choice.get("type", "function")
        if kind not in ("function", "custom", "namespace"):
            if str(kind) in self.left_out or str(kind) in self.callees:
                return [kind]
            raise refuse_hosted(kind, place_of(path))
        named = validate(choice, _Choice, path)
        name = flat_name(named.name, named.namespace)
        if name in self.callees:
            return [name]
        field = "namespace" if kind == "namespace" else "name"
        matches = [flat for flat, callee in self.callees.items() if getattr(callee, field) == name]
        return matches if matches and (kind == "namespace" or len(matches) == 1) else [name]


def _read(tool: Json, path: Path, namespace: str | None) -> tuple[Callee, Tool]:
    kind = tool.get("type", "function")
    if kind == TOOL_SEARCH and tool.get("execution") == "client":
        tool = {**tool, "name": TOOL_SEARCH}
    elif kind == "custom":
        custom = validate(tool, _Custom, path)
        callee = Callee(kind, custom.name, namespace)
        return callee, _text_tool(callee.flat_name, custom)
    elif kind != "function":
        raise refuse_hosted(kind, place_of(path))
    function = validate(tool, _Function, path)
    callee = Callee(kind, function.name, namespace)
    return callee, Tool(callee.flat_name, function.description, function.parameters)


def _text_tool(name: str, custom: _Custom) -> Tool:
    if custom.format.type == "text":
        return Tool.of_text(name, custom.description)
    definition = custom.format.definition
    return Tool.of_text(name, custom.description, (Regex if custom.format.syntax == "regex" else Grammar)(definition))
