"""Expressions for raw strings and bare keys, which some tool-call formats have in place of JSON strings."""

from maskwright.guided.compiler.expressions import (
    ANY_CHAR,
    ANY_TEXT,
    NOTHING,
    Expr,
    Marks,
    all_of,
    alt,
    cat,
    chars,
    lexeme,
    negate,
    repeat,
    text_through,
    without,
)
from maskwright.guided.compiler.schema.cases import Strings
from maskwright.guided.compiler.schema.syntax import Syntax, string_text, strings_text


def fits_raw(text: str, terminator: str) -> bool:
    return (text + terminator).index(terminator) == len(text)


def raw_text(terminator: str) -> Expr:
    """The texts that `fits_raw` accepts."""
    overlaps = [start for size in range(1, len(terminator)) if not fits_raw(start := terminator[:size], terminator)]
    return all_of(without([terminator]), negate(cat(ANY_TEXT, alt(*overlaps))) if overlaps else ANY_TEXT)


def raw_string(case: Strings, terminator: str, condition: Expr = ANY_TEXT) -> Expr:
    """The strings of `case` that match `condition`, each followed by `terminator`."""
    if case == Strings():
        # As one lexeme, since a lexeme that may end after any character makes masks far slower.
        allowed = ANY_TEXT if condition is ANY_TEXT else cat(condition, terminator)
        return lexeme(all_of(text_through(terminator, [terminator]), allowed))
    text = all_of(string_text(case), raw_text(terminator), condition)
    if case.values is not None:
        return lexeme(cat(text, terminator))
    return cat(lexeme(text, least=case.least, most=case.most), terminator)


class BareKeys:
    """Keys with no quotes. `end` follows a key, and a key must not start like `close`, which may stand in its place."""

    def __init__(self, end: str, close: str) -> None:
        self._end, self._close = end, close

    def named(self, name: str) -> Expr:
        is_readable = name and fits_raw(name, self._end) and not name.startswith(self._close[:1])
        return name if is_readable else NOTHING

    def others(self, cases: list[Strings], condition: Expr) -> Expr:
        barred = alt(chars([(0, 0x1F)]), self._end[0], self._close[0])
        return lexeme(all_of(strings_text(cases), repeat(all_of(ANY_CHAR, negate(barred)), 1), condition))


class RawSyntax(Syntax):
    """Compact JSON, but for bare keys and for raw strings between two `quote`s."""

    def __init__(self, quote: str) -> None:
        super().__init__()
        self.object = Marks("{}", "{", ",", "}")
        self.raw_quote, self._keys = quote, BareKeys(":", "}")

    def key(self, name: str) -> Expr:
        return self._keys.named(name)

    def open_key(self, cases: list[Strings], condition: Expr) -> Expr:
        return self._keys.others(cases, condition)

    def constant(self, text: str) -> Expr:
        return f"{self.raw_quote}{text}{self.raw_quote}" if fits_raw(text, self.raw_quote) else NOTHING

    def string(self, case: Strings) -> Expr:
        return cat(self.raw_quote, raw_string(case, self.raw_quote))
