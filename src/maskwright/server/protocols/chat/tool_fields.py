"""The fields of a chat body that offer tools."""

from typing import Any, Literal

from pydantic import ConfigDict, Field

from maskwright.runtime import Tool, Tools
from maskwright.server.protocols.tool_choice import by_mode, by_name, only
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


class ToolFields(StrictModel):
    tools: Items[_Tool] | None = Field(None, max_length=MAX_TOOLS)
    tool_choice: Any = "auto"
    parallel_tool_calls: bool = True

    def offered_tools(self) -> Tools | None:
        tools = [Tool(each.name, each.description, each.parameters) for each in _functions(self.tools or [])]
        choice, parallel = self.tool_choice, self.parallel_tool_calls
        if not isinstance(choice, dict):
            return by_mode(tools, choice, parallel)
        if choice.get("type") != "allowed_tools":
            return by_name(tools, validate(choice, _Tool, ["tool_choice"]).function.name, parallel)
        allowed = validate(choice, _AllowedChoice, ["tool_choice"]).allowed_tools
        return by_mode(only(tools, {function.name for function in _functions(allowed.tools)}), allowed.mode, parallel)


def _functions(tools: list[_Tool]) -> list[_Function]:
    return [tool.function for tool in tools]
