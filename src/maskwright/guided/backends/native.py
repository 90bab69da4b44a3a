"""Maskwright's own backend: the compiler and the lazy FSM of the core."""

from collections.abc import Iterable
from contextlib import suppress
from copy import copy

from maskwright.guided import core
from maskwright.guided.calls.syntax import Pairs
from maskwright.guided.compiler import lower, lower_composite
from maskwright.guided.compiler.expressions import Expr
from maskwright.guided.compiler.limits import CORE_WORK, WARM_UP_WORK, give_up_if_quick, share_of
from maskwright.guided.compiler.schema import explain_contradiction
from maskwright.guided.compiler.suspects import Prober
from maskwright.guided.composites import AnyConstraint, Composite, each_part
from maskwright.guided.constraints import Constraint, JsonSchema
from maskwright.guided.errors import ConstraintError, TooMuchWork, Unsatisfiable
from maskwright.guided.vocabulary import Vocabulary

MAX_TABLE_BYTES = 256 << 20
_RULE_BYTES = 1024  # the approximate size of one rule's Python objects


class NativeGuide:
    """A compiled constraint. `notes` list where it allows only a subset of the valid texts."""

    def __init__(self, guide: core.Guide, rules: list[Expr], notes: list[str]) -> None:
        self._guide = guide
        self.rules = rules
        self.notes = notes

    def matcher(self, stop_ids: Iterable[int] | None = None) -> core.Matcher:
        """`stop_ids` take the place of the vocabulary's. One that is also text is masked unless nothing else fits."""
        return self._guide.matcher(None if stop_ids is None else list(stop_ids))

    @property
    def nbytes(self) -> int:
        """An estimate of the memory that dropping this guide would free. It grows as the guide is used."""
        return _RULE_BYTES * len(self.rules) + self._guide.nbytes


class NativeBackend:
    """All its guides share one set of tables, which is dropped and rebuilt when it passes `max_bytes`."""

    def __init__(self, vocabulary: Vocabulary, max_bytes: int = MAX_TABLE_BYTES) -> None:
        self._store = core.Store(vocabulary.tokens, list(vocabulary.stop_ids), max_bytes, CORE_WORK)
        self._prober = Prober(self._store)

    @property
    def nbytes(self) -> int:
        """The memory that the tables take now."""
        return self._store.nbytes

    def compile(self, constraint: AnyConstraint) -> NativeGuide:
        if isinstance(constraint, Composite):
            return self._compile_composite(constraint)
        return self._settle(constraint)[1]

    def load(self, rules: list[Expr], notes: list[str]) -> NativeGuide:
        try:
            guide = core.Guide(self._store, rules, share_of(CORE_WORK))
        except TooMuchWork:
            give_up_if_quick()
            raise
        guide.warm_up(WARM_UP_WORK)
        return NativeGuide(guide, rules, notes)

    def _compile_composite(self, composite: Composite) -> NativeGuide:
        """Also compiles each part alone, since an unsatisfiable part would go unnoticed in the whole."""
        rules = lower_composite(composite, composite.parts)  # first, since it bounds the work on all parts together
        given = list(composite.parts)
        parts, notes = given.copy(), list[str]()

        def settle(index: int) -> None:
            parts[index], guide = self._settle(given[index], composite.pairs_of(index))
            notes.extend(guide.notes)

        each_part(composite, settle)
        if parts != given:
            rules = lower_composite(composite, parts)
        return self.load(rules, notes)

    def _settle(self, constraint: Constraint, pairs: Pairs | None = None) -> tuple[Constraint, NativeGuide]:
        """Compiles, retrying an unsatisfiable schema with extra keys. Returns the constraint used and its guide."""
        try:
            return constraint, self._compile(constraint, pairs)
        except Unsatisfiable:
            if isinstance(constraint, JsonSchema) and not constraint.extra_keys:
                opened = copy(constraint)
                opened.extra_keys = True  # `minProperties` may need keys that are not declared
                with suppress(ConstraintError):
                    return opened, self._compile(opened, pairs)
            raise

    def _compile(self, constraint: Constraint, pairs: Pairs | None) -> NativeGuide:
        rules, narrowings, suspects = lower(constraint, pairs)
        try:
            guide = self.load(rules, [str(narrowing) for narrowing in narrowings])
        except Unsatisfiable:
            if narrowings:  # valid texts may exist outside the subset that we enforce
                raise ConstraintError(f"cannot be enforced: {narrowings[0].reason}", narrowings[0].path) from None
            if isinstance(constraint, JsonSchema):
                raise explain_contradiction(constraint.schema) from None
            raise
        self._prober.check(suspects)
        return guide
