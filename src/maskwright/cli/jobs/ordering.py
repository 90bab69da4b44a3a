"""Runs many jobs at once, and hands on their results in order."""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable, Iterator
from itertools import islice
from typing import TypeVar

Job = TypeVar("Job")
Result = TypeVar("Result")

_WINDOW = 8
"""Jobs read ahead for each that runs. Results wait for their turn, and a slow one must not idle the engine."""


async def run_in_order(
    jobs: Iterator[Job], work: Callable[[Job], Awaitable[Result]], width: int, emit: Callable[[Job, Result], None]
) -> None:
    """At most `width` jobs run at once. One that raises ends the run, after the results before it are emitted."""
    turns = asyncio.Semaphore(width)

    async def run(job: Job) -> Result:
        async with turns:
            return await work(job)

    waiting: deque[tuple[Job, asyncio.Task[Result]]] = deque()
    try:
        while True:
            for job in islice(jobs, width * _WINDOW - len(waiting)):
                waiting.append((job, asyncio.create_task(run(job))))
            if not waiting:
                return
            job, task = waiting.popleft()
            emit(job, await task)
    finally:
        for _, task in waiting:
            task.cancel()
        await asyncio.gather(*(task for _, task in waiting), return_exceptions=True)
