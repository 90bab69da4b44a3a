"""Takes one choice's outputs apart into reasoning, content and tool calls."""

import codecs
import uuid
from collections.abc import Iterable, Sequence
from itertools import groupby, takewhile

from maskwright.engine import Output
from maskwright.engine.request import Thinking
from maskwright.engine.sequences.reasoning import ReasoningState
from maskwright.guided import Vocabulary
from maskwright.guided.calls import Piece
from maskwright.guided.composites import Calls
from maskwright.runtime.calling import Target
from maskwright.runtime.parts import Parts, ToolCall


class OutputParser:
    """Feed it a choice's outputs in order, or all joined as one: the parts add up to the same."""

    def __init__(
        self, target: Target, thinking: Thinking | None, vocabulary: Vocabulary, shows_reasoning: bool
    ) -> None:
        self._reader = target.constraint.reader() if isinstance(target.constraint, Calls) else None
        self._tool = target.tool
        self._thought = ReasoningState(thinking, vocabulary)
        self._vocabulary = vocabulary
        self._shows_reasoning = shows_reasoning
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self._blanks: str | None = None  # held back at the end of the reasoning so far; None before its first word
        self._has_called = False

    def feed(self, output: Output) -> Parts:
        thought = list(takewhile(self._thought.take, output.token_ids))
        pieces = list(self._pieces(output))
        content = "".join(piece.text for piece in pieces if piece.call is None)
        calls = tuple(_calls(pieces))
        self._has_called |= bool(calls)
        reasoning = self._reasoning(thought) if self._shows_reasoning else ""
        is_call = self._has_called and output.finish_reason == "stop"
        return Parts(reasoning, content, calls, len(thought), "tool_calls" if is_call else output.finish_reason)

    def _pieces(self, output: Output) -> Iterable[Piece]:
        if self._reader is not None:
            return self._reader.read(output.text, output.finished)
        if self._tool is not None and output.text:
            return [Piece(output.text, 0, None if self._has_called else self._tool)]
        return [Piece(output.text)]

    def _reasoning(self, tokens: Sequence[int]) -> str:
        """Their text, without the tags and without the blanks around the whole."""
        text = self._decoder.decode(
            self._vocabulary.decode(token for token in tokens if token not in self._thought.tags)
        )
        text = text.lstrip() if self._blanks is None else self._blanks + text
        shown = text.rstrip()
        if text:
            self._blanks = text[len(shown) :]
        return shown


def _calls(pieces: Sequence[Piece]) -> Iterable[ToolCall]:
    for index, group in groupby(pieces, lambda piece: piece.call):
        if index is not None:
            own = list(group)
            name, arguments = own[0].name, "".join(piece.text for piece in own)
            yield ToolCall(index, name and f"call_{uuid.uuid4().hex[:24]}", name, arguments)
