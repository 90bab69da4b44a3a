"""Locates the subschema that makes a schema unsatisfiable. It runs only on that error path, so it may be slow."""

import math
from collections.abc import Iterable
from typing import Any, NamedTuple

from maskwright.guided.compiler.expressions import ANY_CHAR, Expr, all_of, repeat
from maskwright.guided.compiler.limits import LANGUAGE_WORK, SCHEMA_WORK, Meter
from maskwright.guided.compiler.schema.algebra import Algebra, term_key
from maskwright.guided.compiler.schema.cases import Arrays, Case, Numbers, Objects, Strings, Term
from maskwright.guided.compiler.schema.nodes import Node
from maskwright.guided.compiler.schema.subschemas import root_node
from maskwright.guided.compiler.schema.syntax import number_text, string_text
from maskwright.guided.core import Language
from maskwright.guided.errors import ConstraintError, Unsatisfiable


class _Fault(NamedTuple):
    reason: str
    node: Node | None = None  # None for a subschema with no location, such as `false`


def explain_contradiction(schema: Any) -> Unsatisfiable:
    """Returns an `Unsatisfiable` error that points at the innermost unsatisfiable subschema that is found."""
    meter = Meter(SCHEMA_WORK // 4)
    try:
        fault = _Search(meter).term((root_node(schema, meter),))
    except (ConstraintError, RecursionError):
        fault = None
    if fault is None:
        return Unsatisfiable()
    return Unsatisfiable(f"{Unsatisfiable()}: {fault.reason}", fault.node.pointer() if fault.node else "")


class _Search:
    def __init__(self, meter: Meter) -> None:
        self._meter = meter
        self._algebra = Algebra(self._meter)
        self._open: set[Node | frozenset[Node]] = set()
        self._sound: set[Node | frozenset[Node]] = set()

    def term(self, term: Term) -> _Fault | None:
        key, node = term_key(term), next((node for node in term if node.scope), None)
        if key in self._sound:
            return None
        if key in self._open:
            return _Fault("each value has to contain another, without end", node)
        self._open.add(key)
        faults = [self._case(case) for case in self._algebra.solve(term).cases]
        self._open.remove(key)
        if None in faults:
            self._sound.add(key)
            return None
        if len(faults) == 1 and faults[0]:
            return _Fault(faults[0].reason, faults[0].node or node)
        return _Fault("no value meets all the keywords of this subschema", node)

    def _case(self, case: Case) -> _Fault | None:
        if isinstance(case, Objects) and case.least > self._size(case.keys):
            return _Fault("no object has enough different keys")
        if isinstance(case, Arrays) and case.unique and case.least > len(case.prefix) + self._size(case.rest):
            return _Fault("no array has enough different items")
        if isinstance(case, Objects):
            return self._needed((f"the required key {name!r}", case.named[name]) for name in case.required)
        if isinstance(case, Arrays):
            return self._needed(("a required item", item) for item in case.needed())
        if isinstance(case, Numbers) and self._is_empty(number_text(case)):
            return _Fault("no number meets all the keywords of this subschema")
        if isinstance(case, Strings) and case.patterns:
            text = all_of(string_text(case), repeat(ANY_CHAR, case.least, case.most))
            return _Fault("no string meets all the keywords of this subschema") if self._is_empty(text) else None
        return None

    def _size(self, term: Term) -> float:
        """Returns an upper bound on the number of values that satisfy `term`."""
        listed = [getattr(case, "values", None) for case in self._algebra.solve(term).cases]
        return sum(math.inf if values is None else len(values) for values in listed)

    def _needed(self, terms: Iterable[tuple[str, Term]]) -> _Fault | None:
        for what, term in terms:
            if fault := self.term(term):
                return fault if fault.node else _Fault(f"{what} can have no value")
        return None

    def _is_empty(self, text: Expr) -> bool:
        self._meter.spend(500)
        return Language(text, LANGUAGE_WORK).is_empty()
