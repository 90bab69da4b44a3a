"""Decides which tokens of which sequences go into the next pass."""

from collections import deque

from maskwright.engine.batch import Chunk, Memory
from maskwright.engine.limits import Limits, pages_for
from maskwright.engine.pages import Pages
from maskwright.engine.sequence import Sequence
from maskwright.metrics import Metrics

Batch = list[tuple[Sequence, Chunk]]


class Scheduler:
    """First come, first served. Prefill, forced text and decode are one thing: tokens not yet fed.

    When pages run out, the newest sequence gives up its own and is computed again later. The store
    holds at least one whole context, so the oldest always goes on.
    """

    def __init__(self, limits: Limits, caches_prefixes: bool, metrics: Metrics) -> None:
        self._metrics = metrics
        self._limits = limits
        self._caches_prefixes = caches_prefixes
        self._running: list[Sequence] = []
        self._waiting: deque[Sequence] = deque()
        self._pages = Pages(limits.pages)
        metrics.running.set_function(lambda: len(self._running))
        metrics.waiting.set_function(lambda: len(self._waiting))
        metrics.kv_usage.set_function(lambda: 1 - self.free_pages / limits.pages)
        metrics.kv_config.labels(limits.page_size, limits.pages, caches_prefixes).set(1)

    def __len__(self) -> int:
        return len(self._running) + len(self._waiting)

    @property
    def free_pages(self) -> int:
        return self._pages.free

    def add(self, sequence: Sequence) -> None:
        self._waiting.append(sequence)

    def schedule(self) -> Batch:
        batch: Batch = []
        tokens_left = self._limits.max_batch_tokens
        while tokens_left and (len(batch) < len(self._running) or self._admit()):
            sequence = self._running[len(batch)]
            if self.reserve(sequence, sequence.target):
                chunk = sequence.next_chunk(tokens_left)
                batch.append((sequence, chunk))
                tokens_left -= chunk.end - chunk.start
            else:
                self._preempt_newest()
        return batch

    def reserve(self, sequence: Sequence, tokens: int) -> bool:
        """Gives `sequence` pages for so many tokens in all, if enough are free."""
        missing = self._missing_pages(sequence, tokens)
        if missing > self.free_pages:
            return False
        if missing > 0:
            sequence.memory.pages += self._pages.take(missing)
        return True

    def retire(self) -> None:
        """Offers the pages that have filled up to others, and lets go of the sequences that are done."""
        for sequence in self._running:
            if self._caches_prefixes:
                self._publish(sequence)
            if sequence.done:
                self._release(sequence)
        self._running = [sequence for sequence in self._running if not sequence.done]
        self._waiting = deque(sequence for sequence in self._waiting if not sequence.done)

    def _admit(self) -> bool:
        if not self._waiting or len(self._running) == self._limits.max_sequences:
            return False
        sequence, size = self._waiting[0], self._limits.page_size
        keys = sequence.page_keys.up_to(sequence.skippable // size, size) if self._caches_prefixes else []
        sequence.memory.pages = self._pages.share(keys)
        shared = len(sequence.memory.pages)
        # A spare page for each running sequence saves preempting the newcomer a few steps on.
        lacks_room = self._missing_pages(sequence, sequence.target) + len(self._running) > self.free_pages
        if lacks_room or (shared < len(keys) and self._is_on_its_way(keys[shared], shared)):
            self._release(sequence)
            return False
        sequence.start_at(shared * size)
        sequence.memory.published = shared
        self._running.append(self._waiting.popleft())
        return True

    def _is_on_its_way(self, key: bytes, page: int) -> bool:
        """Whether a running sequence is about to compute this page, as the first of `n` samples is for the others."""
        size = self._limits.page_size
        return any(
            other.fed < (page + 1) * size <= other.target and other.page_keys.up_to(page + 1, size, page) == [key]
            for other in self._running
        )

    def _publish(self, sequence: Sequence) -> None:
        memory, size = sequence.memory, self._limits.page_size
        for key in sequence.page_keys.up_to(sequence.fed // size, size, memory.published):
            self._pages.publish(memory.pages[memory.published], key)
            memory.published += 1

    def _missing_pages(self, sequence: Sequence, tokens: int) -> int:
        return pages_for(tokens, self._limits.page_size) - len(sequence.memory.pages)

    def _preempt_newest(self) -> None:
        sequence = self._running.pop()
        self._release(sequence)
        self._waiting.appendleft(sequence)
        self._metrics.preemptions.inc()

    def _release(self, sequence: Sequence) -> None:
        self._pages.release(sequence.memory.pages)
        sequence.memory, sequence.fed = Memory(), 0
