"""How uvicorn is set up to take clients' connections."""

import asyncio
from typing import Any

import uvicorn
from starlette.types import ASGIApp
from uvicorn.protocols.http.h11_impl import H11Protocol

_HEAD_TIMEOUT_S = 60.0


def http_server(app: ASGIApp, **settings: Any) -> uvicorn.Server:
    """The loop and protocols are named, or an extra that brings others along would change the server."""
    fixed: dict[str, Any] = {"loop": "asyncio", "http": _Connection, "ws": "none", "lifespan": "off"}
    return uvicorn.Server(uvicorn.Config(app, log_config=None, **fixed, **settings))


class _Connection(H11Protocol):
    """Closes when no request's head arrives in time, so that idle clients cannot use up the file descriptors.

    uvicorn's own timer runs only after a reply, and a single byte stops it.
    """

    _timer: asyncio.TimerHandle

    def connection_made(self, transport: Any) -> None:
        super().connection_made(transport)
        self._timer = self._expect_request()

    def on_response_complete(self) -> None:
        self._timer.cancel()
        self._timer = self._expect_request()
        super().on_response_complete()

    def connection_lost(self, exc: Exception | None) -> None:
        self._timer.cancel()
        super().connection_lost(exc)

    def _expect_request(self) -> asyncio.TimerHandle:
        last = self.cycle
        return self.loop.call_later(_HEAD_TIMEOUT_S, lambda: self.transport.close() if self.cycle is last else None)
