"""Expressions for JSON punctuation under each whitespace policy, and for JSON scalars."""

import json
from collections.abc import Iterable
from functools import lru_cache
from itertools import pairwise

from maskwright.guided.calls.syntax import PYTHON_LITERALS
from maskwright.guided.compiler import numbers
from maskwright.guided.compiler.expressions import (
    ANY_CHAR,
    ANY_TEXT,
    NOTHING,
    Encoding,
    Expr,
    Marks,
    all_of,
    alt,
    cat,
    chars,
    lexeme,
    negate,
    optional,
    recurring,
    repeat,
)
from maskwright.guided.compiler.limits import LANGUAGE_WORK
from maskwright.guided.compiler.regex import read_regex
from maskwright.guided.compiler.schema.cases import Numbers, Strings, meet
from maskwright.guided.core import Language
from maskwright.guided.errors import ConstraintError

MAX_INDENT = 32

_BLANK = chars([(0x09, 0x0A), (0x0D, 0x0D), (0x20, 0x20)])
_INDENT = repeat(chars([(0x09, 0x09), (0x20, 0x20)]), 0, MAX_INDENT)
_ZERO_FRACTION = optional(cat(".", repeat("0", 1, numbers.MAX_DIGITS)))
_FIRST_MULTIPLES = 200


class Syntax:
    raw_quote = ""
    """Stands around strings that have no escapes. Empty for JSON."""
    is_python = False
    """Whether `True`, `False` and `None` are allowed."""

    def __init__(self, gap: Expr = "", pause: Expr | None = None, margin: Expr = "") -> None:
        """`gap` goes between JSON tokens, `pause` after commas and colons, `margin` around the whole."""
        self.is_fixed = gap == ""
        pause = gap if pause is None else pause
        self.margin = lexeme(margin) if margin else ""
        self.colon_text, comma = recurring(cat(gap, ":", pause)), cat(gap, ",", pause)
        self.colon = lexeme(self.colon_text)
        self.array = Marks(cat("[", gap, "]"), cat("[", gap), comma, cat(gap, "]"))
        self.array_lexemes = Marks(*map(lexeme, map(recurring, self.array)))
        braces = Marks(cat("{", gap, "}"), cat("{", gap), comma, cat(gap, "}"))
        self.object = Marks(*map(recurring, before_keys(braces, '"')))

    def key(self, name: str) -> Expr:
        return quoted(name)[1:]

    def open_key(self, cases: list[Strings], condition: Expr) -> Expr:
        return string_lexeme(cases, False, condition)

    def constant(self, text: str) -> Expr:
        return quoted(text)

    def string(self, case: Strings) -> Expr:
        return string_lexeme([case], opening=True, is_fixed=self.is_fixed)

    def literals(self, values: tuple[str, ...]) -> list[str]:
        return [*values, *(PYTHON_LITERALS[value] for value in values if self.is_python)]


def before_keys(marks: Marks, text: Expr) -> Marks:
    """Moves the keys' common prefix `text` into the punctuation, so that keys can differ at their first byte."""
    return marks._replace(first=cat(marks.first, text), separator=cat(marks.separator, text))


SYNTAXES = {
    "spaced": Syntax(pause=" "),
    "compact": Syntax(),
    "bounded": Syntax(optional(alt(" ", cat(alt("\n", "\r\n"), _INDENT)))),
    "any": Syntax(repeat(_BLANK), margin=repeat(_BLANK)),
}


@lru_cache(maxsize=32)
def with_gaps(pattern: str) -> Syntax:
    """Builds the syntax for `whitespace_pattern`, limited to JSON whitespace: `\\s*` allows no form feed."""
    try:
        gap = all_of(read_regex(pattern), repeat(_BLANK))
    except ConstraintError as error:
        raise ConstraintError(f"whitespace_pattern: {error}") from None
    if Language(gap, LANGUAGE_WORK).is_empty():
        raise ConstraintError("whitespace_pattern matches no run of spaces, tabs and line breaks")
    return Syntax(gap)


def quoted(text: str) -> str:
    """Encodes a declared key or enum string in one fixed way. Alternative escapes would prevent jump-forward."""
    return json.encoder.encode_basestring(text)


def string_text(case: Strings) -> Expr:
    """Returns the expression for the string's contents, without the length bounds."""
    if case.values is not None:
        return alt(*case.values)
    return all_of(
        *(pattern.text for pattern in case.patterns), negate(alt(*case.excluded)) if case.excluded else ANY_TEXT
    )


def strings_text(cases: list[Strings]) -> Expr:
    """Returns the expression for the contents of any of `cases`, with the length bounds."""
    return alt(*(all_of(string_text(case), repeat(ANY_CHAR, case.least, case.most)) for case in cases))


def string_lexeme(cases: list[Strings], opening: bool, condition: Expr = ANY_TEXT, is_fixed: bool = False) -> Expr:
    """A lexeme for the strings of `cases` that match `condition`. `is_fixed` means a fixed whitespace layout."""
    if len(cases) != 1:
        return lexeme(all_of(strings_text(cases), condition), "json", opening)
    [case] = cases
    encoding: Encoding = "json"
    if any(pattern.is_simple for pattern in case.patterns):
        encoding = "simple"
    elif any(is_fixed or pattern.is_quote for pattern in case.patterns):
        # When a pattern masks the token that the model wants, the model tends to emit escapes over and over.
        encoding = "sparing"
    return lexeme(all_of(string_text(case), condition), encoding, opening, case.least, case.most)


def number_text(case: Numbers) -> Expr:
    if case.values is not None:
        return alt(*(_listed_number(value, case.whole) for value in case.values))
    gaps = [(value, True) for value in sorted(case.excluded)]
    ranges = (meet_range for ends in pairwise([None, *gaps, None]) if (meet_range := _within(case, *ends)))
    return alt(*(numbers.stepped(low, high, case.step, case.avoided, case.whole) for low, high in ranges))


def number_work(case: Numbers) -> int:
    """Estimates the cost of `number_text`, which grows with the digits of each bound."""
    if not (case.low or case.high or case.excluded or case.values):
        return 0
    ends = [*(end[0] for end in (case.low, case.high) if end), *case.excluded, *case.excluded]
    return 3 * len(case.values or ()) + sum(15 + min(end.numerator.bit_length(), 150) * 2 for end in ends)


def can_follow(case: Numbers) -> bool:
    if not case.avoided and (case.step is None or (case.whole and case.step == 1)):
        return True
    if any(step < 1e-12 for step in case.avoided):  # every number that we can generate might be a multiple of it
        return False
    steps = [step for step in (case.step, *case.avoided) if step]
    return numbers.can_follow(case.low, case.high, steps, case.whole)


def near_zero(case: Numbers) -> Iterable[numbers.Number]:
    """Yields the multiples of the case's step nearest to zero, or to the bound nearest zero if zero is excluded."""
    step = case.step or 1
    centre = numbers.nearest_zero(case.low, case.high)
    multiples = (step * (centre // step + offset) for offset in range(-_FIRST_MULTIPLES, _FIRST_MULTIPLES + 1))
    return (
        int(value) if value % 1 == 0 else value
        for value in multiples
        if value % 1 == 0 or numbers.exact(float(value)) == value
    )


def _within(case: Numbers, low: numbers.Bound, high: numbers.Bound) -> tuple[numbers.Bound, numbers.Bound] | None:
    both = meet(Numbers(case.low, case.high), Numbers(low, high)) if low or high else case
    return (both.low, both.high) if isinstance(both, Numbers) else None


def _listed_number(value: numbers.Number, whole: bool) -> Expr:
    if whole:  # no integer literal equals both 1e23 and its rounded float
        return str(int(value)) if isinstance(value, int) or float(value) == value else NOTHING
    text = numbers.spell(value)
    return cat(text, _ZERO_FRACTION) if text.lstrip("-").isdigit() and abs(int(text)) <= 2**53 else text
