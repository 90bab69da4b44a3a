"""Where the work on a body runs, since it grows with the body and must stay off the event loop."""

import asyncio
from collections.abc import Callable
from concurrent.futures import Executor, ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, TypeVar

LARGE_BODY_BYTES = 1 << 18

T = TypeVar("T")


@dataclass(frozen=True)
class Lane:
    executor: Executor | None
    """None stands for the loop's own threads."""

    async def run(self, work: Callable[..., T], *arguments: Any) -> T:
        return await asyncio.get_running_loop().run_in_executor(self.executor, work, *arguments)


class BodyExecutors:
    """Large bodies take turns on one thread: each may need seconds and a hundred times its size in memory."""

    def __init__(self) -> None:
        self._large = ThreadPoolExecutor(1, thread_name_prefix="maskwright-large-body")

    def of(self, raw: bytes) -> Lane:
        return Lane(self._large if len(raw) > LARGE_BODY_BYTES else None)
