"""The normal form: a set of JSON values is a union of cases, each of one JSON type.

A case fully describes its own nesting level. Items and property values stay unsolved terms, which are solved lazily, so
that recursive schemas terminate.
"""

import math
from collections.abc import Collection, Mapping, Sized
from fractions import Fraction
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

from maskwright.guided.compiler.numbers import Bound, Number, integer_ends, parsed
from maskwright.guided.compiler.schema.patterns import Pattern

if TYPE_CHECKING:
    from maskwright.guided.compiler.schema.nodes import Node

Term = tuple["Node", ...]
"""A conjunction of subschemas."""

T = TypeVar("T")


class Literals(NamedTuple):
    """Null and the booleans, as JSON text."""

    values: tuple[str, ...] = ("null", "true", "false")


class Numbers(NamedTuple):
    low: Bound = None
    high: Bound = None
    step: Number | None = None
    avoided: tuple[Number, ...] = ()  # negated `multipleOf` values
    whole: bool = False  # declared an integer, and so written without a point
    values: tuple[Number, ...] | None = None
    excluded: tuple[Number, ...] = ()


class Strings(NamedTuple):
    least: int = 0
    most: int | None = None
    patterns: tuple[Pattern, ...] = ()
    values: tuple[str, ...] | None = None
    excluded: tuple[str, ...] = ()


class Contains(NamedTuple):
    """From `least` to `most` of the items from index `start` on satisfy `node`."""

    node: "Node"
    least: int = 1
    most: int | None = None
    start: int = 0


class Arrays(NamedTuple):
    prefix: tuple[Term, ...] = ()
    rest: Term = ()
    least: int = 0
    most: int | None = None
    unique: bool = False
    contains: tuple[Contains, ...] = ()

    def item(self, index: int) -> Term:
        return self.prefix[index] if index < len(self.prefix) else self.rest

    def needed(self) -> list[Term]:
        """Returns terms that some item of every such array must satisfy."""
        counted = (each for each in self.contains if each.least and each.start >= len(self.prefix))
        leading = map(self.item, range(min(self.least, len(self.prefix) + 1)))
        return [*leading, *(joined(self.rest, (each.node,)) for each in counted)]


class Others(NamedTuple):
    """Each key outside `Objects.named` that matches all `patterns` has a value that satisfies `term`."""

    patterns: tuple[Pattern, ...]
    term: Term

    def select(self, names: list[str]) -> list[str]:
        for pattern in self.patterns:
            names = names and pattern.select(names)
        return names


class Mention(NamedTuple):
    """The keys that one subschema declares. This affects key order and `extra_keys`, but not validity."""

    place: tuple[int, ...]  # sorts in the schema's source order
    declared: tuple[str, ...] | None
    required: tuple[str, ...]
    patterns: tuple[Pattern, ...]
    speaks_of_others: bool


class Objects(NamedTuple):
    named: Mapping[str, Term] = {}  # each key's complete term; `others` do not apply to these keys
    required: tuple[str, ...] = ()  # a subset of `named`
    others: tuple[Others, ...] = ()
    keys: Term = ()
    least: int = 0
    most: int | None = None
    mentions: tuple[Mention, ...] = ()

    def terms(self, names: list[str]) -> dict[str, Term]:
        """Returns the term that `others` impose on each of `names`, which are not in `named`."""
        terms: dict[str, Term] = dict.fromkeys(names, ())
        for others in self.others:
            for name in others.select(names):
                terms[name] = joined(terms[name], others.term)
        return terms


Case = Literals | Numbers | Strings | Arrays | Objects

EVERY: dict[type, Case] = {kind: kind() for kind in (Literals, Numbers, Strings, Arrays, Objects)}
"""All the values of each type."""


def joined(a: tuple[T, ...], b: tuple[T, ...]) -> tuple[T, ...]:
    return tuple(dict.fromkeys(a + b)) if a and b else a or b


def meet(a: Case, b: Case) -> Case | None:
    """Intersects two cases of the same type. Returns None if a shallow check shows the result to be empty."""
    return _MEET[type(a)](a, b)


def listing_work(names: Collection[str]) -> int:
    """The cost of lowering an object with these keys, in `Meter` steps, without their values."""
    return len(names) + sum(map(len, names)) // 16


def meeting_work(a: Case, b: Case) -> int:
    """Estimates the cost of `meet(a, b)`, in `Meter` steps."""
    if isinstance(a, Objects) and isinstance(b, Objects):
        size = len(a.named) + len(b.named) + len(a.mentions) + len(a.others) + len(b.others)
        return size // 10 + _naming_work(a, b) + _naming_work(b, a)
    if isinstance(a, Arrays) and isinstance(b, Arrays):
        return (len(a.prefix) + len(b.prefix) + len(a.contains) + len(a.rest)) // 2
    if isinstance(a, Numbers) and isinstance(b, Numbers):
        return sum(len(case.values or ()) + len(case.excluded) + len(case.avoided) for case in (a, b))
    if isinstance(a, Strings) and isinstance(b, Strings):
        listed, patterns = len(a.values or ()) + len(b.values or ()), a.patterns + b.patterns
        return (listed + len(a.excluded) + len(b.excluded) + len(patterns)) // 8 + selecting_work(patterns, listed)
    return 0


def _naming_work(a: Objects, b: Objects) -> int:
    """The steps for testing the keys that only `b` names against the patterns of `a`."""
    patterns = [pattern for others in a.others for pattern in others.patterns]
    return selecting_work(patterns, len(b.named.keys() - a.named.keys())) if patterns else 0


def selecting_work(patterns: Sized, strings: int) -> int:
    return len(patterns) * (2 + strings // 8) if strings else 0


def lesser(a: int | None, b: int | None) -> int | None:
    return b if a is None else a if b is None else min(a, b)


def _common(a: tuple[T, ...] | None, b: tuple[T, ...] | None) -> tuple[T, ...] | None:
    if a is None or b is None:
        return b if a is None else a
    return tuple(filter(set(b).__contains__, a))


def _meet_literals(a: Literals, b: Literals) -> Literals | None:
    values = _common(a.values, b.values)
    return Literals(values) if values else None


def _meet_numbers(a: Numbers, b: Numbers) -> Numbers | None:
    low = max(a.low, b.low) if a.low and b.low else a.low or b.low
    high = min(a.high, b.high, key=lambda end: (end[0], not end[1])) if a.high and b.high else a.high or b.high
    step = a.step or b.step
    if a.step and b.step and a.step != b.step:
        numerators, denominators = (a.step.numerator, b.step.numerator), (a.step.denominator, b.step.denominator)
        step = Fraction(math.lcm(*numerators), math.gcd(*denominators))
    avoided, excluded = joined(a.avoided, b.avoided), joined(a.excluded, b.excluded)
    both = Numbers(low, high, step, avoided, a.whole or b.whole, _common(a.values, b.values), excluded)

    if both.values is not None:
        banned = set(excluded)
        as_parsed = both._replace(low=low and (parsed(low[0]), low[1]), high=high and (parsed(high[0]), high[1]))
        listed = (value for value in both.values if value not in banned)
        values = tuple(value for value in listed if _admits(both, value) and _admits(as_parsed, parsed(value)))
        return Numbers(whole=both.whole, values=values) if values else None
    if step and any(step % other == 0 for other in avoided):
        return None
    if low and high and (low[0] > high[0] or (low[0] == high[0] and (low[1] or high[1]))):
        return None
    if low and high and both.whole:
        first, last = integer_ends(low, high)
        if first is not None and last is not None and first > last:
            return None
    return both


def _admits(case: Numbers, value: Number) -> bool:
    return (
        (not case.low or case.low < (value, True))
        and (not case.high or value < case.high[0] or (value, False) == case.high)
        and (not case.step or value % case.step == 0)
        and all(value % other for other in case.avoided)
    )


def _meet_strings(a: Strings, b: Strings) -> Strings | None:
    least, most = max(a.least, b.least), lesser(a.most, b.most)
    patterns, excluded = joined(a.patterns, b.patterns), joined(a.excluded, b.excluded)
    if (most is not None and least > most) or not {pattern.opposite for pattern in patterns}.isdisjoint(patterns):
        return None
    common = _common(a.values, b.values)
    if common is None:
        return Strings(least, most, patterns, None, excluded)
    banned = set(excluded)
    values = [
        text for text in common if least <= len(text) <= (math.inf if most is None else most) and text not in banned
    ]
    for pattern in patterns:
        values = values and pattern.select(values)
    return Strings(values=tuple(values)) if values else None


def _meet_arrays(a: Arrays, b: Arrays) -> Arrays | None:
    least, most = max(a.least, b.least), lesser(a.most, b.most)
    if most is not None and least > most:
        return None
    prefix = tuple(joined(a.item(index), b.item(index)) for index in range(max(len(a.prefix), len(b.prefix))))
    return Arrays(prefix, joined(a.rest, b.rest), least, most, a.unique or b.unique, joined(a.contains, b.contains))


def _meet_objects(a: Objects, b: Objects) -> Objects | None:
    required = joined(a.required, b.required)
    least, most = max(a.least, b.least), lesser(a.most, b.most)
    if most is not None and max(least, len(required)) > most:
        return None
    named = {**a.named, **a.terms([name for name in b.named if name not in a.named])}
    for name, term in b.named.items():
        named[name] = joined(named[name], term)
    if b.others:
        for name, term in b.terms([name for name in a.named if name not in b.named]).items():
            named[name] = joined(named[name], term)
    if any(node.is_false for name in required for node in named[name]):
        return None
    others, keys = joined(a.others, b.others), joined(a.keys, b.keys)
    return Objects(named, required, others, keys, least, most, a.mentions + b.mentions)


_MEET: dict[type, Any] = {
    Literals: _meet_literals,
    Numbers: _meet_numbers,
    Strings: _meet_strings,
    Arrays: _meet_arrays,
    Objects: _meet_objects,
}
