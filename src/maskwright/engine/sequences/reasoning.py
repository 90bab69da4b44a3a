"""Tracks what comes before the answer in an output: a reasoning block (`<think>...</think>`), and a header."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Literal

from maskwright.engine.request import Thinking
from maskwright.guided import Vocabulary
from maskwright.guided.reserve import answer_reserve


class ReasoningState:
    """A state machine over the tokens before the answer: opening, free text, closing, newlines, header."""

    def __init__(self, thinking: Thinking | None, vocabulary: Vocabulary) -> None:
        self.length = 0
        """Tokens consumed, including delimiters and newlines, but not `pending`."""
        self.spent = 0
        """Tokens between the delimiters."""
        self.pending: list[int] = []
        """The start of an opening of several tokens. The answer or its header may start the same way."""
        self.is_over = False
        self._thinking = thinking = thinking or Thinking()
        self._vocabulary = vocabulary
        self._limit = thinking.budget
        self._breaks_left = thinking.line_breaks
        self._tail = b""  # the block's last bytes, if its closing is ordinary text
        self._fixed: Sequence[int] = ()  # what remains of the closing or the header
        self._stage: Literal["before", "open", "closing", "after", "header", "over"]
        self._stage = "open" if thinking.is_open else "before"
        if not (thinking.is_open or thinking.start):
            self._begin_header()

    def plan(self, budget: int, needed: int) -> None:
        """Limits the reasoning so that an answer of at least `needed` tokens still fits in `budget`."""
        thinking = self._thinking
        fixed = len(thinking.end) + len(thinking.header) + (0 if self.is_open else len(thinking.start))
        room = budget - answer_reserve(budget, needed) - fixed
        if room < 0 and self._stage == "before":
            self._begin_header()
        self._breaks_left = max(0, min(self._breaks_left, room))
        room = max(0, room - self._breaks_left)
        self._limit = room if self._limit is None else min(room, self._limit)

    @property
    def is_open(self) -> bool:
        return self._stage == "open"

    @property
    def is_due(self) -> bool:
        """Whether the block must be closed now."""
        return self.is_open and self.spent == self._limit

    @property
    def options(self) -> frozenset[int]:
        """Outside the block, the next tokens that come before the answer."""
        thinking, at = self._thinking, len(self.pending)
        if self._stage == "before":
            return frozenset((thinking.start[at], *thinking.header[at : at + 1]))
        return (
            _line_breaks(self._vocabulary, self._breaks_left) if self._stage == "after" else frozenset(self._fixed[:1])
        )

    @property
    def may_answer(self) -> bool:
        """Whether the answer's first token may come next."""
        return self._stage in ("after", "over") or (self._stage == "before" and not self._thinking.header)

    def is_closing(self, token: int) -> bool:
        """Whether `token` alone shows that the open block ends."""
        return token == self._thinking.end[0] and not self._thinking.end_text

    def stays_open_after(self, token: int, offset: int) -> bool:
        """Whether the block is sure to be open after `offset` more tokens and then `token`."""
        may_end = self._thinking.end_text or self.is_closing(token) or token in self._vocabulary.stop_ids
        return not may_end and (self._limit is None or self.spent + offset + 1 < self._limit)

    def take(self, token: int) -> bool:
        """Consumes `token`. If it belongs to the answer instead, so do those in `pending`, and it returns False."""
        if self.is_open:
            self._take_thought(token)
        elif token not in self.options:
            self.leave()
            return False
        elif self._stage == "before":
            self._take_start(token)
            return True
        elif self._stage == "after":
            self._breaks_left -= len(self._vocabulary.decode([token]))
        else:
            self._follow(self._fixed[1:])
        self.length += 1
        return True

    def shrink_budget(self) -> None:
        self._limit = self.spent

    def leave(self) -> None:
        self._stage, self._fixed, self.is_over = "over", (), True

    def _take_start(self, token: int) -> None:
        start, taken = self._thinking.start, len(self.pending) + 1
        if token == start[taken - 1] and taken < len(start):
            self.pending.append(token)
            return
        self.length, self.pending = taken, []
        if token == start[taken - 1]:
            self._stage = "open"
        else:
            self._begin_header(taken)

    def _take_thought(self, token: int) -> None:
        end_text, is_closing = self._thinking.end_text, self.is_closing(token)
        self.spent += not is_closing
        if end_text:
            self._tail = self._tail[-len(end_text) :] + self._vocabulary.decode([token])
        if is_closing or (end_text and end_text in self._tail):
            self._stage = "closing"
            self._follow(self._thinking.end[1:] if is_closing else ())

    def _begin_header(self, taken: int = 0) -> None:
        self._stage = "header"
        self._follow(self._thinking.header[taken:])

    def _follow(self, fixed: Sequence[int]) -> None:
        self._fixed = fixed
        if not fixed and self._stage == "header":
            self.leave()
        elif not fixed and self._thinking.header:
            self._begin_header()
        elif not fixed:
            self._stage = "after"


@lru_cache(maxsize=8)
def _line_breaks(vocabulary: Vocabulary, most: int) -> frozenset[int]:
    runs = {b"\n" * count for count in range(1, most + 1)}
    return frozenset(token for token, piece in enumerate(vocabulary.tokens) if piece in runs)
