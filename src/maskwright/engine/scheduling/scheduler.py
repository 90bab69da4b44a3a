"""The continuous batching scheduler."""

from collections import Counter, deque
from collections.abc import Iterator
from operator import attrgetter
from typing import NamedTuple

from maskwright.engine.scheduling.batch import CacheState, Chunk
from maskwright.engine.scheduling.fairness import RequestShare, TokenBudget
from maskwright.engine.scheduling.limits import Limits, pages_for
from maskwright.engine.scheduling.pages import PageAllocator
from maskwright.engine.scheduling.states import StateSlots
from maskwright.engine.sequences.sequence import Sequence
from maskwright.metrics import Metrics

Batch = list[tuple[Sequence, Chunk]]

_SHARE_OF = attrgetter("share")


class _PrefixHit(NamedTuple):
    keys: list[bytes]
    """Those of the cached pages that a sequence can start from."""
    checkpoints: frozenset[int] = frozenset()


class Scheduler:
    """Schedules uncomputed tokens, with no distinction between prefill, jump-forward and decode.

    Admission favours the request with the fewest running sequences, then the oldest. When pages or batch slots run out,
    the request with the most running sequences has its newest preempted, to be recomputed later. The KV cache holds at
    least one full context, so the oldest sequence always makes progress.
    """

    def __init__(self, limits: Limits, caches_prefixes: bool, metrics: Metrics, splits_images: bool = True) -> None:
        self._splits_images = splits_images
        self._metrics = metrics
        self._limits = limits
        self._caches_prefixes = caches_prefixes
        self._running: list[Sequence] = []
        self._waiting: dict[RequestShare, deque[Sequence]] = {}
        self._pages = PageAllocator(limits.pages, limits.evictable_pages)
        self._states = StateSlots(limits.states, limits.page_size) if limits.states else None
        self._budget = TokenBudget(limits.max_batch_tokens)
        self._has_starved_request = False
        """Whether the last pass could not admit a request that has no running sequence."""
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
        """Returns the next batch. It may be empty, as when jump-forward completed every output."""
        if self._has_starved_request and max(self._running_counts().values(), default=0) > 1:
            self._preempt(self._running)
        self._has_starved_request = False
        self._budget.begin_pass(len({*map(_SHARE_OF, self._running), *self._waiting}))
        if not (batch := self._fill()) and self._budget.is_throttling:  # nothing else can run, so stop throttling
            self._budget.is_throttling = False
            batch = self._fill()
        if self._states is not None:
            self._states.assign(batch)
        return batch

    def reserve_draft(self, sequence: Sequence, end: int) -> bool:
        """Makes room for a draft that ends at `end`. Returns False if too few pages are free."""
        if not self._reserve(sequence, end):
            return False
        if self._states is not None:
            self._states.save_at(sequence, end)
        return True

    def retire(self) -> None:
        """Publishes newly full pages to the prefix cache, and releases finished sequences."""
        size = self._limits.page_size
        for sequence in self._running:
            if self._states is not None:
                self._states.settle(sequence)
            if self._caches_prefixes and sequence.num_computed_tokens // size > sequence.cache_state.published:
                self._publish(sequence)
            if sequence.done:
                self._release(sequence)
        self._running = [sequence for sequence in self._running if not sequence.done]
        for share in list(self._waiting):
            self._first_waiting(share)

    def _fill(self) -> Batch:
        batch: Batch = []
        seen, budget, running, size = 0, self._budget, self._running, self._limits.page_size
        while budget.left > 0 and (seen < len(running) or self._admit()):
            sequence = running[seen]
            if not sequence.sits_out and (tokens := budget.available(sequence.share)):
                is_full = len(sequence.state.tokens) > len(sequence.cache_state.pages) * size
                if is_full and not self._reserve(sequence, sequence.target):
                    self._preempt(running[seen:])
                    continue
                chunk = sequence.next_chunk(tokens if self._splits_images else sequence.to_image_end(tokens))
                batch.append((sequence, chunk))
                budget.take(sequence.share, chunk.end - chunk.start)
            seen += 1
        return batch

    def _reserve(self, sequence: Sequence, tokens: int) -> bool:
        """Grows the page table of `sequence` to hold `tokens` tokens. Returns False if too few pages are free."""
        missing = self._missing_pages(sequence, tokens)
        if missing > self.free_pages:
            return False
        if missing > 0:
            sequence.cache_state.pages += self._pages.take(missing)
        return True

    def _admit(self) -> bool:
        """Moves the next waiting sequence to running. Returns False if there is none or it does not fit."""
        running = self._running_counts() if self._waiting else Counter()
        for share in sorted(self._waiting, key=lambda share: (running[share], share.arrival)):
            sequence = self._next_candidate(share)
            if sequence is None or (hit := self._prefix_hit(sequence)) is None:
                continue
            sequence.cache_state.pages = self._pages.share(self._pages.lookup(hit.keys))
            # Keep one spare page per running sequence, or the new one would be preempted a few steps later.
            needed = self._missing_pages(sequence, sequence.target) + len(self._running)
            if len(self._running) == self._limits.max_sequences or needed > self.free_pages:
                self._release(sequence)
                self._has_starved_request = not running[share]
                return False
            sequence.start_at(len(hit.keys) * self._limits.page_size)
            sequence.cache_state.published = len(hit.keys)
            if self._states is not None:
                self._states.resume(sequence, hit.keys)
                sequence.cache_state.checkpoints = hit.checkpoints
            self._running.append(self._waiting[share].popleft())
            self._first_waiting(share)
            return True
        return False

    def _next_candidate(self, share: RequestShare) -> Sequence | None:
        """Returns the next waiting sequence of `share`, if its budget allows one.

        `Sequence.begin` is deferred to here because its jump-forward is guide work, which counts against the budget.
        """
        while self._budget.available(share) and (sequence := self._first_waiting(share)):
            if sequence.has_begun:
                return sequence
            sequence.begin()
            if sequence.done:
                self._budget.take(share, 0)
        return None

    def _first_waiting(self, share: RequestShare) -> Sequence | None:
        """Returns the first unfinished sequence in the queue of `share`. Drops finished ones, and an empty queue."""
        queue = self._waiting[share]
        while queue and queue[0].done:
            queue.popleft()
        if not queue:
            del self._waiting[share]
        return queue[0] if queue else None

    def _prefix_hit(self, sequence: Sequence) -> _PrefixHit | None:
        """Returns what the prefix cache has, or None to wait because another sequence is computing more of it."""
        size = self._limits.page_size
        tokens = min(sequence.skippable, sequence.shareable) if self._caches_prefixes else 0
        keys = sequence.prefix_hashes.up_to(tokens // size, size)
        found = len(self._pages.lookup(keys))
        if found < len(keys) and any(self._about_to_compute(keys[found], found)):
            return None
        if self._states is None:
            return _PrefixHit(keys[:found])
        usable = self._states.usable_pages(keys[:found])
        others = self._about_to_compute(keys[found - 1], found - 1) if usable < found else ()
        if any(found * size in other.cache_state.checkpoints for other in others):
            return None
        # A state is too large to cache for each page. Keep those where this prompt leaves another, and at its end.
        return _PrefixHit(keys[:usable], frozenset(pages * size for pages in (found, len(keys)) if pages > usable))

    def _about_to_compute(self, key: bytes, page: int) -> Iterator[Sequence]:
        """Yields the running sequences that will compute this page, as the first of `n` samples does for the rest."""
        size = self._limits.page_size
        for other in self._running:
            is_ahead = other.num_computed_tokens < (page + 1) * size <= other.target
            if is_ahead and other.prefix_hashes.up_to(page + 1, size, page) == [key]:
                yield other

    def _publish(self, sequence: Sequence) -> None:
        cache_state, size = sequence.cache_state, self._limits.page_size
        tokens = (
            self._states.anchor(sequence) if self._states else min(sequence.num_computed_tokens, sequence.shareable)
        )
        for key in sequence.prefix_hashes.up_to(tokens // size, size, cache_state.published):
            self._pages.publish(cache_state.pages[cache_state.published], key)
            cache_state.published += 1

    def _running_counts(self) -> Counter[RequestShare]:
        return Counter(map(_SHARE_OF, self._running))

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
        if self._states is not None:
            self._states.release(sequence)
        sequence.cache_state, sequence.num_computed_tokens = CacheState(), 0
