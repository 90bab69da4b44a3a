"""JSON and server-sent events on the wire, and noticing a client's disconnect."""

import asyncio
import json
from collections.abc import AsyncGenerator, Awaitable, Mapping
from contextlib import AsyncExitStack, aclosing
from typing import Any, TypeVar

from fastapi.responses import JSONResponse, StreamingResponse
from starlette.types import ASGIApp, Receive, Scope, Send

from maskwright.server.errors import ApiError

CLEANUP = "maskwright.cleanup"

T = TypeVar("T")


def encode_json(value: Any) -> bytes:
    # ASCII only: some clients split an event stream at U+2028 too, and an error may quote a lone surrogate.
    return json.dumps(value, allow_nan=False, separators=(",", ":")).encode()


class JsonResponse(JSONResponse):
    def render(self, content: Any) -> bytes:
        return encode_json(content)


def speaks_anthropic(scope: Scope) -> bool:
    return "/v1/messages" in scope["path"]


class ErrorResponse(JsonResponse):
    """An error in the shape that the route's clients expect."""

    def __init__(self, error: Exception, headers: Mapping[str, str] | None = None) -> None:
        self._refusal = refusal = ApiError.of(error)
        self._headers_given = headers or refusal.headers
        super().__init__(refusal.body(), refusal.status, self._headers_given)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if speaks_anthropic(scope):
            await JsonResponse(self._refusal.anthropic_body(), self.status_code, self._headers_given)(
                scope, receive, send
            )
        else:
            await super().__call__(scope, receive, send)


class CleanupMiddleware:
    """Puts an exit stack in the scope, under `CLEANUP`, which closes when the response has ended, however it did.

    What a stream needs belongs there, since a generator that never started would run no `finally`.
    """

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async with AsyncExitStack() as scope[CLEANUP]:
            await self._app(scope, receive, send)


class EventStream(StreamingResponse):
    """Server-sent events. If they are `named`, each has its `type` as its name; if not, `[DONE]` follows them."""

    def __init__(self, events: AsyncGenerator[Any], named: bool) -> None:
        self._frames = _frames(events, named)
        headers = {"Cache-Control": "no-cache", "X-Accel-Buffering": "no"}
        super().__init__(self._frames, media_type="text/event-stream", headers=headers)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        # Starlette may notice a disconnect only at the next write, and leaves generators to the garbage collector.
        async with aclosing(self._frames):
            await unless_hung_up(receive, self.stream_response(send))


async def _frames(events: AsyncGenerator[Any], named: bool) -> AsyncGenerator[bytes]:
    async with aclosing(events):
        async for event in events:
            name = b"event: %b\n" % event["type"].encode() if named else b""
            yield b"%bdata: %b\n\n" % (name, encode_json(event))
    if not named:
        yield b"data: [DONE]\n\n"


async def unless_hung_up(receive: Receive, work: Awaitable[T]) -> T | None:
    """The result of `work`. If the client goes first, `work` is cancelled and the result is None."""

    async def hang_up() -> None:
        while (await receive())["type"] != "http.disconnect":
            pass

    working, watching = asyncio.ensure_future(work), asyncio.ensure_future(hang_up())
    try:
        await asyncio.wait((working, watching), return_when=asyncio.FIRST_COMPLETED)
    finally:
        working.cancel()
        watching.cancel()
        await asyncio.wait((working, watching))
    return None if working.cancelled() else working.result()
