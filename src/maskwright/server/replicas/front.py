"""The client-facing ASGI app, which proxies each request to a replica."""

from collections.abc import AsyncGenerator, Sequence
from contextlib import suppress
from typing import Any

from starlette.datastructures import Headers
from starlette.requests import ClientDisconnect, Request
from starlette.types import Message, Receive, Scope, Send

from maskwright.engine import EngineStopped
from maskwright.server.errors import ApiError
from maskwright.server.replicas.link import Link
from maskwright.server.replicas.metrics import gather_metrics
from maskwright.server.replicas.routing import affinity_key, choose
from maskwright.server.transport import ErrorResponse, EventStream, speaks_anthropic, unless_hung_up


class Front:
    """Buffers each request body, so it must run behind `AdmissionMiddleware`, which limits the size."""

    def __init__(self, links: Sequence[Link]) -> None:
        self._links = links

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return
        reply = _Reply(send)
        try:
            with suppress(ClientDisconnect):
                # The middleware skips the size check for some of these, and no route reads their bodies.
                body = b"" if scope["method"] in ("GET", "HEAD") else await Request(scope, receive).body()
                await unless_hung_up(receive, self._forward(scope, body, reply.send))
        except Exception as error:
            await reply.fail(ApiError.of(error), scope, receive)

    async def _forward(self, scope: Scope, body: bytes, send: Send) -> None:
        up = {link.number: link for link in self._links if link.is_up}
        if not up:
            raise EngineStopped("no replica is up; they are being replaced")
        if scope["path"] == "/metrics":
            await gather_metrics(list(up.values()), scope, send)
        else:
            number = choose(affinity_key(body), {number: link.load for number, link in up.items()})
            await up[number].exchange(scope, body, send)


class _Reply:
    """Tracks how much of the response was sent, which decides how an error can be reported."""

    def __init__(self, send: Send) -> None:
        self._send = send
        self._is_started = self._is_stream = self._has_named_events = self._is_complete = False
        self._events = 0

    async def send(self, message: Message) -> None:
        await self._send(message)
        if message["type"] == "http.response.start":
            self._is_started = True
            self._is_stream = Headers(raw=message["headers"]).get("content-type", "").startswith("text/event-stream")
        else:
            body = message.get("body", b"")
            self._events += body.count(b"\n\n")
            self._has_named_events |= body.startswith(b"event:")
            self._is_complete = not message.get("more_body")

    async def fail(self, error: ApiError, scope: Scope, receive: Receive) -> None:
        """Sends an error response or event. A partial unstreamed body is left, and the server closes the connection."""
        if not self._is_started:
            await ErrorResponse(error)(scope, receive, self._send)
        elif self._is_stream and not self._is_complete:
            await EventStream(self._error_event(error, scope), self._has_named_events).stream_response(self._send_body)

    async def _error_event(self, error: ApiError, scope: Scope) -> AsyncGenerator[dict[str, Any]]:
        if speaks_anthropic(scope):
            yield error.anthropic_body()
        else:
            yield error.event(self._events) if self._has_named_events else error.body()

    async def _send_body(self, message: Message) -> None:
        if message["type"] == "http.response.body":
            await self._send(message)
