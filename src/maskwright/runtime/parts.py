"""A reply's parts: reasoning, content and tool calls."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class ToolCall:
    """A call, or in a stream a piece of one. Only a call's first piece has an `id` and a `name`."""

    index: int
    id: str | None
    name: str | None
    arguments: str


@dataclass(frozen=True)
class Parts:
    """What one output adds to a reply. Reasoning always comes before content, and content before calls."""

    reasoning: str = ""
    content: str = ""
    calls: tuple[ToolCall, ...] = ()
    reasoning_tokens: int = 0
    """How many of the output's first tokens belong to the think block."""
    finish_reason: Literal["stop", "length", "tool_calls"] | None = None
