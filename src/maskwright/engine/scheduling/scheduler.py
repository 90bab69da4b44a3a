"""Decides which tokens of which sequences go into the next pass."""

from collections import Counter, deque

from maskwright.engine.scheduling.batch import CacheState, Chunk
from maskwright.engine.scheduling.fairness import RequestShare, TokenBudget
from maskwright.engine.scheduling.limits import Limits, pages_for
from maskwright.engine.scheduling.pages import PageAllocator
from maskwright.engine.sequences.sequence import Sequence
from maskwright.metrics import Metrics

Batch = list[tuple[Sequence, Chunk]]


class Scheduler:
    """Prefill, forced text and decode are one thing: tokens not yet fed.

    The next sequence to start is of the request that has the fewest running, and among equals of the
    oldest. When room runs out, the request that has the most gives up its newest, which is computed
    again later. The store holds at least one whole context, so the oldest sequence always goes on.
    """

    def __init__(self, limits: Limits, caches_prefixes: bool, metrics: Metrics) -> None:
        self._metrics = metrics
        self._limits = limits
        self._caches_prefixes = caches_prefixes
        self._running: list[Sequence] = []
        self._waiting: dict[RequestShare, deque[Sequence]] = {}
        self._pages = PageAllocator(limits.pages)
        self._budget = TokenBudget(limits.max_batch_tokens)
        self._has_starved_request = False
        """Whether the last pass had no room for a request that has nothing running."""
        metrics.running.set_function(lambda: len(self._running))
        metrics.waiting.set_function(lambda: sum(map(len, list(self._waiting.values()))))
        metrics.kv_usage.set_function(lambda: 1 - self.free_pages / limits.pages)
        metrics.kv_config.labels(limits.page_size, limits.pages, caches_prefixes).set(1)

    @property
    def has_work(self) -> bool:
        return bool(self._running or self._waiting)

    @property
    def free_pages(self) -> int:
        return self._pages.free

    def add(self, sequence: Sequence) -> None:
        self._waiting.setdefault(sequence.share, deque()).append(sequence)

    def schedule(self) -> Batch:
        """It may be empty, as when guides wrote whole replies."""
        running = self._running_counts()
        if self._has_starved_request and max(running.values(), default=0) > 1:
            self._preempt(self._running)
        self._has_starved_request = False
        self._budget.begin_pass(len(running.keys() | self._waiting.keys()))
        if not (batch := self._fill()) and self._budget.is_throttling:  # nobody is there to gain from it
            self._budget.is_throttling = False
            batch = self._fill()
        return batch

    def reserve(self, sequence: Sequence, tokens: int) -> bool:
        """Gives `sequence` pages for so many tokens in all, if enough are free."""
        missing = self._missing_pages(sequence, tokens)
        if missing > self.free_pages:
            return False
        if missing > 0:
            sequence.cache_state.pages += self._pages.take(missing)
        return True

    def retire(self) -> None:
        """Offers the pages that have filled up to others, and lets go of the sequences that are done."""
        for sequence in self._running:
            if self._caches_prefixes:
                self._publish(sequence)
            if sequence.done:
                self._release(sequence)
        self._running = [sequence for sequence in self._running if not sequence.done]
        for share in list(self._waiting):
            self._first_waiting(share)

    def _fill(self) -> Batch:
        batch: Batch = []
        seen = 0
        while self._budget.left and (seen < len(self._running) or self._admit()):
            sequence = self._running[seen]
            if tokens := self._budget.available(sequence.share):
                if not self.reserve(sequence, sequence.target):
                    self._preempt(self._running[seen:])
                    continue
                chunk = sequence.next_chunk(tokens)
                batch.append((sequence, chunk))
                self._budget.take(sequence.share, chunk.end - chunk.start)
            seen += 1
        return batch

    def _admit(self) -> bool:
        """Starts one more sequence, if there is room for the one whose turn it is."""
        running = self._running_counts() if self._waiting else Counter()
        for share in sorted(self._waiting, key=lambda share: (running[share], share.arrival)):
            sequence = self._next_candidate(share)
            if sequence is None or (cached := self._cached_pages(sequence)) is None:
                continue
            sequence.cache_state.pages = self._pages.share(cached)
            # A spare page for each running sequence saves preempting the newcomer a few steps on.
            needed = self._missing_pages(sequence, sequence.target) + len(self._running)
            if len(self._running) == self._limits.max_sequences or needed > self.free_pages:
                self._release(sequence)
                self._has_starved_request = not running[share]
                return False
            sequence.start_at(len(cached) * self._limits.page_size)
            sequence.cache_state.published = len(cached)
            self._running.append(self._waiting[share].popleft())
            self._first_waiting(share)
            return True
        return False

    def _next_candidate(self, share: RequestShare) -> Sequence | None:
        """A sequence begins only now, since writing what its guide forces is work that must be rationed too."""
        while self._budget.available(share) and (sequence := self._first_waiting(share)):
            if sequence.has_begun:
                return sequence
            sequence.begin()
            if sequence.done:
                self._budget.take(share, 0)
        return None

    def _first_waiting(self, share: RequestShare) -> Sequence | None:
        """Forgets those before it that are done, and the account if none is left."""
        queue = self._waiting[share]
        while queue and queue[0].done:
            queue.popleft()
        if not queue:
            del self._waiting[share]
        return queue[0] if queue else None

    def _cached_pages(self, sequence: Sequence) -> list[int] | None:
        """Its first pages, as far as the store has them. None if it had better wait for the next one."""
        size = self._limits.page_size
        keys = sequence.prefix_hashes.up_to(sequence.skippable // size, size) if self._caches_prefixes else []
        pages = self._pages.lookup(keys)
        return None if len(pages) < len(keys) and self._is_being_computed(keys[len(pages)], len(pages)) else pages

    def _is_being_computed(self, key: bytes, page: int) -> bool:
        """Whether a running sequence is about to compute this page, as the first of `n` samples is for the others."""
        size = self._limits.page_size
        return any(
            other.num_computed_tokens < (page + 1) * size <= other.target
            and other.prefix_hashes.up_to(page + 1, size, page) == [key]
            for other in self._running
        )

    def _publish(self, sequence: Sequence) -> None:
        cache_state, size = sequence.cache_state, self._limits.page_size
        for key in sequence.prefix_hashes.up_to(sequence.num_computed_tokens // size, size, cache_state.published):
            self._pages.publish(cache_state.pages[cache_state.published], key)
            cache_state.published += 1

    def _running_counts(self) -> Counter[RequestShare]:
        return Counter(sequence.share for sequence in self._running)

    def _missing_pages(self, sequence: Sequence, tokens: int) -> int:
        return pages_for(tokens, self._limits.page_size) - len(sequence.cache_state.pages)

    def _preempt(self, candidates: list[Sequence]) -> None:
        running = self._running_counts()
        sequence = max(reversed(candidates), key=lambda each: running[each.share])
        self._running.remove(sequence)
        self._release(sequence)
        self._waiting.setdefault(sequence.share, deque()).appendleft(sequence)
        self._metrics.preemptions.inc()

    def _release(self, sequence: Sequence) -> None:
        self._pages.release(sequence.cache_state.pages)
        sequence.cache_state, sequence.num_computed_tokens = CacheState(), 0
