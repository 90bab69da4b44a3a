"""The patterns and formats that strings and keys are tested against."""

from collections.abc import Iterable
from functools import cache, lru_cache

from maskwright.guided.compiler.expressions import Expr, negate, recurring, spans
from maskwright.guided.compiler.formats import FORMATS
from maskwright.guided.compiler.limits import LANGUAGE_WORK
from maskwright.guided.compiler.regex import read_ecma_pattern, read_regex
from maskwright.guided.core import Language


class Pattern:
    """A regular set of strings. `opposite` is disjoint from it, and is its exact complement except for formats."""

    opposite: "Pattern"

    def __init__(
        self, text: Expr, is_simple: bool = False, is_exact: bool = True, is_quote: bool = False, source: str = ""
    ) -> None:
        self.text = recurring(text)
        self.source = source  # of a `pattern`, with a sign for whether this is its complement
        self.is_simple = is_simple  # none of its strings needs an escape
        self.is_exact = is_exact
        self.is_quote = is_quote

    def select(self, strings: Iterable[str]) -> list[str]:
        strings = list(strings)
        language = Language(self.text, LANGUAGE_WORK + 200 * sum(map(len, strings)))
        return [string for string in strings if language.matches(string)]


def _pair(pattern: Pattern, opposite: Pattern) -> Pattern:
    pattern.opposite, opposite.opposite = opposite, pattern
    return pattern


@lru_cache(maxsize=2048)
def _short_pattern(source: str) -> Pattern:
    text = read_ecma_pattern(source)
    return _pair(Pattern(text, source=f"+{source}"), Pattern(negate(text), source=f"-{source}"))


def ecma_pattern(source: str) -> Pattern:
    """Parses a `pattern`. Small ones are cached, since patterns recur across schemas."""
    is_small = len(source) <= 400 and "\\p" not in source.lower()
    return _short_pattern(source) if is_small else _short_pattern.__wrapped__(source)


def quote_pattern(passages: Iterable[tuple[str, bytes]]) -> Pattern:
    text = spans(passages)
    return _pair(Pattern(text, is_quote=True), Pattern(negate(text)))


def reading_work(source: str) -> int:
    """Estimates the cost of parsing a pattern. A Unicode property expands to hundreds of ranges."""
    return 10 + len(source) + 200 * source.lower().count("\\p")


@cache
def format_pattern(name: str) -> Pattern:
    known = FORMATS[name]
    is_exact = known.pattern == known.loose
    return _pair(
        Pattern(read_regex(known.pattern), not known.needs_escapes, is_exact),
        Pattern(negate(read_regex(known.loose)), is_exact=is_exact),
    )
