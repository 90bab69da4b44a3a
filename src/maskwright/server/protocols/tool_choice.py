"""A request's tools, and what `tool_choice` means once a protocol has read its own spelling of it."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager

from maskwright.guided import ConstraintError
from maskwright.runtime import Tool, Tools
from maskwright.server.errors import ApiError
from maskwright.templates import PromptError


class Offer:
    """The tools that can be called, and those that were left out. A user often cannot mend an MCP server's tool."""

    def __init__(self) -> None:
        self.tools: list[Tool] = []
        self.left_out: dict[str, ApiError] = {}
        """By a tool's name, or else its type."""

    @contextmanager
    def reading(self, name: object) -> Iterator[None]:
        """Leaves the tool out if the block finds a fault in it."""
        try:
            yield
        except ConstraintError as error:
            self.left_out[str(name)] = ApiError.bad_constraint(error, "tools")
        except (ApiError, PromptError) as error:
            self.left_out[str(name)] = ApiError.of(error)

    def by_mode(self, mode: object, parallel: bool, only: Collection[str] | None = None) -> Tools | None:
        """With `only`, each of these names must be among the tools."""
        if mode not in ("none", "auto", "required"):
            message = "tool_choice must be 'none', 'auto', 'required' or an object that names a tool"
            raise ApiError(message, "tool_choice")
        for name in sorted(set(only or ()) - {tool.name for tool in self.tools} - self.left_out.keys()):
            raise _unknown(name)
        self.left_out = {name: fault for name, fault in self.left_out.items() if only is None or name in only}
        tools = [tool for tool in self.tools if only is None or tool.name in only]
        if mode == "none":
            self.left_out = {}
        elif tools:
            return Tools(tools, mode == "required", None, parallel)
        elif mode == "required" and self.left_out:  # LlamaIndex sends "required" with no tools at all
            raise next(iter(self.left_out.values()))
        return None

    def by_name(self, name: str, parallel: bool) -> Tools:
        if all(tool.name != name for tool in self.tools):
            raise self.left_out.get(name) or _unknown(name)
        return Tools(self.tools, False, name, parallel)


def refuse_hosted(kind: object, place: str) -> ApiError:
    return ApiError.unsupported(place, f"this server cannot run a tool of the type {kind!r}")


def _unknown(name: str) -> ApiError:
    return ApiError(f"tool_choice names {name!r}, which is not among the tools", "tool_choice")
