"""Where the CPU work on a body runs. It grows with the body, so it must stay off the event loop."""

import asyncio
from collections.abc import Callable, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from typing import Any, TypeVar

from maskwright.runtime import Task

LARGE_BODY_BYTES = 1 << 18

T = TypeVar("T")


class BodyExecutors:
    """Large bodies take turns on one thread: each may need seconds and a hundred times its size in memory.

    Images have threads of their own, since even a small body may need seconds to fetch or decode them.
    """

    def __init__(self) -> None:
        self._large = ThreadPoolExecutor(1, thread_name_prefix="maskwright-large-body")
        self._images = ThreadPoolExecutor(4, thread_name_prefix="maskwright-images")

    def of(self, raw: bytes) -> Executor | None:
        """None stands for the event loop's default executor."""
        return self._large if len(raw) > LARGE_BODY_BYTES else None

    def of_tasks(self, raw: bytes, tasks: Sequence[Task]) -> Executor | None:
        """Where to render `tasks`, which were read from `raw`. It walks their messages: call it where they are read."""
        return self._images if any(task.has_images for task in tasks) else self.of(raw)


async def run_in(executor: Executor | None, work: Callable[..., T], *arguments: Any) -> T:
    return await asyncio.get_running_loop().run_in_executor(executor, work, *arguments)
