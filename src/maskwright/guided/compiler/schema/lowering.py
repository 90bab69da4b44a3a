"""Lowers the cases of a schema to grammar rules. Each array or object case is one rule."""

import re
from collections.abc import Callable, Iterator
from functools import cached_property, partial

from maskwright.guided.compiler.expressions import NOTHING, Expr, alt, cat, lexeme, rule
from maskwright.guided.compiler.limits import SCHEMA_WORK, Meter
from maskwright.guided.compiler.schema import syntax
from maskwright.guided.compiler.schema.algebra import Algebra, term_key
from maskwright.guided.compiler.schema.arrays import array_rule
from maskwright.guided.compiler.schema.cases import Arrays, Case, Literals, Numbers, Objects, Strings, Term, meet
from maskwright.guided.compiler.schema.nodes import Node
from maskwright.guided.compiler.schema.objects import Layout, object_rule, preferred
from maskwright.guided.compiler.schema.subschemas import root_node
from maskwright.guided.compiler.suspects import LONG_LIST, OVERLAPS, Suspect
from maskwright.guided.constraints import JsonSchema
from maskwright.guided.errors import Narrowing

_MAX_NARROWINGS = 8
_MANY_STATES = re.compile(r"(?s)\d\d,?}|{\d\d|}.*}|.{32}")  # a large count, two counts, or a long pattern
_LONG_LIST = 100  # distinct entries; the closer's work is quadratic in them


def _placed(term: Term) -> Node:
    """A subschema of `term` that has a location."""
    return next((node for node in term if node.scope), Node([]))


class Lowering:
    def __init__(self, constraint: JsonSchema, first_rule: int = 0, meter: Meter | None = None) -> None:
        self.options = constraint
        pattern = constraint.whitespace_pattern
        self.syntax = syntax.SYNTAXES[constraint.whitespace] if pattern is None else syntax.with_gaps(pattern)
        self.meter = meter or Meter(SCHEMA_WORK)
        self._first_rule = first_rule
        self.algebra = Algebra(self.meter)
        self._values: dict[Node | frozenset[Node], Expr] = {}
        self._pending: list[tuple[Callable[[], Expr], Term]] = []
        self._term: Term = ()  # the term being lowered
        self._narrowed: dict[tuple[Node, str], None] = {}
        self._patterned: dict[Strings, Term] = {}
        self._long_lists: list[tuple[Expr, Term]] = []

    def run(self) -> list[Expr]:
        root = (root_node(self.options.schema, self.meter),)
        margin = "" if self._first_rule else self.syntax.margin  # an embedded schema has no outer whitespace
        self.defer(lambda: cat(margin, self.whole(root), margin))
        rules = []
        for write, self._term in self._pending:  # noqa: B020  # the list grows as rules call others
            rules.append(write())
        return rules

    def whole(self, term: Term) -> Expr:
        """The outermost value."""
        return self.value(term)

    @cached_property
    def layout(self) -> Layout:
        spelling, value = self.syntax, self.value
        return Layout(
            spelling.object, spelling.key, spelling.open_key, lambda _, term: ("cat", spelling.colon, value(term))
        )

    def defer(self, write: Callable[[], Expr]) -> Expr:
        """Queues a rule and returns a reference to it. The queue keeps nesting and recursion off the call stack."""
        self.meter.spend(4)
        self._pending.append((write, self._term))
        return rule(self._first_rule + len(self._pending) - 1)

    def narrow(self, reason: str, node: Node | None = None) -> None:
        self._narrowed[_placed((node,) if node else self._term), reason] = None

    def narrowings(self) -> list[Narrowing]:
        return [Narrowing(reason, node.pointer()) for node, reason in list(self._narrowed)[:_MAX_NARROWINGS]]

    def note_patterns(self, case: Strings, term: Term | None = None) -> None:
        sources = "".join(pattern.source for pattern in case.patterns)
        if case.values is None and sources and (case.least or case.most or _MANY_STATES.search(sources)):
            self._patterned.setdefault(case._replace(excluded=()), term or self._term)

    def suspects(self, rules: list[Expr]) -> Iterator[Suspect]:
        for case, term in self._patterned.items():
            sources = tuple(pattern.source for pattern in case.patterns)
            key = (sources, case.least, case.most) if all(sources) else None
            string = syntax.string_lexeme([case], opening=True, is_fixed=True)
            yield Suspect([string], "this pattern", OVERLAPS, _placed(term).pointer, key)
        for call, term in self._long_lists:
            yield Suspect([call, *rules[1:]], "this minimum count", LONG_LIST, _placed(term).pointer, is_closing=True)

    def cases(self, term: Term) -> list[Case]:
        cases, lost_at, _ = self.algebra.solve(term)
        for case in cases:
            if isinstance(case, Strings) and case.patterns:
                self.note_patterns(case, term)
        if lost_at:
            self.narrow("some of the ways to satisfy this combination of subschemas are left out", lost_at)
        return cases if self.options.extra_keys or len(cases) < 2 else preferred(self.algebra, cases)

    def value(self, term: Term) -> Expr:
        key = term_key(term)
        if key not in self._values:
            outer, self._term = self._term, term
            self._values[key] = self.union(self.cases(term))
            self._term = outer
        return self._values[key]

    def union(self, cases: list[Case]) -> Expr:
        options: list[Expr] = []
        texts: list[Expr] = []
        for case in cases:
            if isinstance(case, Objects):
                options.append(self._list(partial(object_rule, self, case, self.layout), case.least))
            elif isinstance(case, Arrays):
                options.append(self._list(partial(array_rule, self, case), case.least * case.unique))
            elif isinstance(case, Numbers):
                options.append(lexeme(self.number(case)))
            elif isinstance(case, Literals):
                texts += self.syntax.literals(case.values)
            elif case.values is not None:
                texts += map(self.syntax.constant, case.values)
            else:
                options.append(self.syntax.string(case))
        self.meter.spend(sum(map(len, texts)) // 4)
        return alt(*options, lexeme(alt(*texts))) if texts else alt(*options)

    def _list(self, write: Callable[[], Expr], distinct_entries: int) -> Expr:
        call = self.defer(write)
        if distinct_entries > _LONG_LIST:
            self._long_lists.append((call, self._term))
        return call

    def number(self, case: Numbers) -> Expr:
        if not syntax.can_follow(case):
            self.narrow("these multiples need too many digits, so only a few hundred of them are written")
            self.meter.spend(2000)
            few = meet(case, Numbers(values=tuple(syntax.near_zero(case))))
            return syntax.number_text(few) if isinstance(few, Numbers) else NOTHING
        self.meter.spend(syntax.number_work(case))
        return syntax.number_text(case)

    def strings(self, term: Term) -> list[Strings]:
        return [case for case in self.cases(term) if isinstance(case, Strings)]
