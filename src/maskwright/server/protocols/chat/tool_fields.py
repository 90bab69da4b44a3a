"""The fields of a chat body that offer tools."""

from typing import Any, Literal

from pydantic import Field

from maskwright.runtime import Tool, Tools
from maskwright.server.errors import ApiError
from maskwright.server.protocols.formatter import Json
from maskwright.server.protocols.tool_choice import Offer
from maskwright.server.reading import Items, LenientModel, StrictModel, validate
from maskwright.templates.tools import MAX_TOOLS


class _Function(StrictModel):
    """Arguments are always constrained, so `strict` changes nothing."""

    name: str
    description: str | None = None
    parameters: dict[str, Any] | None = None
    strict: bool | None = None


class _Tool(LenientModel):  # clients add fields such as cache_control
    type: Literal["function"] = "function"
    function: _Function


class _Allowed(StrictModel):
    mode: Literal["auto", "required"]
    tools: Items[_Tool] = Field(max_length=MAX_TOOLS)


class _AllowedChoice(StrictModel):
    type: Literal["allowed_tools"]
    allowed_tools: _Allowed


class ToolFields(StrictModel):
    tools: Items[Json] | None = Field(None, max_length=MAX_TOOLS)
    tool_choice: Any = "auto"
    parallel_tool_calls: bool = True

    def offered_tools(self, offer: Offer) -> Tools | None:
        for index, tool in enumerate(self.tools or ()):
            kind = tool.get("type") or "function"
            definition = tool.get(str(kind))
            with offer.reading(
                definition.get("name", kind) if isinstance(definition, dict) else tool.get("name", kind)
            ):
                if kind != "function":
                    raise ApiError.unsupported(f"tools[{index}].type", f"a chat takes only functions, not {kind!r}")
                function = validate(tool, _Tool, ("tools", index)).function
                offer.tools.append(Tool(function.name, function.description, function.parameters))
        choice, parallel = self.tool_choice, self.parallel_tool_calls
        if not isinstance(choice, dict):
            return offer.by_mode(choice, parallel)
        if choice.get("type") != "allowed_tools":
            return offer.by_name(validate(choice, _Tool, ["tool_choice"]).function.name, parallel)
        allowed = validate(choice, _AllowedChoice, ["tool_choice"]).allowed_tools
        return offer.by_mode(allowed.mode, parallel, {tool.function.name for tool in allowed.tools})
