"""Splits a text that is too long for the model into overlapping parts."""

from itertools import pairwise

from maskwright.cli.extract.records import Span

_OVERLAP = 0.1
"""The least share of a part's length that is read again at the start of the next."""
_BREAKS = ("\n\n", "\n", ". ", "。", " ")


def split(text: str, span: Span, load: float) -> list[Span]:
    """Parts that cover `span`, which is `load` times as long as would fit."""
    count = max(2, int(load * (1 + 3 * _OVERLAP)) + 1)
    length = span.end - span.start
    overlap = int(_OVERLAP * length / count)
    cuts = [_break_before(text, span.start + length * index // count, overlap) for index in range(1, count)]
    return [
        Span(start if start == span.start else _break_before(text, start - overlap, overlap), end)
        for start, end in pairwise([span.start, *cuts, span.end])
    ]


def _break_before(text: str, offset: int, reach: int) -> int:
    """The end of a paragraph, or else of a line, a sentence or a word, at most `reach` characters back."""
    ends = (found + len(mark) for mark in _BREAKS if (found := text.rfind(mark, offset - reach, offset)) >= 0)
    return next(ends, offset)
