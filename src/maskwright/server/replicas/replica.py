"""The Ray Serve actor of one replica: the ordinary ASGI app, called through `exchange`."""

import asyncio
import logging
import os
from collections.abc import AsyncGenerator, Callable, Mapping
from contextlib import AbstractContextManager, ExitStack

from starlette.types import ASGIApp, Message, Scope

from maskwright.engine import EngineStopped
from maskwright.reporting import log_failure
from maskwright.runtime import Runtime

logger = logging.getLogger(__name__)

OpenApp = Callable[[], AbstractContextManager[tuple[Runtime, ASGIApp]]]
"""Loads a model, and gives its runtime and the app over it."""

_WATCH_PERIOD_S = 0.1


class Replica:
    """Serve calls `check_health` and `__del__`, and the front calls the rest."""

    def __init__(self, open_app: OpenApp, threads: int, environment: Mapping[str, str]) -> None:
        self._cleanup = ExitStack()
        self._load_error: Exception | None = None
        self._is_spent = False
        os.environ.update(environment, OMP_NUM_THREADS=str(threads))  # torch reads it when `open_app` imports it
        try:
            self._runtime, self._app = self._cleanup.enter_context(open_app())
        except Exception as error:  # if it were raised, the front would get only the text of a traceback
            self._load_error = error

    def __del__(self) -> None:
        self._cleanup.close()

    async def check_health(self) -> None:
        if self._is_spent or (self._load_error is None and not self._runtime.healthy):
            raise EngineStopped(str(await self.fault()))

    async def fault(self) -> Exception | None:
        """Why it cannot serve, if it cannot. Once that is reported, its health check fails and Serve replaces it."""
        if self._load_error is None and self._runtime.healthy:
            return None
        self._is_spent = True
        return self._load_error or EngineStopped("its engine has stopped")

    async def wait_for_fault(self) -> Exception:
        while (fault := await self.fault()) is None:
            await asyncio.sleep(_WATCH_PERIOD_S)
        return fault

    async def exchange(self, scope: Scope, body: bytes) -> AsyncGenerator[list[Message]]:
        """Runs one request, and yields its ASGI messages in batches. Cancelling it is a client disconnect."""
        incoming: asyncio.Queue[Message] = asyncio.Queue()
        outgoing: asyncio.Queue[Message] = asyncio.Queue()
        incoming.put_nowait({"type": "http.request", "body": body})
        end = {"type": "http.disconnect"}

        async def receive() -> Message:
            if (message := await incoming.get()) is end:
                incoming.put_nowait(end)  # every later call gets it too
            return message

        async def answer() -> None:
            try:
                await self._app(scope, receive, outgoing.put)
            except Exception as error:
                log_failure(logger, "a request failed unexpectedly", error)
            outgoing.put_nowait(end)

        answering = asyncio.create_task(answer())
        try:
            while True:
                ready = [await outgoing.get(), *(outgoing.get_nowait() for _ in range(outgoing.qsize()))]
                yield [message for message in ready if message is not end]
                if ready[-1] is end:
                    return
        finally:
            incoming.put_nowait(end)
            await answering
