"""Where the CPU work on a body runs. It grows with the body, so it must stay off the event loop."""

import asyncio
from collections.abc import Callable
from concurrent.futures import Executor, ThreadPoolExecutor
from typing import Any, TypeVar

LARGE_BODY_BYTES = 1 << 18

T = TypeVar("T")


class BodyExecutors:
    """Large bodies take turns on one thread: each may need seconds and a hundred times its size in memory."""

    def __init__(self) -> None:
        self._large = ThreadPoolExecutor(1, thread_name_prefix="maskwright-large-body")

    def of(self, raw: bytes) -> Executor | None:
        """None stands for the event loop's default executor."""
        return self._large if len(raw) > LARGE_BODY_BYTES else None


async def run_in(executor: Executor | None, work: Callable[..., T], *arguments: Any) -> T:
    return await asyncio.get_running_loop().run_in_executor(executor, work, *arguments)
