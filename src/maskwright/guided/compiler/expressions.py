"""The grammar form: plain strings and tuples, which `core/loader.hpp` reads.

A grammar is a list of rules, of which the first is the start. A rule is `members`, or an expression
whose atoms are lexemes and rules. A lexeme holds an expression whose atoms are characters. A string
stands for its own text at either level.

Expressions share their parts, so never hash or compare large ones: that would unfold them.
"""

from collections.abc import Iterable, Sequence
from typing import Any, Literal, NamedTuple

from maskwright.guided.compiler.limits import MAX_COUNT

Expr = str | tuple[Any, ...]
Encoding = Literal["text", "json", "sparing", "simple"]

NOTHING: Expr = ("alt",)
ANY_CHAR: Expr = ("chars", 0, 0x10FFFF)
ANY_TEXT: Expr = ("repeat", ANY_CHAR, 0, None)


def cat(*parts: Expr) -> Expr:
    kept = [part for part in parts if part != ""]
    if any(part is NOTHING for part in kept):
        return NOTHING
    return ("cat", *kept) if len(kept) > 1 else kept[0] if kept else ""


def alt(*options: Expr) -> Expr:
    kept = [option for option in options if option is not NOTHING]
    return ("alt", *kept) if len(kept) > 1 else kept[0] if kept else NOTHING


def repeat(part: Expr, least: int = 0, most: int | None = None) -> Expr:
    return ("repeat", part, least, _limit(most))


def optional(part: Expr) -> Expr:
    return repeat(part, 0, 1)


def chars(ranges: Iterable[tuple[int, int]]) -> Expr:
    """One character from any of the inclusive `ranges`."""
    return ("chars", *(end for both in ranges for end in both))


def all_of(*terms: Expr) -> Expr:
    kept = [term for term in terms if term is not ANY_TEXT]
    return ("and", *kept) if len(kept) > 1 else kept[0] if kept else ANY_TEXT


def negate(term: Expr) -> Expr:
    return ("not", term)


def look(rest: Expr) -> Expr:
    """No text, at a place where the whole rest of the lexeme matches `rest`."""
    return ("look", rest)


def multiple_of(modulus: int) -> Expr:
    """Texts whose digits, read as one number, are a multiple of `modulus`."""
    return ("multiple", modulus)


def spans(passages: Iterable[str]) -> Expr:
    """The parts of any one of `passages`, but for the empty one."""
    return ("spans", *passages)


def recurring(text: Expr) -> Expr:
    """`text`, marked as an object that many grammars share, so that the core reads it once for all."""
    return text if text is NOTHING or text is ANY_TEXT else ("recurring", text)


def lexeme(
    text: Expr, encoding: Encoding = "text", opening: bool = False, least: int = 0, most: int | None = None
) -> Expr:
    """From `least` to `most` characters that match `text`.

    `"json"` writes them as the inside of a JSON string, in any spelling, followed by the closing
    quote. `"sparing"` escapes printable ASCII only where it must, and `"simple"` has no escapes.
    `opening` puts the opening quote before them.
    """
    return ("lexeme", text, encoding, opening, least, _limit(most))


def rule(index: int) -> Expr:
    return ("rule", index)


class Marks(NamedTuple):
    """The punctuation of a list, as expressions over characters."""

    empty: Expr
    first: Expr
    separator: Expr
    close: Expr


Member = tuple[Expr, Expr, bool]
"""A lexeme for the key, what follows it, and whether it is required."""


def members(
    marks: Marks,
    ordered: Sequence[Member],
    unordered: Sequence[Member],
    open_ended: Sequence[Member],
    least: int,
    most: int | None,
) -> Expr:
    """A list in which no key repeats.

    The `ordered` members come first and in their order, then the others in any order. Each of the
    `open_ended` stands for many keys, none of which belongs to another member.
    """
    named = len(ordered) + len(unordered)
    return ("members", marks, (*ordered, *unordered, *open_ended), len(ordered), named, least, _limit(most))


def _limit(most: int | None) -> int | None:
    """No text can reach a count that the core cannot hold, so such a count limits nothing."""
    return None if most is None or most > MAX_COUNT else most
