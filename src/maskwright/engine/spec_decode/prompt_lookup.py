"""Prompt lookup (n-gram speculation): proposes what followed the output's suffix earlier in the text."""

import re
from bisect import bisect_right
from collections.abc import Mapping, Sequence
from itertools import accumulate
from typing import NamedTuple

from maskwright.guided import Vocabulary

_LAST_WORD = re.compile(rb"[^\s\"'(\[]+\Z")
_TAIL_BYTES = 24


class Guess(NamedTuple):
    token: int
    source: int | str
    """What produced the guess: "forced", or the index of the suffix that matched, where 0 is the longest."""


class PromptLookup:
    """Matches bytes rather than tokens, because a word is tokenized differently after a quote than after a space."""

    def __init__(self, tokens: Sequence[int], vocabulary: Vocabulary, token_of: Mapping[bytes, int]) -> None:
        """`tokens` is the sequence's live list of prompt and output tokens."""
        self._tokens = tokens
        self._vocabulary = vocabulary
        self._token_of = token_of
        self._text = bytearray()
        self._ends = [0]

    def guess(self, drafted: Sequence[int]) -> Guess | None:
        """Proposes the token that follows the sequence plus `drafted`, or None if no suffix matches."""
        self._catch_up()
        tail = (bytes(self._text[-_TAIL_BYTES:]) + self._vocabulary.decode(drafted))[-_TAIL_BYTES:]
        word = _LAST_WORD.search(tail)
        for source, needle in enumerate((tail, tail[-12:], tail[-6:], word and b" " + word[0], tail[-3:])):
            if needle and (found := self._text.rfind(needle, 0, -1)) >= 0:
                start = found + len(needle)
                rest_of_token = bytes(self._text[start : self._ends[bisect_right(self._ends, start)]])
                if rest_of_token in self._token_of:
                    return Guess(self._token_of[rest_of_token], source)
        return None

    def truncate(self, tokens: int) -> None:
        """Forgets all but the first `tokens` tokens."""
        del self._ends[tokens + 1 :]
        del self._text[self._ends[-1] :]

    def _catch_up(self) -> None:
        pieces = [self._vocabulary.tokens[token] or b"" for token in self._tokens[len(self._ends) - 1 :]]
        self._ends[-1:] = accumulate(map(len, pieces), initial=len(self._text))
        self._text += b"".join(pieces)
