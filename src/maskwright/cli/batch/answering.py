"""Sends the requests to the server's own routes, in this process, many at a time."""

import asyncio
from collections import deque
from collections.abc import Callable, Iterator
from itertools import islice

import httpx
from fastapi import FastAPI

from maskwright.cli.batch.requests import Line
from maskwright.cli.batch.results import Answer
from maskwright.cli.errors import CommandError
from maskwright.guided.errors import CompilerUnavailable
from maskwright.server.errors import ApiError
from maskwright.server.handler import DEFAULT_SEED

_WINDOW = 8
"""Lines read ahead per concurrent request. Results are written in order, and a long one must not idle the engine."""
_RETRY_DELAYS_S = (1.0, 4.0)
"""After `compiler_unavailable`. Then the line fails alone, since its own constraint may exhaust the memory."""


async def answer_in_order(
    app: FastAPI, lines: Iterator[Line], width: int, emit: Callable[[Line, Answer], None], seed: int | None = None
) -> None:
    """At most `width` requests are open at once. With a `seed`, each line that brings none gets its own."""
    turns = asyncio.Semaphore(width)

    async def answer(line: Line) -> Answer:
        async with turns:
            result = await _send(app, line, seed)
            for delay_s in _RETRY_DELAYS_S:
                if result.error_code == CompilerUnavailable.code:
                    await asyncio.sleep(delay_s)
                    result = await _send(app, line, seed)
            return result

    waiting: deque[tuple[Line, asyncio.Task[Answer]]] = deque()
    while True:
        for line in islice(lines, width * _WINDOW - len(waiting)):
            waiting.append((line, asyncio.create_task(answer(line))))
        if not waiting:
            return
        line, task = waiting.popleft()
        result = await task
        if result.status == httpx.codes.SERVICE_UNAVAILABLE and result.error_code != CompilerUnavailable.code:
            raise CommandError(f"the engine stopped at {line.place}; the same command resumes from there", status=1)
        emit(line, result)


async def _send(app: FastAPI, line: Line, seed: int | None) -> Answer:
    try:
        route, body = line.request()
    except ApiError as error:
        return Answer(error.status, error.body())
    extra = {} if seed is None else {DEFAULT_SEED: line.seed(seed)}
    transport = httpx.ASGITransport(lambda scope, receive, send: app({**scope, **extra}, receive, send))
    response = await transport.handle_async_request(httpx.Request("POST", f"http://batch{route}", content=body))
    await response.aread()
    return Answer(response.status_code, response.json())
