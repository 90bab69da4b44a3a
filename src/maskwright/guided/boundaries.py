"""Where a quote of whole characters, words or sentences may start and end."""

from collections.abc import Iterable, Iterator
from functools import cache, lru_cache
from typing import TYPE_CHECKING, Literal, get_args

if TYPE_CHECKING:
    import regex

Unit = Literal["character", "word", "sentence"]
UNITS: tuple[Unit, ...] = get_args(Unit)

STARTS, ENDS = 1, 2
"""The flags of a character that may be a quote's first, and its last. `core/substrings.hpp` has the same."""

_Offsets = tuple[Iterable[int], Iterable[int]]
"""Where one unit may start, and where it may end."""

# Telling the words of these scripts apart takes a dictionary, so each character counts as one.
_UNSPACED = r"[\p{Han}\p{Hiragana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}]"
_ALNUM = r"[\p{L}\p{N}]"
_LETTER = rf"[{_ALNUM}--{_UNSPACED}]"
_JOINER = r"(?:['\u2019._\-\u2010\u2011\u00ad\u200c\u200d]|(?<=\d)[,:](?=\d))"
_SIGN = r"[\p{P}\p{Sc}\p{Sm}°`]"
_WORD = rf"""
    (?P<lead> {_SIGN}{{0,4}}+ )
    (?P<word> {_LETTER} (?: [{_LETTER}\p{{M}}]++ | {_JOINER} {_LETTER} )*+ | (?={_ALNUM}) {_UNSPACED} \p{{M}}*+ )
    (?: [{_SIGN}--[\p{{Ps}}\p{{Pi}}]] (?!\p{{M}}) )*+
"""

_HEADING = r"\#{1,6}[ \t]"
_BULLET = r"(?:[-*+•]|\d{1,2}[.)])[ \t]"
_LINE = rf"(?=.*?{_ALNUM}).++"
_NEXT_LINE = rf"\n (?! [ \t]*+ (?: {_HEADING} | {_BULLET} | \| ) ) {_LINE}"
_BLOCK = rf"""
    ^[ \t]*+ (?: (?P<lead> {_HEADING} | (?=\|) ) (?P<text> {_LINE} )
               | (?P<lead> (?:{_BULLET})? ) (?P<text> {_LINE} (?:{_NEXT_LINE})*+ ) )
"""

_BEFORE_NAME = "Mr|Mrs|Ms|Dr|Prof|Rev|Hon|Gen|Col|Capt|Lt|Sgt|Sen|Gov|St|Mt|v|vs|cf"
_BEFORE_NUMBER = (
    "[Nn]o|[Ff]ig|[Vv]ol|[Cc]h|[Ss]ec|Art|Eq|pp?|ca?|al|approx|Jan|Feb|Mar|Apr|Jun|Jul|Aug|Sept?|Oct|Nov|Dec"
)
_ABBREVIATION = rf"""
    (?<= (?<![\w'\u2019°]) (?: \p{{Lu}} | \p{{L}}\.\p{{L}} | {_BEFORE_NAME} ) ) \.
    | (?<= \b (?:{_BEFORE_NUMBER}) ) \. \s++ \(? \d
"""
_CLOSER = r"""[\p{Pe}\p{Pf}\u201c"'*_]"""
_WIDE_STOP = r"[\u3002\uff01\uff1f\uff61]"
_WIDE_CLOSER = r"[\p{Pe}\p{Pf}]"
_SENTENCE = rf"""
    (?=\S) (?s:.)*? (?:
        {_WIDE_STOP} (?: {_WIDE_CLOSER}++ (?!\p{{Hiragana}}) | (?!{_WIDE_STOP}|{_WIDE_CLOSER}) )
        | (?=[\p{{Sentence_Terminal}}…]) (?!{_ABBREVIATION}) . (?: {_CLOSER} | \[\d{{1,3}}\] )*+ (?=\s++[^\p{{Ll}}.,;:])
        | \S (?=\s*+\Z)
    )
"""


def boundaries(passage: str, unit: Unit) -> bytes:
    """The flags of each character of `passage`."""
    return bytes([STARTS | ENDS]) * len(passage) if unit == "character" else _segment(passage, unit)


@lru_cache(maxsize=16)  # each quote of a reply is checked against the same passages, and then located in them
def _segment(passage: str, unit: Unit) -> bytes:
    flags = bytearray(len(passage))
    for starts, ends in _words(passage) if unit == "word" else _sentences(passage):
        for start in starts:
            flags[start] |= STARTS
        for end in ends:
            flags[end - 1] |= ENDS
    return bytes(flags)


def _words(passage: str) -> Iterator[_Offsets]:
    """The punctuation that touches a word is optional."""
    for found in _compiled(_WORD).finditer(passage):
        start, end = found.span("word")
        yield range(found.start(), start + 1), range(end, found.end() + 1)


def _sentences(passage: str) -> Iterator[_Offsets]:
    """A block is a heading, a table row, a list item or a paragraph. The marker before it is optional."""
    for block in _compiled(_BLOCK).finditer(passage):
        lead = [block.start("lead")] if block["lead"] else []
        for found in _compiled(_SENTENCE).finditer(passage, *block.span("text")):
            yield [*lead, found.start()], [found.end()]
            lead = []


@cache
def _compiled(pattern: str) -> "regex.Pattern[str]":
    import regex  # only when it is needed, to keep `import maskwright` quick

    return regex.compile(pattern, regex.VERBOSE | regex.MULTILINE | regex.VERSION1)
