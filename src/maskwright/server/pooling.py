"""One request to an embedding or reranker model: its checks, its room in the queue, and its metrics."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from time import monotonic
from typing import TYPE_CHECKING

from fastapi import Response

from maskwright.metrics import Metrics
from maskwright.pooling.request import PoolingRequest, PoolingTask
from maskwright.runtime.limiter import Limiter
from maskwright.server.errors import ApiError
from maskwright.server.executors import BodyExecutors, run_in
from maskwright.server.protocols.pooling.body import PoolingBody
from maskwright.server.protocols.unsupported import refuse_unsupported_in_pooling
from maskwright.server.reading import read_body

if TYPE_CHECKING:
    from maskwright.pooling.worker import OnDone, PoolingWorker


@dataclass(frozen=True)
class PoolingHandler:
    worker: "PoolingWorker | None"
    limiter: Limiter
    """It counts texts, and is not the engine's: indexing must not cost generation a 429."""
    metrics: Metrics
    executors: BodyExecutors

    @property
    def tasks(self) -> Collection[PoolingTask]:
        return self.worker.models.keys() if self.worker else ()

    @property
    def max_model_lens(self) -> dict[str, int]:
        """By the models' names."""
        return {model.name: model.max_model_len for model in self.worker.models.values()} if self.worker else {}

    async def answer(self, kind: type[PoolingBody], raw: bytes) -> Response:
        arrival, task = monotonic(), kind.pooling_task
        if self.worker is None or (model := self.worker.models.get(task)) is None:
            raise ApiError(f"this server was started without {kind.flag}", code="unknown_route", status=404)
        body, request = await run_in(self.executors.of(raw), _read, raw, kind, model.name)
        with self._queued(range(len(request.texts))) as release:
            output = await self.worker.run(model, request, release)
        reply = await run_in(None, body.reply, model.name, output)
        self.metrics.pooling_tokens.labels(task).inc(output.num_tokens)
        self.metrics.pooling_time.labels(task).observe(monotonic() - arrival)
        return Response(reply, media_type="application/json")

    @contextmanager
    def _queued(self, indices: range) -> Iterator["OnDone"]:
        """Room comes free batch by batch, so that a search query need not wait for a large request's end."""
        reservation = self.limiter.reservation()

        def release(done: Sequence[int]) -> None:
            for index in done:
                reservation.release(index)
            self.metrics.pooling_texts.set(self.limiter.queued_seqs)

        reservation.take(dict.fromkeys(indices, 1))
        self.metrics.pooling_texts.set(self.limiter.queued_seqs)
        try:
            yield release
        finally:
            release(indices)


def _read(raw: bytes, kind: type[PoolingBody], model_name: str) -> tuple[PoolingBody, PoolingRequest]:
    body = read_body(raw, kind)
    if body.model and body.model != model_name:
        raise ApiError.no_such_model(body.model, [model_name])
    refuse_unsupported_in_pooling(body.model_extra or {})
    return body, body.request()
