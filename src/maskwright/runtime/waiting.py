"""How a `Generation` waits: on an event loop, or by blocking its thread. Its coroutines serve both."""

import asyncio
from collections import deque
from collections.abc import Callable, Coroutine
from concurrent.futures import Executor, Future
from contextlib import suppress
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

T = TypeVar("T")


class OnEventLoop:
    """Keeps CPU work and waiting off the running loop."""

    async def call(self, work: Callable[[], T], executor: Executor | None = None) -> T:
        return await asyncio.get_running_loop().run_in_executor(executor, work)

    async def result(self, future: Future[T]) -> T:
        if not future.done():
            loop = asyncio.get_running_loop()
            waiter, waker = loop.create_future(), _WAKERS.setdefault(loop, _Waker())
            future.add_done_callback(lambda _: waker.wake(waiter))
            await waiter
        return future.result()


class _Waker:
    """Wakes a loop once for all the waiters of a step. `asyncio.wrap_future` would make a system call for each."""

    def __init__(self) -> None:
        self._due: deque[asyncio.Future[None]] = deque()
        self._is_scheduled = False

    def wake(self, waiter: asyncio.Future[None]) -> None:
        self._due.append(waiter)
        if not self._is_scheduled:
            self._is_scheduled = True
            with suppress(RuntimeError):  # the loop is closed
                waiter.get_loop().call_soon_threadsafe(self._resume)

    def _resume(self) -> None:
        self._is_scheduled = False  # first, so that a waiter that comes now is either seen below or schedules again
        while self._due:
            if not (waiter := self._due.popleft()).done():
                waiter.set_result(None)


_WAKERS: WeakKeyDictionary[asyncio.AbstractEventLoop, _Waker] = WeakKeyDictionary()


class Blocking:
    """Never suspends, so `run` needs no event loop, and also works on a thread that has a running one."""

    async def call(self, work: Callable[[], T], executor: Executor | None = None) -> T:
        return work()

    async def result(self, future: Future[T]) -> T:
        return future.result()

    @staticmethod
    def run(coroutine: Coroutine[Any, Any, T]) -> T:
        """The result of a coroutine that waits only through a `Blocking`."""
        try:
            coroutine.send(None)
        except StopIteration as stop:
            return stop.value
        raise AssertionError("a blocking coroutine was suspended")
