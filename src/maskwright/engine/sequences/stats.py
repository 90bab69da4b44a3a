"""Reports sequences' latencies and token counts to the metrics. The runtime counts their outcomes."""

from time import monotonic

from maskwright.engine.request import Output
from maskwright.metrics import Metrics


class StepStats:
    """Adds up what every sequence has in every step, since a metric's update costs more than a token's commit."""

    def __init__(self, metrics: Metrics) -> None:
        self.metrics = metrics
        self.reply_tokens = self.forced_tokens = 0
        self.gaps_s: list[float] = []

    def report(self) -> None:
        if self.reply_tokens or self.forced_tokens:
            self.metrics.reply_tokens.inc(self.reply_tokens)
            self.metrics.forced_tokens.inc(self.forced_tokens)
            self.metrics.between_tokens.observe_all(self.gaps_s)
            self.reply_tokens, self.forced_tokens, self.gaps_s = 0, 0, []


class SequenceStats:
    def __init__(self, step: StepStats, prompt_tokens: int, is_first_choice: bool) -> None:
        self._step = step
        self._metrics = step.metrics
        self._prompt_tokens = prompt_tokens
        self._is_first_choice = is_first_choice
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

    def advance(self, reply_tokens: int, has_ended: bool) -> None:
        """So many of the reply's tokens are final now."""
        if reply_tokens == self._reply_tokens and not has_ended:
            return
        step, now = self._step, monotonic()
        step.reply_tokens += reply_tokens - self._reply_tokens
        if self._first is not None:
            step.gaps_s.append(now - self._last)
        elif self._started is not None or has_ended:  # jump-forward before the prefill is no first token
            self._first = now
            self._metrics.first_token.observe(now - self._arrived)
            self._metrics.prompt_tokens.inc(self._prompt_tokens * self._is_first_choice)
        self._reply_tokens, self._last = reply_tokens, now

    def record(self, output: Output) -> None:
        self._step.forced_tokens += sum(output.forced)
        if output.finish_reason is not None:
            metrics, now = self._metrics, self._last
            started, first = self._started or now, self._first or now
            metrics.whole_time.observe(now - self._arrived)
            metrics.prefill_time.observe(first - started)
            metrics.decode_time.observe(now - first)
            metrics.inference_time.observe(now - started)
            metrics.prompt_length.observe(self._prompt_tokens)
            metrics.reply_length.observe(self._reply_tokens)
