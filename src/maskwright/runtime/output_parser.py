"""Parses one choice's engine outputs into deltas: reasoning, content and tool calls."""

import uuid
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, repeat

from maskwright.engine import Output
from maskwright.engine.request import Thinking
from maskwright.guided import Vocabulary
from maskwright.guided.calls.reader import Piece
from maskwright.guided.composites import Calls
from maskwright.runtime.calling import Target
from maskwright.runtime.delta import Delta, Echo, Finish, Token, ToolCall
from maskwright.runtime.reasoning_parser import ReasoningParser


class OutputParser:
    """Feed it a choice's outputs in order, or all joined as one: the deltas add up to the same."""

    def __init__(
        self,
        target: Target,
        thinking: Thinking | None,
        vocabulary: Vocabulary,
        shows_reasoning: bool,
        echo: str | None,
        index: int,
    ) -> None:
        self._index, self._echo = index, echo
        self._call_reader = target.constraint.reader() if isinstance(target.constraint, Calls) else None
        self._tool = target.tool
        self._reasoning_parser = ReasoningParser(thinking, vocabulary)
        self._vocabulary = vocabulary
        self._shows_reasoning = shows_reasoning
        self._has_called = False

    def feed(self, output: Output) -> Delta:
        num_reasoning, reasoning = self._reasoning_parser.feed(output.token_ids)
        pieces = list(self._pieces(output))
        calls = ToolCall.join(_calls(pieces))
        self._has_called |= bool(calls)
        echo, self._echo = None if self._echo is None else Echo(self._echo, output.prompt_logprobs), None
        return Delta(
            self._index,
            output.text,
            reasoning if self._shows_reasoning else "",
            "".join(piece.text for piece in pieces if piece.call is None),
            calls,
            tuple(self._tokens(output, num_reasoning)),
            self._finish(output) if output.finished else None,
            echo,
        )

    def _pieces(self, output: Output) -> Iterable[Piece]:
        if self._call_reader is not None:
            return self._call_reader.read(output.text, output.finished)
        if self._tool is not None and output.text:
            return [Piece(output.text, 0, None if self._has_called else self._tool)]
        return [Piece(output.text)]

    def _tokens(self, output: Output, num_reasoning: int) -> Iterator[Token]:
        pieces = self._vocabulary.tokens
        texts = [pieces[token] or b"" for token in output.token_ids]
        is_reasoning = chain(repeat(True, num_reasoning), repeat(False))
        rows = zip(output.token_ids, texts, output.forced, is_reasoning, output.logprobs or repeat(None), strict=False)
        return map(tuple.__new__, repeat(Token), rows)  # a fifth of the time of calling `Token`

    def _finish(self, output: Output) -> Finish:
        return Finish(
            "tool_calls" if self._has_called and output.finish_reason == "stop" else output.finish_reason,
            output.error,
            output.stop_reason,
            output.complete,
            output.closed_early,
            warnings=output.warnings,
            cached_tokens=output.cached_tokens,
            decisions=output.decisions,
        )


def _calls(pieces: Sequence[Piece]) -> Iterator[ToolCall]:
    for piece in pieces:
        if piece.call is not None:
            yield ToolCall(piece.call, piece.name and f"call_{uuid.uuid4().hex[:24]}", piece.name, piece.text)
