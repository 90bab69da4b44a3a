"""uvicorn's configuration and the connection timeouts."""

import asyncio
from typing import Any

import h11
import uvicorn
from starlette.types import ASGIApp
from uvicorn.protocols.http.h11_impl import H11Protocol

from maskwright.server.admission import KEEP_ALIVE_TIMEOUT_S

_HEAD_TIMEOUT_S = 60.0


def http_server(app: ASGIApp, *, timeout_keep_alive: int = KEEP_ALIVE_TIMEOUT_S, **settings: Any) -> uvicorn.Server:
    """Pins the event loop and protocols, so that installing uvloop or httptools does not change the server."""
    fixed: dict[str, Any] = {"loop": "asyncio", "http": _Connection, "ws": "none", "lifespan": "off"}
    config = uvicorn.Config(app, log_config=None, timeout_keep_alive=timeout_keep_alive, **fixed, **settings)
    return uvicorn.Server(config)


class _Connection(H11Protocol):
    """Adds a timeout for a request's head, so that slow clients cannot use up the file descriptors.

    uvicorn's keep-alive timer runs only after a response, and a single byte stops it. The head timer runs from a
    connection's start, and after a response from the first byte of the next request. At most one of them runs.
    """

    _head_timer: asyncio.TimerHandle | None = None

    def connection_made(self, transport: Any) -> None:
        super().connection_made(transport)
        self._start_head_timer()

    def data_received(self, data: bytes) -> None:
        super().data_received(data)
        self._choose_timer()

    def on_response_complete(self) -> None:
        super().on_response_complete()
        self._choose_timer()

    def connection_lost(self, exc: Exception | None) -> None:
        self._stop_head_timer()
        super().connection_lost(exc)

    def _choose_timer(self) -> None:
        self._unset_keepalive_if_required()
        if self.transport.is_closing() or (self.cycle is not None and not self.cycle.response_complete):
            self._stop_head_timer()
        elif self.conn.their_state is h11.IDLE and not self.conn.trailing_data[0]:
            # uvicorn does not restart this timer when a body ends after its response, as after a 401 or a 413.
            self._stop_head_timer()
            self.timeout_keep_alive_task = self.loop.call_later(
                self.timeout_keep_alive, self.timeout_keep_alive_handler
            )
        else:  # part of a head has come, or the rest of an answered request's body is still due
            self._start_head_timer()

    def _start_head_timer(self) -> None:
        self._head_timer = self._head_timer or self.loop.call_later(_HEAD_TIMEOUT_S, self.transport.close)

    def _stop_head_timer(self) -> None:
        if self._head_timer is not None:
            self._head_timer.cancel()
            self._head_timer = None
