"""The memory tier: least recently used first out, bounded in bytes."""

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
"""What a guide without `nbytes` is charged."""

_ENTRY_BYTES = 1024  # the key and the bookkeeping, so that tiny guides cannot pile up for free
COMPILE_THREADS = 4
"""For each backend. More than one, so that a small constraint does not queue behind a slow one."""


class CacheKey(NamedTuple):
    """All that a guide's masks depend on. `vocabulary` and `constraint` are digests."""

    backend: str
    vocabulary: str
    constraint: str


class GuideCache(Generic[G]):
    """Compiles each key once, on threads of its own. Safe to call from any thread.

    Eviction only drops the cache's reference, so it never disturbs a request that holds the guide.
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
        """The guide for `key`, without blocking. A failure reaches all who wait for it, and is not kept."""
        with self._lock:
            if key in self._compiling:
                return self._compiling[key]
            future: Future[G] = Future()
            future.set_running_or_notify_cancel()  # it is shared: one waiter who leaves must not cancel it
            if key in self._entries:
                guide, _ = self._entries[key]
                self._store(key, guide)
                future.set_result(guide)
            else:
                self._threads_of(key.backend).submit(self._compile, key, compile_guide, future)
                self._compiling[key] = future
            return future

    def touch(self, key: CacheKey) -> None:
        """Measures the guide again. Call it after use, since a lazy guide grows as it is used."""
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
        """Each backend has its own, so that one library's slow compiles never hold up another's."""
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
        except BaseException as error:  # or those who wait would wait for ever
            log("refused")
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
        """Makes `guide` the newest entry, at its present size. The caller holds the lock."""
        if key in self._entries:
            self.nbytes -= self._entries.pop(key)[1]
        size = getattr(guide, "nbytes", ASSUMED_GUIDE_BYTES) + _ENTRY_BYTES
        if size > self.max_bytes:
            return  # it could never stay, so it does not push the others out
        self._entries[key] = (guide, size)
        self.nbytes += size
        while self.nbytes > self.max_bytes:
            _, (_, freed) = self._entries.popitem(last=False)
            self.nbytes -= freed
