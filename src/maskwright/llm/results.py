"""What the library's calls return."""

import json
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Generic, cast

from pydantic_core import from_json
from typing_extensions import TypeVar

from maskwright.engine import Logprob, ReplyWarning
from maskwright.guided import Constraint, JsonSchema
from maskwright.runtime.fields import Fields

T = TypeVar("T", default=Any)


@dataclass(frozen=True)
class ToolCall:
    """The model's call of one of the `tools`."""

    id: str
    name: str
    arguments: str
    """JSON text."""
    fields: Fields | None = None
    """With `fields=True`: how far to trust each argument."""
    _parse: Callable[[str], Any] = field(default=json.loads, repr=False, compare=False)

    @cached_property
    def parsed(self) -> Any:
        """An instance of the tool if that is a class, else a dict. Raises `ValueError` if the call was cut."""
        return self._parse(self.arguments)


@dataclass(frozen=True)
class Result(Generic[T]):
    """One reply."""

    text: str
    finish_reason: str
    """`"stop"`, `"tool_calls"`, or `"length"` for a text that was cut or closed early."""
    closed_early: bool
    warnings: tuple[ReplyWarning, ...]
    reasoning: str | None
    """What a reasoning model thought before it wrote `text`."""
    probabilities: Mapping[str, float] | None
    """Of each option of a `Choice`, if they were asked for."""
    token_ids: tuple[int, ...] = field(repr=False)
    _satisfied: Constraint | None = field(repr=False, compare=False)
    fields: Fields | None = None
    """With `fields=True`: how far to trust each value of a JSON reply, by JSON Pointer."""
    tool_calls: tuple[ToolCall, ...] = ()
    logprobs: tuple[Logprob, ...] | None = field(default=None, repr=False)
    """One for each token, if they were asked for."""

    @cached_property
    def parsed(self) -> T:
        """An instance of the type, JSON data or a string. None for free text, tool calls and a text that was cut."""
        return cast(T, None if self._satisfied is None else self._satisfied.parse(self.text))

    @property
    def message(self) -> dict[str, Any]:
        """The reply as an assistant message, to append to the conversation."""
        message: dict[str, Any] = {"role": "assistant", "content": self.text}
        if self.reasoning:
            message["reasoning_content"] = self.reasoning
        if self.tool_calls:
            message["tool_calls"] = [
                {"id": call.id, "type": "function", "function": {"name": call.name, "arguments": call.arguments}}
                for call in self.tool_calls
            ]
        return message


@dataclass(frozen=True)
class Piece(Generic[T]):
    """What a streamed reply gained since the last piece."""

    text: str
    reasoning: str
    result: Result[T] | None
    """The whole reply, in the last piece."""
    _so_far: str = field(repr=False)
    _constraint: Constraint | None = field(repr=False, compare=False)

    @cached_property
    def partial(self) -> Any:
        """The plain JSON data so far, whose last value may still grow. The text so far if the reply is not JSON."""
        if not isinstance(self._constraint, JsonSchema):
            return self._so_far
        with suppress(ValueError):  # no value has begun
            return from_json(self._so_far, allow_partial="trailing-strings")
        return None
