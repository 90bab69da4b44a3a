"""Lets a grammar's terminals look past their edges, as `/\\bdrop\\b/` does.

The core matches each lexeme alone. So the grammar is intersected with an automaton whose state is the context between
two terminals: each rule is split by the context before it and the context after it.
"""

from collections.abc import Sequence
from itertools import product
from typing import Any, NamedTuple

from maskwright.guided.compiler import cfg
from maskwright.guided.compiler.expressions import ANY_CHAR, Expr, all_of, alt, cat, lexeme, repeat
from maskwright.guided.compiler.limits import Meter
from maskwright.guided.compiler.lookahead import Demand, allows_end, both, is_empty, minterms, outcomes
from maskwright.guided.errors import ConstraintError

_RULE_WORK = 20


class Reading(NamedTuple):
    """One way in which a terminal matches."""

    text: Expr
    demand: Demand = True
    """What must follow it."""
    preceded: tuple[tuple[Expr, bool], ...] = ()
    """Character classes, and whether the character before it must be in each."""


def peeking(readings: Sequence[Reading]) -> Expr:
    """An atom for a terminal that looks past an edge."""
    return ("peeking", *readings)


class _Context(NamedTuple):
    demand: Demand = True
    preceded: frozenset[Expr] = frozenset()
    """The classes that hold the last character."""


Exits = dict[_Context, Expr]
"""For each context that may follow an expression, the part of it that leads there."""


def without_peeking(bodies: dict[str, Expr], start: str, readings: Sequence[Reading], meter: Meter) -> dict[str, Expr]:
    """Returns equivalent bodies for `cfg.to_rules`. `readings` are those of all the `peeking` atoms."""
    return _Splitter(bodies, readings, meter).run(start)


class _Splitter:
    def __init__(self, bodies: dict[str, Expr], readings: Sequence[Reading], meter: Meter) -> None:
        self._bodies, self._meter = dict(bodies), meter
        self._classes = list(dict.fromkeys(each for reading in readings for each, _ in reading.preceded))
        self._rules: dict[str, Expr] = {}
        self._exits: dict[tuple[str, _Context], dict[_Context, str]] = {}
        self._atoms: dict[tuple[int, _Context], tuple[Expr, Exits]] = {}
        self._loops: dict[int, Expr] = {}
        self._count = 0

    def run(self, start: str) -> dict[str, Expr]:
        """Iterates to a fixed point, since a recursive rule's exits are found one by one."""
        self._exits[start, _Context()], known = {}, -1
        while known < (size := sum(1 + len(exits) for exits in self._exits.values())):
            known = size
            for (name, before), exits in reversed(list(self._exits.items())):
                for after, body in self._split(self._bodies[name], before).items():
                    self._rules[exits.setdefault(after, self._new_name())] = body
        ends = (name for after, name in self._exits[start, _Context()].items() if allows_end(after.demand))
        return {**self._rules, start: alt(*map(cfg.reference, ends))}

    def _split(self, body: Any, before: _Context) -> Exits:
        self._meter.spend(_RULE_WORK)
        kind, *parts = ("cat",) if body == "" else body
        if kind == "reference":
            exits = self._exits.setdefault((parts[0], before), {})
            return {after: cfg.reference(name) for after, name in exits.items()}
        if kind == "alt":
            return _union([self._split(part, before) for part in parts])
        if kind == "repeat":
            return self._split(self._as_rules(body), before)
        if kind == "cat":
            found: Exits = {before: ""}
            for part in parts:
                found = _union([self._then(so_far, part, middle) for middle, so_far in found.items()])
            return found
        if (id(body), before) not in self._atoms:
            self._atoms[id(body), before] = body, self._atom(body, before)
        return self._atoms[id(body), before][1]

    def _then(self, so_far: Expr, part: Expr, middle: _Context) -> Exits:
        exits = self._split(part, middle)
        if len(exits) > 1 and so_far != "":  # a name keeps the shared start from being copied
            name = self._new_name()
            self._rules[name], so_far = so_far, cfg.reference(name)
        return {after: cat(so_far, rest) for after, rest in exits.items()}

    def _as_rules(self, loop: Any) -> Expr:
        if id(loop) not in self._loops:
            _, part, least, most = loop
            self._meter.spend(_RULE_WORK * (most or least))
            name = self._new_name()
            self._bodies[name] = alt("", cat(cfg.reference(name), part))
            more = [cfg.reference(name)] if most is None else [alt("", part)] * (most - least)
            self._loops[id(loop)] = cat(*[part] * least, *more)
        return self._loops[id(loop)]

    def _atom(self, atom: Any, before: _Context) -> Exits:
        if atom[0] == "rule":
            if before.demand is not True or self._classes:
                raise ConstraintError("Lark: a terminal cannot look into %json")
            return {before: atom}
        found = []
        for reading in atom[1:] if atom[0] == "peeking" else [Reading(atom[1])]:
            if all((each in before.preceded) == is_in for each, is_in in reading.preceded):
                for (left, path), (preceded, ending) in product(
                    outcomes(before.demand, self._meter).items(), self._endings(before)
                ):
                    text, demand = all_of(reading.text, path, ending), both(left, reading.demand)
                    if demand is not False and not is_empty(text, self._meter):
                        found.append({_Context(demand, preceded): lexeme(text)})
        return _union(found)

    def _endings(self, before: _Context) -> list[tuple[frozenset[Expr], Expr]]:
        """Partitions texts by the classes that hold the last character after them."""
        if not self._classes:
            return [(before.preceded, repeat(ANY_CHAR))]
        endings: list[tuple[frozenset[Expr], Expr]] = [(before.preceded, "")]
        for inside, last in minterms(self._classes):
            self._meter.spend(_RULE_WORK)
            endings.append((inside, cat(repeat(ANY_CHAR), last)))
        return endings

    def _new_name(self) -> str:
        self._count += 1
        return f"#{self._count}"


def _union(options: Sequence[Exits]) -> Exits:
    contexts = dict.fromkeys(after for exits in options for after in exits)
    return {after: alt(*(exits[after] for exits in options if after in exits)) for after in contexts}
