"""What `tool_choice` means, once a protocol has read its own spelling of it."""

from collections.abc import Collection, Sequence

from maskwright.runtime import Tool, Tools
from maskwright.server.errors import ApiError


def by_mode(tools: Sequence[Tool], mode: object, parallel: bool) -> Tools | None:
    if mode not in ("none", "auto", "required"):
        raise ApiError("tool_choice must be 'none', 'auto', 'required' or an object that names a tool", "tool_choice")
    if not tools or mode == "none":  # LlamaIndex sends "required" with no tools
        return None
    return Tools(tools, mode == "required", None, parallel)


def by_name(tools: Sequence[Tool], name: str, parallel: bool) -> Tools:
    only(tools, {name})
    return Tools(tools, False, name, parallel)


def only(tools: Sequence[Tool], names: Collection[str]) -> list[Tool]:
    """The tools that have these names, each of which must exist."""
    for name in sorted(set(names) - {tool.name for tool in tools}):
        raise ApiError(f"tool_choice names {name!r}, which is not among the tools", "tool_choice")
    return [tool for tool in tools if tool.name in names]
