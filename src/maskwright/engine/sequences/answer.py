"""The bytes of a JSON answer, and what the model made of each of its tokens."""

import math
import re
from bisect import bisect_right
from collections.abc import Sequence
from itertools import takewhile

from maskwright.engine.request import Decision

_ENDS_A_VALUE = re.compile(rb'\s*[],})<]|"(?!\s*:)')  # `)` and `<` end a tagged argument
_HAS_ENDED = re.compile(rb'(?:["\]}]|true|false|null)[\s,]*\Z')


def may_cut_value(sampled: bytes, forced: bytes) -> bool:
    """Whether `forced` ends a number or string that `sampled` left open. It judges by these bytes alone."""
    return _ENDS_A_VALUE.match(forced) is not None and _HAS_ENDED.search(sampled) is None


def probability(decisions: Sequence[Decision], start: int, end: int) -> float:
    """The product of the probabilities of the sampled tokens that overlap a span. Forced tokens count as 1."""
    first = bisect_right(decisions, start, key=lambda decision: decision.end)
    later = (decisions[index] for index in range(first, len(decisions)))
    return math.exp(sum(each.logprob for each in takewhile(lambda decision: decision.start < end, later)))


class Answer:
    """It excludes the reasoning, so its tokens are the last of the sequence's."""

    def __init__(self) -> None:
        self.text = bytearray()
        self.decisions: list[Decision] = []
        self.offsets = [0]
        """Where each token starts, and then the end of the text."""

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def append(self, piece: bytes) -> None:
        self.text += piece
        self.offsets.append(len(self.text))

    def span(self, token: int) -> tuple[int, int]:
        return self.offsets[token], self.offsets[token + 1]

    def chars_from(self, token: int) -> int:
        """How many whole characters it has from the start of a token on."""
        return len(self.text[self.offsets[token] :].decode(errors="ignore"))

    def probability(self, start: int, end: int) -> float:
        return probability(self.decisions, start, end)

    def tokens_before(self, offset: int) -> int:
        """The most tokens that end at or before `offset`, and between two characters."""
        count = bisect_right(self.offsets, offset) - 1
        while 0 < count < len(self) and self.text[self.offsets[count]] & 0xC0 == 0x80:
            count -= 1
        return count

    def rewind(self, count: int) -> None:
        """Keeps `count` tokens."""
        del self.text[self.offsets[count] :]
        del self.offsets[count + 1 :]

    def forget_from(self, offset: int) -> None:
        """Drops the decisions about the text from `offset` on."""
        while self.decisions and self.decisions[-1].start >= offset:
            self.decisions.pop()
        if self.decisions and self.decisions[-1].end > offset:
            self.decisions[-1] = self.decisions[-1]._replace(end=offset)
