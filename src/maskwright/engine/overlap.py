"""Async scheduling: launches each forward pass before the last one's tokens have reached the host.

The host then commits, masks and schedules while the device works. A sequence runs ahead on a placeholder for its
sampled token, which the device fills in. If its commit does more than append that token, as with jump-forward, the row
that ran ahead is discarded. So the tokens are those of `EngineCore.step`.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import torch

from maskwright.engine.core import EngineCore, Rows, Sampling, check_device
from maskwright.engine.models.paged import PLACEHOLDER, PagedRunner
from maskwright.engine.models.transfer import download
from maskwright.engine.scheduling.scheduler import Batch
from maskwright.engine.sequences.sequence import Sequence
from maskwright.engine.spec_decode.drafts import MAX_BATCH

_MAX_MISS_RATE = 0.15
"""A discarded row costs its sequence a step. Above about this share of them, that outweighs an idle device."""
_EMA_WEIGHT = 1 / 8


class _InFlight(NamedTuple):
    sampling: Sampling
    results: Callable[[], list[Any]]
    """Waits for them, but not for the work that was launched later."""


class OverlappingCore(EngineCore):
    """Takes plain steps while it drafts or computes logprobs, and while running ahead seldom pays."""

    _in_flight: _InFlight | None = None
    _miss_rate = 0.0
    _sampled: torch.Tensor | None = None

    def _prepare_runner(self) -> None:
        """Other tensor parallel ranks do not see the sampled tokens, and a recurrent state cannot discard one."""
        if isinstance(self.runner, PagedRunner) and not self.runner.state_bytes:
            self._sampled = self.runner.allow_placeholders(self.limits.max_batch_tokens)

    def step(self) -> None:
        earlier, self._in_flight = self._in_flight, None
        with _running_ahead(earlier.sampling.layout if earlier else []) as ahead:
            batch = self.scheduler.schedule()
            may_overlap = self._may_overlap(batch)
            launched = self._try_forward(batch) if earlier or may_overlap else None
        if earlier is None and launched is None:
            self._run(batch)
            return
        discarded: set[Sequence] = set()
        if earlier is not None:
            for sequence, sample in self._commit(earlier.sampling, earlier.results()):
                if sequence in ahead:
                    sequence.discard_ahead(ahead[sequence], sample.token)
                    discarded.add(sequence)
        if launched is not None:
            self._start_sampling(*launched, discarded, may_overlap)
        self.scheduler.retire()
        self._hand_over()

    def _may_overlap(self, batch: Batch) -> bool:
        if self._sampled is None or self._miss_rate > _MAX_MISS_RATE or (self.drafter and len(batch) <= MAX_BATCH):
            return False
        return not any(sequence.has_logprobs for sequence, _ in batch)

    def _try_forward(self, batch: Batch) -> tuple[torch.Tensor, list[Rows]] | None:
        """After a failure, it is left to a plain step to find the sequence at fault."""
        try:
            return self._forward(batch) if batch else None
        except Exception:
            check_device(self._device)
            return None

    def _start_sampling(
        self, logits: torch.Tensor, layout: list[Rows], discarded: set[Sequence], may_overlap: bool
    ) -> None:
        assert self._sampled is not None
        layout = [(rows[0], rows[1], rows[3], rows[3]) if rows[0] in discarded else rows for rows in layout]
        samplings = list(self._isolate_failures(lambda part: self._sample(logits, part), layout, "sampling"))
        for sampling in samplings:
            wanted = sampling._replace(layout=[rows for rows in sampling.layout if rows[0] not in discarded])
            if may_overlap and len(sampling.layout) == len(layout):
                self._sampled[: len(sampling.tokens)] = sampling.tokens
                self._in_flight = _InFlight(wanted, download(sampling.results))
            else:
                self._commit(wanted, sampling.results.tolist())

    def _note_misses(self, misses: int, sequences: int) -> None:
        self._miss_rate += _EMA_WEIGHT * (misses / max(1, sequences) - self._miss_rate)


@contextmanager
def _running_ahead(layout: list[Rows]) -> Iterator[dict[Sequence, int]]:
    """Appends a placeholder to each sequence that samples one token, and gives its index. One with a probe sits out."""
    ahead: dict[Sequence, int] = {}
    for sequence, first, first_sample, end in layout:
        if first < first_sample:
            sequence.sits_out = True
        elif first < end and not sequence.done:
            ahead[sequence] = len(sequence.state.tokens)
            sequence.state.tokens.append(PLACEHOLDER + first)
    try:
        yield ahead
    finally:
        for sequence, index in ahead.items():
            sequence.state.tokens.pop()
            sequence.prefix_hashes.truncate(index)
        for sequence, _, _, _ in layout:
            sequence.sits_out = False
