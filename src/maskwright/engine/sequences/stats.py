"""Reports one sequence's latencies and token counts to the metrics. The runtime counts its outcome."""

from time import monotonic

from maskwright.engine.request import Output
from maskwright.metrics import Metrics


class SequenceStats:
    def __init__(self, metrics: Metrics, prompt_tokens: int) -> None:
        self._metrics = metrics
        self._prompt_tokens = prompt_tokens
        self._reply_tokens = 0
        self._arrived = monotonic()
        self._started: float | None = None
        self._first: float | None = None
        self._last = 0.0

    def start(self, cached_tokens: int) -> None:
        """The sequence is scheduled for the first time."""
        self._started = monotonic()
        self._metrics.queue_time.observe(self._started - self._arrived)
        self._metrics.prefix_queries.inc(self._prompt_tokens)
        self._metrics.prefix_hits.inc(cached_tokens)

    def record(self, output: Output) -> None:
        metrics, now = self._metrics, monotonic()
        self._reply_tokens += len(output.token_ids)
        metrics.reply_tokens.inc(len(output.token_ids))
        metrics.forced_tokens.inc(sum(output.forced))
        if self._first is not None:
            metrics.between_tokens.observe(now - self._last)
        elif self._started is not None or output.finished:  # jump-forward before the prefill is no first token
            self._first = now
            metrics.first_token.observe(now - self._arrived)
            metrics.prompt_tokens.inc(self._prompt_tokens if output.index == 0 else 0)
        self._last = now
        if output.finish_reason is not None:
            started, first = self._started or now, self._first or now
            metrics.whole_time.observe(now - self._arrived)
            metrics.prefill_time.observe(first - started)
            metrics.decode_time.observe(now - first)
            metrics.inference_time.observe(now - started)
            metrics.prompt_length.observe(self._prompt_tokens)
            metrics.reply_length.observe(self._reply_tokens)
