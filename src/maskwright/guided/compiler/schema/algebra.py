"""Normalises any boolean combination of subschemas to a union of cases.

`_keep` computes the subset of a case that satisfies a formula, and `_drop` the subset that fails it. Neither is
computed as the complement of the other. So each may under-approximate where the exact set costs too much, at any depth
of negation, and an invalid value is never accepted.
"""

from collections import Counter
from collections.abc import Callable, Container, Iterable
from itertools import combinations
from typing import NamedTuple

from maskwright.guided.compiler.limits import Meter
from maskwright.guided.compiler.schema.cases import (
    EVERY,
    Arrays,
    Case,
    Mention,
    Objects,
    Others,
    Strings,
    Term,
    joined,
    meet,
    meeting_work,
)
from maskwright.guided.compiler.schema.complement import LOST, outside
from maskwright.guided.compiler.schema.nodes import (
    TRUE,
    AllOf,
    AnyOf,
    Evaluated,
    Foreign,
    If,
    Node,
    Not,
    OneOf,
    Own,
    Part,
    Unevaluated,
)
from maskwright.guided.compiler.schema.reader import parts_of

MAX_CASES = 64
"""Caps a product of unions, and so the alternatives that the parser tracks at once for one value."""

_MAX_CASES_FOR_A_BRANCH = 12
_MAX_LOOK_INSIDE = 4  # nesting levels that an emptiness check descends
_MAX_TRACKED_BRANCHES = 4
_ORDER = {Own: 0, AnyOf: 1, Foreign: 2, If: 3, OneOf: 4, Unevaluated: 5, Not: 6}  # parts that name keys go first

Place = tuple[int, ...]


class Found(NamedTuple):
    case: Case
    evaluated: Evaluated | None = None  # tracked only under an `unevaluated*` keyword


class Solution(NamedTuple):
    cases: list[Case]
    lost_at: Node | None = None  # a subschema at which valid values were dropped
    is_exact: bool = True  # no validator accepts a value outside `cases`


def term_key(term: Term) -> Node | frozenset[Node]:
    return term[0] if len(term) == 1 else frozenset(term)


class Algebra:
    def __init__(self, meter: Meter) -> None:
        self._meter = meter
        self._solved: dict[Node | frozenset[Node], Solution] = {}
        self._unions: dict[tuple[Node, ...], Node] = {}
        self._solving: set[Node | frozenset[Node]] = set()
        self._active: list[Node] = []  # the stack of subschemas being applied to the current value
        self._losses = 0
        self._lost_at: Node | None = None

    def solve(self, term: Term) -> Solution:
        key = term_key(term)
        if key not in self._solved:
            parts = parts_of(term[0]) if len(term) == 1 else ()
            if len(parts) == 1 and isinstance(parts[0], Own):
                self._meter.spend(4)
                return Solution(list(parts[0].cases.values()))
            outer = self._active, self._losses, self._lost_at
            self._active, self._lost_at = [], None
            self._solving.add(key)
            steps = self._flatten(term, ())
            kinds = next((part.cases for _, _, part in steps if isinstance(part, Own)), EVERY)
            cases = [found.case for kind in kinds for found in self._apply(Found(EVERY[kind]), steps)]
            self._solved[key] = Solution(cases, self._lost_at, self._losses == outer[1])
            self._solving.remove(key)
            self._active, self._losses, self._lost_at = outer
        return self._solved[key]

    def is_void(self, term: Term) -> bool:
        """Whether `term` is provably unsatisfiable. False may also mean unknown."""
        if any(node.is_false or (len(term) > 1 and node.opposite in term) for node in term):
            return True
        key = term_key(term)
        if not term or key in self._solving or (key not in self._solved and len(self._solving) > _MAX_LOOK_INSIDE):
            return False
        cases, _, is_exact = self.solve(term)
        self._solving.add(key)
        void = is_exact and all(map(self._is_void_case, cases))
        self._solving.remove(key)
        return void

    def _is_void_case(self, case: Case, changed: Container[str] | None = None) -> bool:
        """Like `is_void`, for one case. If `changed` is given, only those keys of an object are checked."""
        self._meter.spend(1)
        if isinstance(case, Objects):
            return any(self.is_void(case.named[name]) for name in case.required if changed is None or name in changed)
        needed = case.needed() if isinstance(case, Arrays) else []
        self._meter.spend(len(needed))
        return any(map(self.is_void, needed))

    def _lose(self) -> None:
        self._losses += 1
        self._lost_at = self._lost_at or (self._active[-1] if self._active else TRUE)

    def _flatten(self, nodes: Iterable[Node], place: Place) -> list[tuple[Place, Node, Part]]:
        """Flattens nested `allOf` into a list of conjuncts, each with its position in the schema's source."""
        steps: list[tuple[Place, Node, Part]] = []
        seen: set[Node] = set()

        def add(node: Node, place: Place, above: tuple[Node, ...]) -> None:
            if node in above or node in self._active:
                node.fail("this schema refers to itself without entering a value")
            if node not in seen:
                seen.add(node)
                for index, part in enumerate(parts_of(node)):
                    self._meter.spend(3 + (len(self._active) + len(above)) // 8)
                    if not isinstance(part, AllOf):
                        steps.append(((*place, index), node, part))
                        continue
                    for inner, child in enumerate(part.nodes):
                        add(child, (*place, index, inner), (*above, node))

        for index, node in enumerate(nodes):
            add(node, (*place, index), ())
        return sorted(steps, key=lambda step: _ORDER[type(step[2])]) if len(steps) > 1 else steps

    def _apply(self, found: Found, steps: list[tuple[Place, Node, Part]]) -> list[Found]:
        results = [found]
        for place, node, part in steps:
            self._active.append(node)
            results = self._each(results, lambda each: self._keep_part(each, part, place), MAX_CASES)  # noqa: B023
            self._active.pop()
        return results

    def _each(self, founds: list[Found], refine: Callable[[Found], list[Found]], limit: int) -> list[Found]:
        """Applies `refine` to each case. Only a product is truncated to `limit`; each input keeps its first result."""
        if len(founds) == 1:
            return refine(founds[0])
        groups = [refine(found) for found in founds]
        limit = max(limit, len(groups), *map(len, groups))
        if sum(map(len, groups)) > limit:
            self._lose()
            ranked = sorted(((rank, index) for index, group in enumerate(groups) for rank in range(len(group))))
            return [groups[index][rank] for rank, index in ranked[:limit]]
        return self._union(groups)

    def _union(self, groups: Iterable[list[Found]]) -> list[Found]:
        results = [found for group in groups for found in group]
        if not 1 < len(results) <= MAX_CASES:
            return results
        self._meter.spend(len(results) ** 2 // 32)
        return [found for index, found in enumerate(results) if found not in results[:index]]

    def _keep(self, found: Found, node: Node, place: Place) -> list[Found]:
        return self._apply(found, self._flatten((node,), place))

    def _keep_all(self, founds: list[Found], node: Node, place: Place) -> list[Found]:
        return self._each(founds, lambda found: self._keep(found, node, place), MAX_CASES)

    def _drop_all(self, founds: list[Found], nodes: Iterable[Node], limit: int = MAX_CASES) -> list[Found]:
        for node in nodes:
            if not founds:
                break
            founds = self._each(founds, lambda found: self._drop(found, node), limit)  # noqa: B023
        return founds

    def _keep_part(self, found: Found, part: Part, place: Place) -> list[Found]:
        match part:
            case Own():
                return self._keep_own(found, part, place)
            case AnyOf(nodes):
                branches = [self._keep(found, node, (*place, index)) for index, node in enumerate(nodes)]
                if found.evaluated is not None:
                    branches += self._keep_together(branches, nodes, place)
                return self._union(branches)
            case OneOf(nodes):
                return self._keep_one(found, nodes, place)
            case If(condition, then, otherwise):
                no = self._keep_all(self._drop(found, condition), otherwise, (*place, 2))
                return self._union([no, self._keep_all(self._keep(found, condition, (*place, 0)), then, (*place, 1))])
            case Not(node):
                return self._drop(found, node)
            case Foreign(node):
                self._losses += 1  # the draft accepts the values dropped here, so the result is not exact
                kept = self._keep(found, node, place)
                has_annotations = node.scope is not None and node.scope.document.draft >= 2019
                return [Found(each.case, found.evaluated) for each in kept] if has_annotations else kept
            case Unevaluated(node):
                inner = self._keep(Found(found.case, Evaluated()), node, place)
                return [result for each in inner for result in self._keep_unevaluated(each, part, found.evaluated)]
        raise AssertionError(part)

    def _keep_own(self, found: Found, own: Own, place: Place) -> list[Found]:
        said = own.cases.get(type(found.case))
        if said is None:
            return []
        if isinstance(said, Objects):
            said = said._replace(mentions=tuple(Mention(place, *mention[1:]) for mention in said.mentions))
        case = self._meet(found.case, said)
        evaluated = found.evaluated
        if evaluated is not None and own.evaluates:
            evaluated = _merge(evaluated, own.evaluates())
        return [] if case is None else [Found(case, evaluated)]

    def _meet(self, a: Case, b: Case) -> Case | None:
        if a is EVERY[type(a)]:
            self._meter.spend(4)
            return b
        self._meter.spend(3 + meeting_work(a, b))
        if isinstance(a, Strings) and isinstance(b, Strings) and (a.values or b.values):
            self._losses += not all(pattern.is_exact for pattern in a.patterns + b.patterns)
        return meet(a, b)

    def _keep_together(self, branches: list[list[Found]], nodes: tuple[Node, ...], place: Place) -> list[list[Found]]:
        """Intersects `anyOf` branches: a value that matches several has the evaluated keys and items of them all."""
        live = [index for index, branch in enumerate(branches) if branch]
        if len(live) > _MAX_TRACKED_BRANCHES:
            self._lose()
            return []
        together: list[list[Found]] = []
        singles: list[list[Found]] = []
        for index in live:
            together += [self._keep_all(group, nodes[index], (*place, index)) for group in singles + together]
            singles.append(branches[index])
        return together

    def _keep_one(self, found: Found, nodes: tuple[Node, ...], place: Place) -> list[Found]:
        before = self._losses
        branches = [self._keep(found, node, (*place, index)) for index, node in enumerate(nodes)]
        tags = self._tags(branches) if before == self._losses else [None] * len(nodes)
        untagged = [index for index, tag in enumerate(tags) if tag is None]
        by_value: dict[object, list[int]] = {}
        for index, tag in enumerate(tags):
            for value in tag or ():
                by_value.setdefault(value, []).append(index)

        results = []
        for index, (branch, tag) in enumerate(zip(branches, tags, strict=True)):
            rivals = range(len(nodes)) if tag is None else {*untagged, *(i for value in tag for i in by_value[value])}
            self._meter.spend(len(rivals) // 4)
            others = [nodes[i] for i in sorted(rivals) if i != index and tags[i] != frozenset()] if branch else []
            results.append(self._drop_all(branch, others, _MAX_CASES_FOR_A_BRANCH))
        return self._union(results)

    def _tags(self, branches: list[list[Found]]) -> list[frozenset[object] | None]:
        """Returns each branch's possible values, or those of a discriminator key; None if they are not listed.

        Branches with disjoint tags cannot overlap, which avoids comparing every pair of `oneOf` branches.
        """

        def values(cases: Iterable[Case]) -> frozenset[object] | None:
            listed = [getattr(case, "values", None) for case in cases]
            return None if None in listed else frozenset(value for some in listed for value in some or ())

        def tag(case: Case, name: str) -> frozenset[object] | None:
            if not isinstance(case, Objects) or name not in case.required or len(self._solving) > _MAX_LOOK_INSIDE:
                return None
            term = case.named[name]
            if not term or term_key(term) in self._solving:
                return None
            cases, _, is_exact = self.solve(term)
            return values(cases) if is_exact else None

        objects = [found.case for branch in branches for found in branch if isinstance(found.case, Objects)]
        if len(objects) < 3:
            return [values(found.case for found in branch) for branch in branches]
        common = Counter(name for case in objects for name in case.required).most_common(4)
        key = max((name for name, _ in common), key=lambda name: len({tag(case, name) for case in objects}), default="")
        tags = [[tag(found.case, key) for found in branch] for branch in branches]
        return [None if None in some else frozenset().union(*filter(None, some)) for some in tags]

    def _keep_unevaluated(self, found: Found, part: Unevaluated, outer: Evaluated | None) -> list[Found]:
        case, evaluated = found
        assert evaluated is not None
        rest: Case = EVERY[type(case)]
        if isinstance(case, Objects) and part.properties:
            others = Others(tuple(pattern.opposite for pattern in evaluated.patterns), (part.properties,))
            mention = Mention((), None, (), (), True)
            rest = Objects(
                dict.fromkeys(sorted(evaluated.names), ()),
                (),
                () if evaluated.all_keys else (others,),
                mentions=(mention,),
            )
        elif isinstance(case, Arrays) and part.items and not evaluated.all_items:
            options = (part.items, *evaluated.contains)
            node = self._unions.setdefault(options, part.node.like(AnyOf(options)))
            rest = Arrays(((),) * evaluated.prefix, (node if evaluated.contains else part.items,))
        both = self._meet(case, rest)
        own = Evaluated(all_keys=part.properties is not None, all_items=part.items is not None)
        return [] if both is None else [Found(both, outer and _merge(outer, _merge(evaluated, own)))]

    def _drop(self, found: Found, node: Node) -> list[Found]:
        plain = Found(found.case)
        steps = self._flatten((node,), ())
        is_negation = len(steps) == 1 and isinstance(steps[0][2], Not)  # `_is_apart` would double the work
        if not is_negation and self._is_apart(plain, steps):
            return [found]
        ways = []
        for _, owner, part in steps:
            self._active.append(owner)
            ways.append(self._drop_part(plain, part))
            self._active.pop()
        # A failed subschema contributes no annotations and no declared keys.
        return [Found(_with_mentions(each.case, found.case), found.evaluated) for each in self._union(ways)]

    def _is_apart(self, found: Found, steps: list[tuple[Place, Node, Part]]) -> bool:
        """Whether `found` is provably disjoint from the conjunction of `steps`."""
        before = self._losses, self._lost_at
        apart = all(self._is_void_case(each.case) for each in self._apply(found, steps)) and before[0] == self._losses
        self._losses, self._lost_at = before
        return apart

    def _drop_part(self, found: Found, part: Part) -> list[Found]:
        match part:
            case Own():
                return self._drop_own(found, part)
            case AnyOf(nodes):
                return self._drop_all([found], nodes)
            case OneOf(nodes):
                branches = [self._keep(found, node, ()) for node in nodes]
                live = [index for index, branch in enumerate(branches) if branch]
                self._meter.spend(len(live) ** 2)
                twice = [self._keep_all(branches[i], nodes[j], ()) for i, j in combinations(live, 2)]
                twice = [[each for each in group if not self._is_void_case(each.case)] for group in twice]
                return self._union([self._drop_all([found], nodes), *twice])
            case If(condition, then, otherwise):
                no = self._drop_all(self._drop(found, condition), [otherwise])
                return self._union([self._drop_all(self._keep(found, condition, ()), [then]), no])
            case Not(node):
                return self._keep(found, node, ())
            case Foreign():
                return []
            case Unevaluated(node):
                if isinstance(found.case, Objects | Arrays):
                    self._lose()
                return self._drop(found, node)
        raise AssertionError(part)

    def _drop_own(self, found: Found, own: Own) -> list[Found]:
        said = own.cases.get(type(found.case))
        if said is None:
            return [found]
        results = []
        for way in outside(said, found.case):
            if way is LOST:
                self._lose()
                continue
            case = self._meet(found.case, way)
            if case is not None and not self._is_void_case(case, way.named if isinstance(way, Objects) else None):
                results.append(Found(case))
        return results


def _with_mentions(case: Case, like: Case) -> Case:
    return case._replace(mentions=like.mentions) if isinstance(case, Objects) and isinstance(like, Objects) else case


def _merge(a: Evaluated, b: Evaluated) -> Evaluated:
    return Evaluated(
        a.names | b.names,
        joined(a.patterns, b.patterns),
        a.all_keys or b.all_keys,
        max(a.prefix, b.prefix),
        joined(a.contains, b.contains),
        a.all_items or b.all_items,
    )
