"""An in-memory LRU cache of compiled guides, bounded in bytes."""

import logging
import threading
import time
from collections import OrderedDict
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Generic, NamedTuple, TypeVar

logger = logging.getLogger(__name__)

G = TypeVar("G")

ASSUMED_GUIDE_BYTES = 1 << 20
"""The size assumed for a guide that has no `nbytes`."""

_ENTRY_BYTES = 1024  # overhead per entry, so that the number of tiny guides is bounded too
COMPILE_THREADS = 4
"""Threads per backend. More than one, so that a small constraint does not queue behind a slow one."""


class CacheKey(NamedTuple):
    """Everything that a guide's masks depend on. `vocabulary` and `constraint` are hashes."""

    backend: str
    vocabulary: str
    constraint: str


class GuideCache(Generic[G]):
    """Compiles guides on background threads, once per key however many callers wait. Thread-safe.

    Eviction only drops the cache's reference, so it never affects a request that holds the guide.
    """

    def __init__(self, max_bytes: int) -> None:
        self.max_bytes = max_bytes
        self.nbytes = 0
        self._entries: OrderedDict[CacheKey, tuple[G, int]] = OrderedDict()
        self._compiling: dict[CacheKey, Future[G]] = {}
        self._lock = threading.Lock()
        self._threads: dict[str, ThreadPoolExecutor] = {}
        self._is_closed = False

    def __len__(self) -> int:
        return len(self._entries)

    def __contains__(self, key: CacheKey) -> bool:
        return key in self._entries or key in self._compiling

    def get(self, key: CacheKey, compile_guide: Callable[[], G]) -> Future[G]:
        """Returns a future for the guide. A compile error reaches every waiter, and is not cached."""
        with self._lock:
            if key in self._compiling:
                return self._compiling[key]
            future: Future[G] = Future()
            future.set_running_or_notify_cancel()  # the future is shared, so no waiter may cancel it
            if key in self._entries:
                guide, _ = self._entries[key]
                self._store(key, guide)
                future.set_result(guide)
            else:
                self._threads_of(key.backend).submit(self._compile, key, compile_guide, future)
                self._compiling[key] = future
            return future

    def touch(self, key: CacheKey) -> None:
        """Updates the guide's size and LRU position. Call it after use, since a lazily built guide grows."""
        with self._lock:
            if key in self._entries:
                self._store(key, self._entries[key][0])

    def close(self) -> None:
        """Lets the compile threads end once their work is done."""
        with self._lock:
            self._is_closed = True
            for threads in self._threads.values():
                threads.shutdown(wait=False)

    def _threads_of(self, backend: str) -> ThreadPoolExecutor:
        """Returns the backend's own thread pool, so that its slow compiles never block another backend's."""
        if self._is_closed:
            raise RuntimeError("the guide cache is closed")
        if backend not in self._threads:
            self._threads[backend] = ThreadPoolExecutor(COMPILE_THREADS, thread_name_prefix="maskwright-compile")
        return self._threads[backend]

    def _compile(self, key: CacheKey, compile_guide: Callable[[], G], future: Future[G]) -> None:
        start = time.perf_counter()

        def log(outcome: str) -> None:
            took_ms = (time.perf_counter() - start) * 1000
            logger.info("%s %s constraint %.12s in %.1f ms", key.backend, outcome, key.constraint, took_ms)

        try:
            guide = compile_guide()
        except BaseException as error:  # otherwise the waiters would block for ever
            log("refused" if isinstance(error, ValueError) else "failed to compile")
            with self._lock:
                del self._compiling[key]
            future.set_exception(error)
        else:
            log("compiled")
            with self._lock:
                del self._compiling[key]
                self._store(key, guide)
            future.set_result(guide)

    def _store(self, key: CacheKey, guide: G) -> None:
        """Stores `guide` as most recently used, at its current size, and evicts. The caller holds the lock."""
        if key in self._entries:
            self.nbytes -= self._entries.pop(key)[1]
        size = getattr(guide, "nbytes", ASSUMED_GUIDE_BYTES) + _ENTRY_BYTES
        if size > self.max_bytes:
            return  # it can never fit, so do not evict others for it
        self._entries[key] = (guide, size)
        self.nbytes += size
        while self.nbytes > self.max_bytes:
            _, (_, freed) = self._entries.popitem(last=False)
            self.nbytes -= freed
