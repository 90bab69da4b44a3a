"""What a look-ahead still demands of the rest of the text: a small regex, advanced by Brzozowski derivatives."""

from collections.abc import Iterator, Sequence
from itertools import compress, product
from typing import Any

from maskwright.guided.compiler.expressions import ANY_CHAR, ANY_TEXT, Expr, all_of, alt, cat, chars, negate, repeat
from maskwright.guided.compiler.limits import LANGUAGE_WORK, Meter
from maskwright.guided.core import Language
from maskwright.guided.errors import ConstraintError

Demand = bool | tuple[Any, ...]
"""`("and" | "or", demands)`, `("not", demand)`, `("end",)`, or `("next", a character class, the parts after it)`."""

_STEP_WORK = 100


def demand_of(*parts: Expr) -> Demand:
    """The rest of the text must match `parts` in sequence."""
    if not parts:
        return ("end",)
    first, *rest = parts
    if first == ANY_TEXT and not rest:
        return True
    if isinstance(first, str):
        return demand_of(*(chars([(ord(char), ord(char))]) for char in first), *rest)
    kind, *inner = first
    if kind == "chars":
        return ("next", first, tuple(rest))
    if kind == "cat":
        return demand_of(*inner, *rest)
    if kind == "alt":
        return _join("or", *(demand_of(option, *rest) for option in inner))
    if kind == "look":
        return both(demand_of(*inner), demand_of(*rest))
    if kind == "not" and not rest:
        return _not(demand_of(*inner))
    if kind == "repeat":
        part, least, most = inner
        again = most != 0 and demand_of(part, repeat(part, max(0, least - 1), most and most - 1), *rest)
        return _join("or", again, not least and demand_of(*rest))
    raise ConstraintError("this look-ahead is too intricate to end a terminal")


def both(one: Demand, other: Demand) -> Demand:
    return _join("and", one, other)


def allows_end(demand: Demand) -> bool:
    if isinstance(demand, bool):
        return demand
    if demand[0] in ("and", "or"):
        return (all if demand[0] == "and" else any)(map(allows_end, demand[1]))
    return not allows_end(demand[1]) if demand[0] == "not" else bool(demand[0] == "end")


def outcomes(demand: Demand, meter: Meter, earlier: tuple[Demand, ...] = ()) -> dict[Demand, Expr]:
    """Each demand that may be left after some text, with the texts that leave it."""
    if isinstance(demand, bool):
        return {True: ANY_TEXT} if demand else {}
    if demand in earlier:
        raise ConstraintError("a look-ahead that ends a terminal may repeat only single characters")
    steps = list(_steps(demand, meter))
    loop = repeat(alt(*(char for char, left in steps if left == demand)))
    found: dict[Demand, list[Expr]] = {demand: [loop]}
    for char, left in steps:
        for last, text in outcomes(left, meter, (*earlier, demand)).items() if left != demand else ():
            found.setdefault(last, []).append(cat(loop, char, text))
    return {left: alt(*texts) for left, texts in found.items()}


def minterms(classes: Sequence[Expr]) -> Iterator[tuple[frozenset[Expr], Expr]]:
    """For each subset of `classes`, the characters that are in just those."""
    for picks in product((True, False), repeat=len(classes)):
        inside = frozenset(compress(classes, picks))
        yield inside, all_of(ANY_CHAR, *(each if each in inside else negate(each) for each in classes))


def is_empty(text: Expr, meter: Meter) -> bool:
    meter.spend(_STEP_WORK)
    return Language(text, LANGUAGE_WORK).is_empty()


def _steps(demand: Demand, meter: Meter) -> Iterator[tuple[Expr, Demand]]:
    """Partitions the characters by what they leave of `demand`."""
    for inside, char in minterms(list(dict.fromkeys(_next_classes(demand)))):
        if not is_empty(char, meter):
            yield char, _after(demand, inside)


def _next_classes(demand: Demand) -> list[Expr]:
    if isinstance(demand, bool) or demand[0] == "end":
        return []
    if demand[0] == "next":
        return [demand[1]]
    return [each for inner in ([demand[1]] if demand[0] == "not" else demand[1]) for each in _next_classes(inner)]


def _after(demand: Demand, inside: frozenset[Expr]) -> Demand:
    if isinstance(demand, bool):
        return demand
    if demand[0] == "next":
        return demand[1] in inside and demand_of(*demand[2])
    if demand[0] == "not":
        return _not(_after(demand[1], inside))
    return demand[0] != "end" and _join(demand[0], *(_after(inner, inside) for inner in demand[1]))


def _not(demand: Demand) -> Demand:
    return not demand if isinstance(demand, bool) else ("not", demand)


def _join(kind: str, *demands: Demand) -> Demand:
    neutral, kept = kind == "and", set[Demand]()
    for demand in demands:
        if demand is (not neutral):
            return not neutral
        if not isinstance(demand, bool):
            kept |= demand[1] if demand[0] == kind else {demand}
    return (kind, frozenset(kept)) if len(kept) > 1 else next(iter(kept), neutral)
