"""Sets of characters, as sorted lists of inclusive ranges."""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Iterable
from functools import cache, lru_cache

Ranges = list[tuple[int, int]]

LAST_CHAR = 0x10FFFF
DIGITS: Ranges = [(0x30, 0x39)]
WORD: Ranges = [*DIGITS, (0x41, 0x5A), (0x5F, 0x5F), (0x61, 0x7A)]
ASCII_SPACE: Ranges = [(0x09, 0x0D), (0x20, 0x20)]
JSON_UNESCAPED: Ranges = [(0x20, 0x21), (0x23, 0x5B), (0x5D, 0x10FFFF)]
LINE_FEED: Ranges = [(0x0A, 0x0A)]
ECMA_LINE_BREAKS: Ranges = [*LINE_FEED, (0x0D, 0x0D), (0x2028, 0x2029)]
ECMA_SPACE: Ranges = [
    *ASCII_SPACE,
    *((char, char) for char in (0xA0, 0x1680, 0x202F, 0x205F, 0x3000, 0xFEFF)),
    (0x2000, 0x200A),
    (0x2028, 0x2029),
]


def complement(ranges: Iterable[tuple[int, int]]) -> Ranges:
    gaps, start = [], 0
    for first, last in sorted(ranges):
        if first > start:
            gaps.append((start, first - 1))
        start = max(start, last + 1)
    return gaps if start > LAST_CHAR else [*gaps, (start, LAST_CHAR)]


def with_other_cases(ranges: Ranges, ascii_only: bool) -> Ranges:
    """Returns `ranges` plus the case variants of their characters."""
    cased, families = _case_families(ascii_only)
    found = (families[bisect_left(cased, first) : bisect_right(cased, last)] for first, last in _merged(ranges))
    return [*ranges, *((char, char) for some in found for family in some for char in family)]


def _merged(ranges: Ranges) -> Ranges:
    return complement(complement(ranges)) if len(ranges) > 1 else ranges


@cache
def _case_families(ascii_only: bool) -> tuple[list[int], list[list[int]]]:
    """Returns the sorted cased code points, and for each the code points it matches under `re.IGNORECASE`."""
    by_upper_case: dict[str, list[int]] = {}
    families: dict[int, list[int]] = {}
    for char in map(chr, range(0x80 if ascii_only else 0x1F000)):  # no later character has a case
        if char.lower() != char.upper():
            families[ord(char)] = by_upper_case.setdefault(char.lower()[0].upper(), [])
            families[ord(char)].append(ord(char))
    return list(families), list(families.values())


@lru_cache(maxsize=256)
def unicode_property(name: str) -> Ranges | None:
    """The characters of `\\p{name}`, or None if there is no such property."""
    import regex

    try:
        return [(run.start(), run.end() - 1) for run in regex.finditer(rf"\p{{{name}}}+", _all_chars())]
    except regex.error:
        return None


@cache
def unicode_class(letter: str) -> Ranges:
    """The characters of Python's `\\d`, `\\s` or `\\w` in a Unicode pattern."""
    return [(run.start(), run.end() - 1) for run in re.finditer(rf"\{letter}+", _all_chars())]


@cache
def _all_chars() -> str:
    import numpy as np

    return np.arange(LAST_CHAR + 1, dtype="<u4").tobytes().decode("utf-32-le", "surrogatepass")
