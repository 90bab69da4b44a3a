"""The parts of a constraint whose masks may be slow, and the probe that refuses those that are."""

import os
from collections.abc import Callable, Hashable, Iterable
from typing import NamedTuple

from maskwright.guided import core
from maskwright.guided.compiler.expressions import Expr
from maskwright.guided.compiler.limits import MASK_WORK, PROBE_WORK, TEXT_WORK, give_up_if_quick, share_of
from maskwright.guided.errors import ConstraintError, TooMuchWork, Unsatisfiable

_PROBED_TOKENS = 128
_CLOSING_TOKENS = 16
_MAX_REMEMBERED = 4096

OVERLAPS = "text can be split between its repeats in too many ways"
AMBIGUITY = "text can be split between its rules or repeats in too many ways"
LONG_LIST = "closing it takes too many distinct entries"


class Suspect(NamedTuple):
    rules: list[Expr]
    name: str
    cause: str
    locate: Callable[[], str] = str
    key: Hashable = None  # if it may recur in other constraints
    is_closing: bool = False  # whether it is the masks near the budget that may be slow


class Prober:
    def __init__(self, store: core.Store) -> None:
        self._store = store
        self._passed: set[Hashable] = set()

    def check(self, suspects: Iterable[Suspect]) -> None:
        """Raises `ConstraintError` for a slow one. Those that are left after `PROBE_WORK` pass untried."""
        if os.environ.get("MASKWRIGHT_ALLOW_SLOW_MASKS") == "1":
            return
        work_left = share_of(PROBE_WORK)
        for suspect in suspects:
            if suspect.key is not None and suspect.key in self._passed:
                continue
            if work_left < 0:
                give_up_if_quick()
                break
            work_left -= self._probe(suspect)
            if len(self._passed) > _MAX_REMEMBERED:
                self._passed.clear()
            self._passed.add(suspect.key)

    def _probe(self, suspect: Suspect) -> int:
        is_closing = suspect.is_closing
        tokens, text_work = (_CLOSING_TOKENS, TEXT_WORK // 3) if is_closing else (_PROBED_TOKENS, TEXT_WORK)
        try:
            return self._store.probe(suspect.rules, tokens, is_closing, share_of(PROBE_WORK), text_work, MASK_WORK)
        except Unsatisfiable:  # a branch that the whole constraint does without
            return 0
        except TooMuchWork:
            give_up_if_quick()
            reason = f"the masks of {suspect.name} need more work than the limit: {suspect.cause}"
            raise ConstraintError(reason, suspect.locate()) from None
