"""Jump-forward decoding: tokenizes the bytes that a guide forces the way the tokenizer would.

A mask allows every tokenization of forced text. Left to choose, a model may write `s|ta|tu|s`, which it never saw in
training, and the rest of its output degrades.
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
"""Preceding tokens that are re-encoded with the forced bytes, since tokenization depends on the left context."""


class Retokenizer:
    """Turns forced bytes into tokens, for one vocabulary."""

    def __init__(self, vocabulary: Vocabulary) -> None:
        self._vocabulary = vocabulary
        ordered = sorted((piece, token) for token, piece in enumerate(vocabulary.tokens) if piece)
        self._pieces = [piece for piece, _ in ordered]
        self._tokens = np.array([token for _, token in ordered], np.int64)
        self._longest = max(map(len, self._pieces))

    def retokenize(self, matcher: Matcher, forced: bytes, before: Sequence[int]) -> Iterator[int]:
        """Yields the tokens for `forced`, following the tokens `before`. The caller advances `matcher` by each.

        Stops early if the guide allows a token that extends past the forced bytes, as ` "$` extends ` "`. The right
        tokenization then depends on what follows, so the model must choose.
        """
        tokens = self.encode(forced, before)
        rest = memoryview(self._vocabulary.decode(tokens))
        for token in tokens:
            if len(rest) < self._longest and self._may_merge(matcher, bytes(rest)):
                return
            yield token
            rest = rest[len(self._vocabulary.tokens[token] or b"") :]

    def first_token(self, forced: bytes, before: Sequence[int]) -> int | None:
        """Returns the first token of `forced`, assuming that it does not merge with what follows."""
        return next(iter(self.encode(forced, before)), None)

    def encode(self, forced: bytes, before: Sequence[int]) -> list[int]:
        """Returns the tokens of the whole characters of `forced`, or none if they cannot follow `before`."""
        # The context may start in the middle of a UTF-8 character. With no context, so may the forced bytes.
        for context in (self._vocabulary.decode(before).lstrip(bytes(range(0x80, 0xC0))), b""):
            tokens = self._vocabulary.encode(_whole_characters(context + forced)) or []
            starts = [0, *accumulate(len(self._vocabulary.tokens[token] or b"") for token in tokens)]
            if len(context) in starts:  # otherwise a token spans the boundary, and the context cannot change
                return tokens[starts.index(len(context)) :]
        return []

    def _may_merge(self, matcher: Matcher, rest: bytes) -> bool:
        first = bisect_right(self._pieces, rest)
        end = bisect_left(self._pieces, rest + b"\xff" * self._longest, first)
        return first < end and allows_any(matcher.mask(), self._tokens[first:end])


def _whole_characters(data: bytes) -> str:
    """Decodes `data`, dropping an incomplete last character. Returns "" for invalid UTF-8."""
    try:
        return codecs.getincrementaldecoder("utf-8")().decode(data)
    except UnicodeDecodeError:
        return ""
