"""Spells the text that a guide forces as the tokenizer would.

Left to pick among all the spellings that a mask allows, a model writes `s|ta|tu|s`, which it never
saw in training, and loses the thread.
"""

import codecs
from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from itertools import accumulate

import numpy as np

from maskwright.guided import Vocabulary
from maskwright.guided.masks import allows_any
from maskwright.guided.protocol import Matcher

CONTEXT_TOKENS = 4
"""How text is split depends a little on what stands before it."""


class Retokenizer:
    """Turns forced bytes into tokens, for one vocabulary."""

    def __init__(self, vocabulary: Vocabulary) -> None:
        self._vocabulary = vocabulary
        ordered = sorted((piece, token) for token, piece in enumerate(vocabulary.tokens) if piece)
        self._pieces = [piece for piece, _ in ordered]
        self._tokens = np.array([token for _, token in ordered], np.int64)
        self._longest = max(map(len, self._pieces))

    def retokenize(self, matcher: Matcher, forced: bytes, before: Sequence[int]) -> Iterator[int]:
        """The tokens for `forced` after the tokens `before`. The caller advances `matcher` by each in turn.

        It stops short where the guide allows a token that reaches past the forced text, as ` "$` does
        past ` "`. There the right spelling depends on what follows, which is for the model to say.
        """
        tokens = self._encode(forced, before)
        rest = memoryview(self._vocabulary.decode(tokens))
        for token in tokens:
            if len(rest) < self._longest and self._may_merge(matcher, bytes(rest)):
                return
            yield token
            rest = rest[len(self._vocabulary.tokens[token] or b"") :]

    def first_token(self, forced: bytes, before: Sequence[int]) -> int | None:
        """How `forced` would begin if nothing merged with it."""
        return next(iter(self._encode(forced, before)), None)

    def _encode(self, forced: bytes, before: Sequence[int]) -> list[int]:
        # The context may start inside a character; and with none, so may the forced bytes.
        for context in (self._vocabulary.decode(before).lstrip(bytes(range(0x80, 0xC0))), b""):
            tokens = self._vocabulary.encode(_whole_characters(context + forced)) or []
            starts = [0, *accumulate(len(self._vocabulary.tokens[token] or b"") for token in tokens)]
            if len(context) in starts:  # else the tokenizer merges across the seam, but the context is written
                return tokens[starts.index(len(context)) :]
        return []

    def _may_merge(self, matcher: Matcher, rest: bytes) -> bool:
        first = bisect_right(self._pieces, rest)
        end = bisect_left(self._pieces, rest + b"\xff" * self._longest, first)
        return first < end and allows_any(matcher.mask(), self._tokens[first:end])


def _whole_characters(data: bytes) -> str:
    """`data` without a last character that is cut. Empty if it is not UTF-8."""
    try:
        return codecs.getincrementaldecoder("utf-8")().decode(data)
    except UnicodeDecodeError:
        return ""
