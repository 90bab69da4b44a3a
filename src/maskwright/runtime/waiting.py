"""How a `Generation` waits: on an event loop, or by blocking its thread. Its coroutines serve both."""

import asyncio
from collections.abc import Callable, Coroutine
from concurrent.futures import Executor, Future
from typing import Any, TypeVar

T = TypeVar("T")


class OnEventLoop:
    """Keeps CPU work and waiting off the running loop."""

    async def call(self, work: Callable[[], T], executor: Executor | None = None) -> T:
        return await asyncio.get_running_loop().run_in_executor(executor, work)

    async def result(self, future: Future[T]) -> T:
        return await asyncio.wrap_future(future)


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
