"""JSON and server-sent events on the wire, and noticing a client's disconnect."""

import asyncio
import json
from collections.abc import AsyncGenerator, Awaitable
from contextlib import AsyncExitStack
from typing import Any, TypeVar

from fastapi.responses import JSONResponse, StreamingResponse
from starlette.types import Receive, Scope, Send

from maskwright.server.errors import ApiError

T = TypeVar("T")


def _encode(value: Any) -> bytes:
    # ASCII only: some clients split an event stream at U+2028 too, and an error may quote a lone surrogate.
    return json.dumps(value, allow_nan=False, separators=(",", ":")).encode()


class JsonResponse(JSONResponse):
    def render(self, content: Any) -> bytes:
        return _encode(content)


def error_response(error: Exception) -> JsonResponse:
    refusal = ApiError.of(error)
    return JsonResponse(refusal.body(), refusal.status, refusal.headers)


class EventStream(StreamingResponse):
    """Sends `events` as server-sent events: each under its `type` if they are `named`, or else followed by `[DONE]`.

    It runs `cleanup` however the response ends. A generator that never started would run no `finally`.
    """

    def __init__(self, events: AsyncGenerator[Any], named: bool, cleanup: AsyncExitStack | None = None) -> None:
        frames = _frames(events, named)
        self._cleanup = cleanup or AsyncExitStack()
        self._cleanup.push_async_callback(events.aclose)
        self._cleanup.push_async_callback(frames.aclose)
        headers = {"Cache-Control": "no-cache", "X-Accel-Buffering": "no"}
        super().__init__(frames, media_type="text/event-stream", headers=headers)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        # Starlette may notice a disconnect only at the next write, and leaves generators to the garbage collector.
        async with self._cleanup:
            await unless_hung_up(receive, self.stream_response(send))


async def _frames(events: AsyncGenerator[Any], named: bool) -> AsyncGenerator[bytes]:
    async for event in events:
        name = b"event: %b\n" % event["type"].encode() if named else b""
        yield b"%bdata: %b\n\n" % (name, _encode(event))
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
