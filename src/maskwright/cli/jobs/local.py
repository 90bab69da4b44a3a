"""Sends requests to the server's own routes, in this process."""

import asyncio
import logging
from collections.abc import Iterator
from contextlib import closing, contextmanager

import httpx
from fastapi import FastAPI

from maskwright.cli.errors import CommandError
from maskwright.cli.jobs.answers import Answer
from maskwright.cli.server_flags import ServerFlags
from maskwright.guided.errors import CompilerUnavailable
from maskwright.server.handler import DEFAULT_SEED

_RETRY_DELAYS_S = (1.0, 4.0)
"""After `compiler_unavailable`. Then the request fails alone, since its own constraint may exhaust the memory."""


class LocalServer:
    def __init__(self, app: FastAPI, width: int) -> None:
        self._app = app
        self.width = width
        """How many requests to keep open."""

    async def send(self, route: str, body: bytes | None = None, seed: int | None = None) -> Answer:
        """A POST, or a GET if there is no `body`. `seed` is for a request that brings none."""
        answer = await self._send_once(route, body, seed)
        for delay_s in _RETRY_DELAYS_S:
            if answer.error_code == CompilerUnavailable.code:
                await asyncio.sleep(delay_s)
                answer = await self._send_once(route, body, seed)
        if answer.status_code == httpx.codes.SERVICE_UNAVAILABLE and answer.error_code != CompilerUnavailable.code:
            raise CommandError("the engine stopped; the same command resumes the run", status=1)
        return answer

    async def _send_once(self, route: str, body: bytes | None, seed: int | None) -> Answer:
        extra = {} if seed is None else {DEFAULT_SEED: seed}
        transport = httpx.ASGITransport(lambda scope, receive, send: self._app({**scope, **extra}, receive, send))
        request = httpx.Request("GET" if body is None else "POST", f"http://local{route}", content=body)
        response = await transport.handle_async_request(request)
        await response.aread()
        return Answer(response.status_code, response.json())


@contextmanager
def local_server(flags: ServerFlags) -> Iterator[LocalServer]:
    """Loads the model."""
    logging.getLogger("maskwright").setLevel(logging.WARNING)  # a line for each compile would bury the progress bar
    with closing(flags.load()) as runtime:
        yield LocalServer(flags.app(runtime), 2 * runtime.info.config.max_num_seqs)  # full while guides compile
