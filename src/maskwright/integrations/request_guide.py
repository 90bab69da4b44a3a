"""One request's matcher, on a host's terms: stop tokens end it, tokens come in groups, and no call raises."""

import logging
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

from maskwright.guided.backends.native import NativeGuide
from maskwright.guided.masks import Mask, fill_bitmask, mask_of
from maskwright.guided.reserve import answer_reserve

logger = logging.getLogger(__name__)


def wants_stop(extra_arguments: Any) -> bool:
    """Whether a request asks that a closed reply end with a stop token, for SDKs that raise on the reason `length`."""
    return isinstance(extra_arguments, dict) and extra_arguments.get("on_length") == "close_as_stop"


class RequestGuide:
    """An exception in a host's step ends its server. So a fault is latched instead, and fails only this request: from
    then on the mask allows only the stop tokens, and `accept` rejects those too.
    """

    def __init__(
        self, guide: NativeGuide, stop_ids: Iterable[int], max_tokens: int | None = None, wants_stop: bool = False
    ) -> None:
        self.stop_ids = frozenset(stop_ids)
        self.num_accepted = 0
        self.has_failed = False
        self._stopped_after: int | None = None
        self._matcher = guide.matcher(self.stop_ids)
        self._needed: int | None = None  # the tokens of a shortest valid text, if `max_tokens` has room for one
        self._spare = 0  # tokens set aside for the stop token
        with self.latching():
            if max_tokens is not None and self._matcher.can_finish_in(max_tokens):
                self._spare = int(wants_stop and self._matcher.can_finish_in(max_tokens - 1))
                self._needed = len(self._matcher.finishing_tokens()) + self._spare

    @property
    def is_terminated(self) -> bool:
        return self._stopped_after is not None and not self.has_failed

    def thinking_limit(self, max_tokens: int, end_tokens: int) -> int:
        """How many tokens may come before a reasoning block's end, so that the answer still fits."""
        return max(0, max_tokens - answer_reserve(max_tokens, self._needed or 0) - end_tokens)

    def accept(self, tokens: Sequence[int]) -> bool:
        """Consumes all of `tokens`, or none."""
        taken = self._advance(tokens)
        if taken < len(tokens):
            self.rollback(taken)
        return taken == len(tokens) and not self.has_failed

    def count_allowed(self, tokens: Sequence[int]) -> int:
        """The length of the longest prefix of `tokens` that `accept` would take."""
        self.rollback(taken := self._advance(tokens))
        return taken

    def rollback(self, count: int) -> None:
        with self.latching():
            length = self.num_accepted - count
            self._matcher.rollback(max(0, (self._stopped_after or self.num_accepted) - length))
            self.num_accepted = length
            if length < (self._stopped_after or 0):
                self._stopped_after = None

    @contextmanager
    def latching(self) -> Iterator[None]:
        try:
            yield
        except Exception:
            if not self.has_failed:
                logger.exception("Maskwright's guide failed, which fails this request")
            self.has_failed = True

    def _advance(self, tokens: Sequence[int]) -> int:
        """Whatever follows the stop token, as under `ignore_eos`, is counted and not checked."""
        before = self.num_accepted
        with self.latching():
            for token in tokens:
                if self.has_failed or not (self.is_terminated or self._matcher.advance(token)):
                    break
                self.num_accepted += 1
                if token in self.stop_ids and not self.is_terminated:
                    self._stopped_after = self.num_accepted
        return self.num_accepted - before


class Row(NamedTuple):
    """A row of a bitmask that a guide is to fill. `budget` counts the token being chosen."""

    guide: RequestGuide
    number: int
    budget: int | None


def fill_rows(rows: Sequence[Row], bitmask: Mask) -> None:
    """Releases the GIL once for the whole batch, since taking it back from a compile thread can cost 5 ms."""
    try:
        _fill([row for row in rows if not row.guide.has_failed], bitmask)
    except Exception:
        for row in rows:
            with row.guide.latching():
                _fill([row], bitmask)
    for guide, number, _ in rows:
        if guide.has_failed:
            bitmask[number] = mask_of(guide.stop_ids, 32 * bitmask.shape[1])


def _fill(rows: Sequence[Row], bitmask: Mask) -> None:
    budgets = [None if guide._needed is None or left is None else left - guide._spare for guide, _, left in rows]
    fill_bitmask([row.guide._matcher for row in rows], bitmask, [row.number for row in rows], budgets)
