"""The front process's client for one replica."""

import asyncio
import logging
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Any

from starlette.types import Scope, Send

from maskwright.engine import EngineStopped

if TYPE_CHECKING:
    from ray.serve.handle import DeploymentHandle

logger = logging.getLogger(__name__)

_RETRY_PERIOD_S = 0.5
_PORTABLE = ("type", "asgi", "http_version", "method", "scheme", "path", "raw_path", "root_path", "query_string")


class Link:
    """Forwards requests to one replica, and tracks its health across restarts.

    Serve queues a call until a replica is available, which may take minutes, so requests are sent only while `is_up`.
    """

    def __init__(self, number: int, handle: "DeploymentHandle[Any]") -> None:
        self.number = number
        self.is_up = True
        self._handle, self._streaming = handle, handle.options(stream=True)
        self._open: dict[asyncio.Task[None], Callable[[], object]] = {}
        """Each request in flight, with a thread-safe function that cancels it."""
        self._question: Any = None
        self._closed = threading.Event()
        threading.Thread(target=self._follow, name=f"maskwright-replica-{number}", daemon=True).start()

    @property
    def load(self) -> int:
        return len(self._open)

    async def exchange(self, scope: Scope, body: bytes, send: Send) -> None:
        """Passes the replica's answer to `send`. Raises `EngineStopped` if the replica is lost."""
        from ray.exceptions import RayError

        loop = asyncio.get_running_loop()
        relay = loop.create_task(self._relay(scope, body, send))
        self._open[relay] = partial(loop.call_soon_threadsafe, relay.cancel)
        try:
            if self.is_up:  # check after registering in `_open`, or a failure in between would be missed
                await asyncio.wait([relay])
                with suppress(asyncio.CancelledError, RayError):
                    return relay.result()
            raise EngineStopped("the replica that had this request has stopped; send it again")
        finally:
            relay.cancel()
            del self._open[relay]

    def close(self) -> None:
        self._closed.set()
        if self._question is not None:
            self._question.cancel()  # Serve waits for open calls before it stops a replica

    async def _relay(self, scope: Scope, body: bytes, send: Send) -> None:
        portable = {name: scope[name] for name in (*_PORTABLE, "headers", "client", "server") if name in scope}
        call: Any = self._streaming.exchange.remote(portable, body)
        try:
            async for messages in call:
                for message in messages:
                    await send(message)
        except BaseException:
            call.cancel()
            raise

    def _follow(self) -> None:
        told = None
        while not self._closed.is_set():
            fault = self._ask("wait_for_fault" if self.is_up else "fault")
            if self._closed.is_set():
                return
            self.is_up = fault is None
            if self.is_up:
                logger.info("replica %d is back", self.number)
            else:
                for cancel in self._open.copy().values():
                    cancel()
                if fault != told:
                    logger.warning("replica %d is down, and will be replaced: %s", self.number, fault)
                self._closed.wait(_RETRY_PERIOD_S)
            told = fault

    def _ask(self, method: str) -> str | None:
        try:
            self._question = getattr(self._handle, method).remote()
            fault = self._question.result()
        except Exception as error:
            return f"its process is lost ({type(error).__name__})"
        return None if fault is None else str(fault)
