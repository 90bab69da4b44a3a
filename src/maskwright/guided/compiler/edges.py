"""Separates a terminal's text from the assertions at its edges, which see the text of other terminals."""

from itertools import product
from typing import Any

from maskwright.guided.compiler import assertions
from maskwright.guided.compiler.contexts import Reading
from maskwright.guided.compiler.expressions import NOTHING, Expr, alt, cat, repeat
from maskwright.guided.compiler.limits import Meter
from maskwright.guided.compiler.lookahead import Demand, both, demand_of
from maskwright.guided.errors import ConstraintError

_VISIT_WORK = 6


def readings_of(pattern: Expr, looks_back: bool, meter: Meter) -> list[Reading]:
    """A terminal that minds only its own text has one reading, with no demand and no condition."""
    classes: list[Expr] = []
    if looks_back:
        _at_start(pattern, {}, classes, meter)
    readings = []
    for picks in product((False, True), repeat=len(classes)):
        preceded = dict(zip(classes, picks, strict=True))
        for text, demand in _at_end(_at_start(pattern, preceded, [], meter) if classes else pattern, meter):
            whole = assertions.whole(text, looks_back, meter)
            if assertions.ends_in_look(whole, meter):
                raise ConstraintError("a look-ahead that can see past a terminal's end must stand at that end")
            readings.append(Reading(whole, demand, tuple(preceded.items())))
    return readings


def _at_start(pattern: Any, preceded: dict[Expr, bool], found: list[Expr], meter: Meter) -> Expr:
    """Decides the leading look-behinds of one character by `preceded`, and adds their classes to `found`."""
    meter.spend(_VISIT_WORK)
    if isinstance(pattern, str) or pattern is NOTHING:
        return pattern
    kind, *parts = pattern
    if kind == "alt":
        return alt(*(_at_start(part, preceded, found, meter) for part in parts))
    if kind == "cat":
        return cat(_at_start(parts[0], preceded, found, meter), *parts[1:])
    if kind == "behind" and (char := assertions.char_behind(pattern)):
        char_class, present = char
        if char_class not in found:
            found.append(char_class)
        return "" if preceded.get(char_class, False) == present else NOTHING
    return pattern


def _at_end(pattern: Any, meter: Meter) -> list[tuple[Expr, Demand]]:
    """The pattern without its last look-aheads, in each way that it can end, and what they demand."""
    if (
        pattern is assertions.END
        or pattern is assertions.END_OF_LAST_LINE
        or not assertions.ends_in_look(pattern, meter)
    ):
        return [(pattern, True)]
    kind, *parts = pattern
    if kind == "look":
        return [("", demand_of(*parts))]
    if kind == "alt":
        return [ending for part in parts for ending in _at_end(part, meter)]
    if kind == "repeat":
        part, least, most = parts
        earlier = repeat(part, max(0, least - 1), most and most - 1)
        endings = [(cat(earlier, text) if most != 1 else text, demand) for text, demand in _at_end(part, meter)]
        return endings if least else [("", True), *endings]
    endings = []
    for last, demand in _at_end(parts[-1], meter):
        is_zero_width = last == "" or last[0] == "behind"
        for start, earlier_demand in _at_end(cat(*parts[:-1]), meter) if is_zero_width else [(cat(*parts[:-1]), True)]:
            endings.append((cat(start, last), both(demand, earlier_demand)))
    return endings
