"""The grammar form: the compiler's IR of plain strings and tuples, which `core/loader.hpp` reads.

A grammar is a list of rules, of which the first is the start rule. A rule is `members`, or an expression whose atoms
are lexemes and rule references. A lexeme holds an expression whose atoms are characters. A string is a literal at
either level.

Expressions are DAGs, so never hash or compare large ones: that would traverse them as trees.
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


def without(texts: Iterable[str]) -> Expr:
    """Any text that holds none of `texts`. `ANY_CHAR` limits it to characters that the vocabulary can encode."""
    return all_of(repeat(ANY_CHAR), negate(cat(ANY_TEXT, alt(*texts), ANY_TEXT)))


def text_through(end: str, triggers: Iterable[str]) -> Expr:
    """Any text that ends with `end`, and has no earlier occurrence of any of `triggers`."""
    return all_of(cat(ANY_TEXT, end), negate(cat(ANY_TEXT, alt(*triggers), ANY_CHAR, ANY_TEXT)))


def look(rest: Expr) -> Expr:
    """A zero-width look-ahead: the whole remainder of the lexeme must match `rest`."""
    return ("look", rest)


def multiple_of(modulus: int) -> Expr:
    """Texts whose digits, read as one number, are a multiple of `modulus`."""
    return ("multiple", modulus)


def spans(passages: Iterable[tuple[str, bytes]]) -> Expr:
    """Any non-empty substring of a passage that starts and ends where the flags of its `boundaries` allow."""
    return ("spans", *passages)


def recurring(text: Expr) -> Expr:
    """Marks `text` as an object shared by many grammars, so that the core loads it once and caches it by address."""
    return text if text is NOTHING or text is ANY_TEXT else ("recurring", text)


def lexeme(
    text: Expr, encoding: Encoding = "text", opening: bool = False, least: int = 0, most: int | None = None
) -> Expr:
    """A lexeme that matches `text` and has `least` to `most` characters.

    `"json"` encodes them as the body of a JSON string, with any escapes, followed by the closing quote. `"sparing"`
    escapes printable ASCII only where JSON requires it, and `"simple"` allows no escapes. `opening` adds the opening
    quote.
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
"""(key lexeme, expression after the key, whether the member is required)."""


def members(
    marks: Marks,
    ordered: Sequence[Member],
    unordered: Sequence[Member],
    open_ended: Sequence[Member],
    least: int,
    most: int | None,
    waits_for_required: bool = False,
) -> Expr:
    """A bracketed list in which no key repeats: a JSON object, or an array with `uniqueItems`.

    The `ordered` members come first and in order, then the others in any order. Each `open_ended` member matches many
    keys, which must be disjoint from those of every other member. With `waits_for_required`, no member comes before a
    required one that is listed before it.
    """
    named = len(ordered) + len(unordered)
    every = (*ordered, *unordered, *open_ended)
    return ("members", marks, every, len(ordered), named, least, _limit(most), waits_for_required)


def _limit(most: int | None) -> int | None:
    """Treats a maximum above `MAX_COUNT` as unbounded: the core cannot store it, and no text can reach it."""
    return None if most is None or most > MAX_COUNT else most
