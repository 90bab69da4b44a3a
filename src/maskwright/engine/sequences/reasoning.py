"""Tracks the reasoning block (`<think>...</think>`) at the start of an output."""

from functools import lru_cache
from typing import Literal

from maskwright.engine.request import Thinking
from maskwright.guided import Vocabulary

ANSWER_SHARE = 4096
"""Tokens reserved for the answer: half the budget up to this cap, or more if the constraint needs more."""

_LINE_BREAKS = 2  # newlines allowed between the closing tag and the answer
_NONE: frozenset[int] = frozenset()


class ReasoningState:
    """A state machine over the tokens before the answer: opening tag, free text, closing tag, newlines."""

    def __init__(self, thinking: Thinking | None, vocabulary: Vocabulary) -> None:
        self.length = 0
        """Tokens consumed, including tags and newlines."""
        self.spent = 0
        """Tokens between the tags."""
        self._stage: Literal["before", "open", "after", "over"]
        self._stage = "over" if thinking is None else "open" if thinking.is_open else "before"
        self._start, self.end = (thinking.start, thinking.end) if thinking else (-1, -1)
        self.tags = frozenset((self._start, self.end))
        self._vocabulary = vocabulary
        self._limit = thinking.budget if thinking else None
        self._breaks_left = _LINE_BREAKS

    def plan(self, budget: int, needed: int) -> None:
        """Limits the reasoning so that an answer of at least `needed` tokens still fits in `budget`."""
        room = budget - max(needed, min((budget + 1) // 2, ANSWER_SHARE)) - (1 if self.is_open else 2)
        if room < 0 and not self.is_open:
            self.leave()
        self._breaks_left = max(0, min(_LINE_BREAKS, room))
        room = max(0, room - self._breaks_left)
        self._limit = room if self._limit is None else min(room, self._limit)

    @property
    def is_open(self) -> bool:
        return self._stage == "open"

    @property
    def is_over(self) -> bool:
        return self._stage == "over"

    @property
    def is_due(self) -> bool:
        """Whether the closing tag must come now."""
        return self.is_open and self.spent == self._limit

    @property
    def options(self) -> frozenset[int]:
        """Tokens allowed besides the answer's first: the opening tag before the block, or newlines after it."""
        if self._stage == "after":
            return _line_breaks(self._vocabulary, self._breaks_left)
        return frozenset([self._start]) if self._stage == "before" else _NONE

    def stays_open_after(self, token: int, offset: int) -> bool:
        """Whether the block would still be open after `offset` more tokens and then `token`."""
        is_end = token == self.end or token in self._vocabulary.stop_ids
        return not is_end and (self._limit is None or self.spent + offset + 1 < self._limit)

    def take(self, token: int) -> bool:
        """Consumes `token`. If it belongs to the answer instead, ends the reasoning and returns False."""
        if self.is_open:
            self._stage = "after" if token == self.end else "open"
            self.spent += token != self.end
        elif token not in self.options:
            self.leave()
            return False
        elif self._stage == "before":
            self._stage = "open"
        else:
            self._breaks_left -= len(self._vocabulary.decode([token]))
        self.length += 1
        return True

    def shrink_budget(self) -> None:
        self._limit = self.spent

    def leave(self) -> None:
        self._stage = "over"


@lru_cache(maxsize=8)
def _line_breaks(vocabulary: Vocabulary, most: int) -> frozenset[int]:
    runs = {b"\n" * count for count in range(1, most + 1)}
    return frozenset(token for token, piece in enumerate(vocabulary.tokens) if piece in runs)
