"""What a `Generation` yields. Every protocol builds its replies from these types alone."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import groupby
from typing import Literal, NamedTuple

from maskwright.engine import EngineError, Logprob, ReplyWarning
from maskwright.engine.request import Decision
from maskwright.runtime.fields import Fields


class Token(NamedTuple):
    id: int
    piece: bytes
    """Its bytes in the text. A special token has none."""
    forced: bool = False
    """Whether the guide forced it (jump-forward), so that it was not sampled."""
    is_reasoning: bool = False
    logprob: Logprob | None = None


@dataclass(frozen=True)
class ToolCall:
    """A call, or in a stream a piece of one. Only a call's first piece has an `id` and a `name`."""

    index: int
    id: str | None
    name: str | None
    arguments: str

    @staticmethod
    def join(pieces: Iterable["ToolCall"]) -> tuple["ToolCall", ...]:
        """Merges the consecutive pieces of each call."""
        calls = (list(group) for _, group in groupby(pieces, lambda piece: piece.index))
        return tuple(replace(call[0], arguments="".join(piece.arguments for piece in call)) for call in calls)


@dataclass(frozen=True)
class Finish:
    """How a choice ended: with a `reason`, or else with an `error`."""

    reason: Literal["stop", "length", "tool_calls"] | None
    error: EngineError | None = None
    stop_reason: str | int | None = None
    """The stop string or stop token that ended it."""
    complete: bool = False
    """Whether there is a constraint, and its guide accepts the whole text."""
    closed_early: bool = False
    """Whether the guide steered it to a valid end because `max_tokens` was near."""
    backend: str | None = None
    warnings: tuple[ReplyWarning, ...] = ()
    cached_tokens: int = 0
    """Prompt tokens that hit the prefix cache."""
    probabilities: Mapping[str, float] | None = None
    """Of each option of a `Choice`, if they were asked for."""
    fields: Fields | None = None
    """If they were asked for: those of the first tool call, or else of the content."""
    call_fields: tuple[Fields, ...] = ()
    """If they were asked for: those of each tool call."""
    decisions: tuple[Decision, ...] = field(default=(), repr=False)

    def failed(self, error: EngineError) -> "Finish":
        return replace(self, reason=None, error=error)


class Echo(NamedTuple):
    """A raw prompt."""

    text: str
    logprobs: tuple[Logprob, ...]


@dataclass(frozen=True)
class Delta:
    """What one choice gained since its last delta. Reasoning comes before content, and content before calls."""

    index: int
    """Choices are numbered through all the tasks: the first task's `n`, then the second's."""
    text: str = ""
    """The text that the constraint applies to: content and tool calls, as the model wrote them."""
    reasoning: str = ""
    content: str = ""
    tool_calls: tuple[ToolCall, ...] = ()
    tokens: tuple[Token, ...] = ()
    finish: Finish | None = None
    """Set in a choice's last delta."""
    echo: Echo | None = None
    """Set in a choice's first delta, if its task asks for it."""

    @staticmethod
    def join(deltas: Sequence["Delta"]) -> "Delta":
        """One choice's deltas, in order, as one."""
        return replace(
            deltas[-1],
            text="".join(delta.text for delta in deltas),
            reasoning="".join(delta.reasoning for delta in deltas),
            content="".join(delta.content for delta in deltas),
            tool_calls=ToolCall.join(call for delta in deltas for call in delta.tool_calls),
            tokens=tuple(token for delta in deltas for token in delta.tokens),
            echo=deltas[0].echo,
        )


@dataclass
class Usage:
    """Token counts. A prompt counts once, whatever its `n`."""

    prompt_tokens: int = 0
    cached_tokens: int = 0
    completion_tokens: int = 0
    reasoning_tokens: int | None = None
    """None unless the model may reason."""

    @property
    def total_tokens(self) -> int:
        return self.prompt_tokens + self.completion_tokens
