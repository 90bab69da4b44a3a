"""Runs the pooling models beside the engine, on one thread at which requests take turns."""

import asyncio
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractAsyncContextManager, nullcontext
from functools import partial
from typing import Any, TypeVar

import numpy as np
import torch

from maskwright.engine import GenerationError
from maskwright.engine.threads import default_threads
from maskwright.pooling.models import PoolingModel, Sample
from maskwright.pooling.request import PoolingOutput, PoolingRequest, PoolingTask

_TEXTS_PER_TURN = 32
"""To tokenize. A request with more is large."""
_CPU_BATCH_TOKENS = 512
_CUDA_BATCH_TOKENS = 8192

T = TypeVar("T")

OnDone = Callable[[Sequence[int]], None]
"""Takes the indices of the texts that a batch has finished."""


class PoolingWorker:
    """A request has one short turn in the thread's queue at a time.

    So a cancelled one ends with its present batch. Large requests have one such turn between them, so that however many
    are open, a search query waits for only one batch before each of its own turns.
    """

    def __init__(self, models: Mapping[PoolingTask, PoolingModel], threads: int | None = None) -> None:
        """It takes half of `threads`, and the engine's `ThreadGovernor` gives way. Two governors would oscillate."""
        self.models = models
        share = max(1, (threads or default_threads()) // 2)
        self._thread = ThreadPoolExecutor(1, "maskwright-pooling", _set_threads, (share,))
        self._large_turn = asyncio.Lock()

    async def run(self, model: PoolingModel, request: PoolingRequest, on_done: OnDone) -> PoolingOutput:
        """Every refusal comes before the first forward pass."""
        model.check(request)
        indices = range(len(request.texts))
        turn = partial(self._turn, self._large_turn if len(indices) > _TEXTS_PER_TURN else nullcontext())
        samples: list[Sample] = []
        for start in indices[::_TEXTS_PER_TURN]:
            samples += await turn(_samples, model, request, indices[start : start + _TEXTS_PER_TURN])
        lengths = [sample.num_tokens for sample in samples]
        rows: dict[int, Any] = {}
        for batch in _batches(lengths, _CUDA_BATCH_TOKENS if model.device.type == "cuda" else _CPU_BATCH_TOKENS):
            values = await turn(model.forward, request, [samples[index] for index in batch])
            if not np.isfinite(values).all():
                raise GenerationError("non_finite_logits", f"{model.name} gave NaN or infinite values")
            rows.update(zip(batch, values, strict=True))
            on_done(batch)
        return PoolingOutput(np.array([rows[index] for index in indices], np.float32), sum(lengths))

    async def _turn(self, place: AbstractAsyncContextManager[None], work: Callable[..., T], *arguments: Any) -> T:
        async with place:
            return await asyncio.wrap_future(self._thread.submit(work, *arguments))


def _set_threads(count: int) -> None:
    torch.get_num_threads()  # a thread's first use of torch takes over the count that any thread set last
    torch.set_num_threads(count)


def _samples(model: PoolingModel, request: PoolingRequest, indices: range) -> list[Sample]:
    return [model.sample(request, index) for index in indices]


def _batches(lengths: Sequence[int], max_tokens: int) -> Iterator[list[int]]:
    """Groups the indices by length. With its padding, a batch of several has at most `max_tokens`."""
    waiting = sorted(range(len(lengths)), key=lengths.__getitem__, reverse=True)
    while waiting:
        size = max(1, max_tokens // max(1, lengths[waiting[0]]))
        yield waiting[:size]
        del waiting[:size]
