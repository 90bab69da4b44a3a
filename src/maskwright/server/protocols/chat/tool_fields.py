"""The fields of a chat body that offer tools."""

from typing import Any, Literal

from pydantic import ConfigDict, Field

from maskwright.runtime import Tool, Tools
from maskwright.server.errors import ApiError
from maskwright.server.reading import Items, StrictModel, validate
from maskwright.templates.tools import MAX_TOOLS


class _Function(StrictModel):
    """Arguments are always constrained, so `strict` changes nothing."""

    name: str
    description: str | None = None
    parameters: dict[str, Any] | None = None
    strict: bool | None = None


class _Tool(StrictModel):
    model_config = ConfigDict(extra="ignore")  # such as cache_control

    type: Literal["function"] = "function"
    function: _Function


class _Allowed(StrictModel):
    mode: Literal["auto", "required"]
    tools: Items[_Tool] = Field(max_length=MAX_TOOLS)


class _AllowedChoice(StrictModel):
    type: Literal["allowed_tools"]
    allowed_tools: _Allowed


class _NamedField(StrictModel):
    tool_choice: _Tool


class _AllowedField(StrictModel):
    tool_choice: _AllowedChoice


class ToolFields(StrictModel):
    tools: Items[_Tool] | None = Field(None, max_length=MAX_TOOLS)
    tool_choice: Any = "auto"
    parallel_tool_calls: bool = True

    def offered_tools(self) -> Tools | None:
        tools = [Tool(each.name, each.description, each.parameters) for each in _functions(self.tools or [])]
        choice, named = self.tool_choice, None
        if isinstance(choice, dict) and choice.get("type") == "allowed_tools":
            allowed = validate({"tool_choice": choice}, _AllowedField).tool_choice.allowed_tools
            choice, tools = allowed.mode, _only(tools, {function.name for function in _functions(allowed.tools)})
        elif isinstance(choice, dict):
            named = validate({"tool_choice": choice}, _NamedField).tool_choice.function.name
            _only(tools, {named})
        elif choice not in ("none", "auto", "required"):
            raise ApiError(
                "tool_choice must be 'none', 'auto', 'required' or an object that names a tool", "tool_choice"
            )
        if not tools or choice == "none":  # LlamaIndex sends "required" with no tools
            return None
        return Tools(tools, choice == "required", named, self.parallel_tool_calls)


def _functions(tools: list[_Tool]) -> list[_Function]:
    return [tool.function for tool in tools]


def _only(tools: list[Tool], names: set[str]) -> list[Tool]:
    for name in sorted(names - {tool.name for tool in tools}):
        raise ApiError(f"tool_choice names {name!r}, which is not among the tools", "tool_choice")
    return [tool for tool in tools if tool.name in names]
