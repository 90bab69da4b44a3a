"""Lowers an object case to a `members` rule."""

from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

from maskwright.guided.compiler.expressions import (
    ANY_TEXT,
    NOTHING,
    Expr,
    Marks,
    Member,
    all_of,
    alt,
    members,
    negate,
)
from maskwright.guided.compiler.limits import LANGUAGE_WORK
from maskwright.guided.compiler.schema.algebra import Algebra
from maskwright.guided.compiler.schema.cases import Case, Objects, Strings, Term, joined, listing_work, meet
from maskwright.guided.compiler.schema.nodes import FALSE
from maskwright.guided.compiler.schema.patterns import Pattern
from maskwright.guided.core import Language

if TYPE_CHECKING:
    from maskwright.guided.compiler.schema.lowering import Lowering

_MAX_KEY_REGIONS = 64


class Layout(NamedTuple):
    """How an object's members are written."""

    marks: Marks
    key: Callable[[str], Expr]
    open_key: Callable[[list[Strings], Expr], Expr]
    """A lexeme for the keys among these strings that match a condition."""
    after_key: Callable[[str | None, Term], Expr]
    """What follows a key, or with None an open key."""


def declared_keys(case: Objects) -> dict[str, None]:
    """Returns the declared keys in order of first mention, `properties` before `required`."""
    mentions = case.mentions if len(case.mentions) < 2 else sorted(case.mentions, key=lambda mention: mention.place)
    names = [name for mention in mentions for name in mention.declared or ()]
    return dict.fromkeys([*names, *(name for mention in mentions for name in mention.required)])


def is_closed(algebra: Algebra, case: Objects) -> bool:
    """Whether `extra_keys=False` limits `case` to its declared keys. Not if `minProperties` needs more."""
    if all(mention.declared is None for mention in case.mentions):
        return False
    if any(mention.speaks_of_others for mention in case.mentions):
        return False
    return not case.least or case.least <= sum(not algebra.is_void(case.named[name]) for name in declared_keys(case))


def preferred(algebra: Algebra, cases: list[Case]) -> list[Case]:
    """Drops closed objects that need an undeclared key to fail a `not` or `oneOf`, if other objects remain."""
    objects = [case for case in cases if isinstance(case, Objects)]
    plain = [
        case for case in objects if not is_closed(algebra, case) or declared_keys(case).keys() >= set(case.required)
    ]
    return [*plain, *(case for case in cases if not isinstance(case, Objects))] if plain else cases


def object_rule(lowering: "Lowering", case: Objects, layout: Layout) -> Expr:
    declared = declared_keys(case)
    closed = not lowering.options.extra_keys and is_closed(lowering.algebra, case)
    patterns = [pattern for mention in case.mentions for pattern in mention.patterns]
    required = set(case.required)
    lowering.meter.spend(listing_work(case.named))

    undeclared = [name for name in case.named if name not in declared] if len(case.named) > len(declared) else []
    if closed:
        wanted = required.union(*(pattern.select(undeclared) for pattern in patterns if undeclared))
        undeclared = [name for name in undeclared if name in wanted]
    keys = lowering.strings(case.keys) if case.keys else [Strings()]
    barred = _barred([*declared, *undeclared], keys) if case.keys else ()
    named = case.named

    def member(name: str) -> Member:
        after_key = NOTHING if name in barred else layout.after_key(name, named[name])
        return layout.key(name), after_key, name in required

    ordered, unordered = list(map(member, declared)), list(map(member, undeclared))
    order = lowering.options.key_order
    waits = order == "auto" and not required.issuperset(declared)  # if all are required, "auto" is "declared"
    if waits or order == "any":
        ordered, unordered = [], ordered + unordered

    open_ended = []
    if patterns or not closed:
        allowed = alt(*(pattern.text for pattern in patterns)) if closed else ANY_TEXT
        unnamed = negate(alt(*named)) if named else ANY_TEXT
        for region, term in _regions(lowering, case):
            lowering.note_patterns(Strings(patterns=region))
            key = layout.open_key(keys, all_of(*(pattern.text for pattern in region), allowed, unnamed))
            open_ended.append((key, layout.after_key(None, term), False))
    return members(layout.marks, ordered, unordered, open_ended, case.least, case.most, waits)


def _barred(names: list[str], keys: list[Strings]) -> set[str]:
    admitted = (meet(case, Strings(values=tuple(names))) for case in keys)
    return set(names).difference(*(case.values or () for case in admitted if isinstance(case, Strings)))


def _regions(lowering: "Lowering", case: Objects) -> list[tuple[tuple[Pattern, ...], Term]]:
    """Partitions the unnamed keys by the patterns that they match. Returns each region with its value term."""

    def settle(region: tuple[Pattern, ...]) -> Term:
        term: Term = ()
        for others in case.others:
            if all(pattern in region for pattern in others.patterns):
                term = joined(term, others.term)
        return term

    def is_possible(region: tuple[Pattern, ...]) -> bool:
        if FALSE in settle(region):
            return False
        if len(region) < 2:
            return True
        lowering.meter.spend(20 * len(region))
        return not Language(all_of(*(pattern.text for pattern in region)), LANGUAGE_WORK).is_empty()

    regions: list[tuple[Pattern, ...]] = [()] if is_possible(()) else []
    done: set[Pattern] = set()
    for pattern in (pattern for others in case.others for pattern in others.patterns):
        if pattern not in done:
            done |= {pattern, pattern.opposite}
            regions = [
                part
                for region in regions
                for side in (pattern, pattern.opposite)
                if is_possible(part := (*region, side))
            ]
        if len(regions) > _MAX_KEY_REGIONS:
            lowering.narrow("keys that match many of the patterns at once are left out")
            regions = sorted(regions, key=lambda region: len(settle(region)))[:_MAX_KEY_REGIONS]
    return [(region, settle(region)) for region in regions]
