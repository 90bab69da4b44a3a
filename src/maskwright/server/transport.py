"""JSON and server-sent events on the wire, and noticing that the client has gone."""

import asyncio
import json
from collections.abc import AsyncGenerator, Awaitable
from contextlib import aclosing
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


class EventStream(StreamingResponse):
    """Sends each of `chunks` as an event, an error event if they raise, and then `[DONE]`.

    Chunks that are `named` give their events their `type` as a name, and tell of errors and the end themselves.
    """

    def __init__(self, chunks: AsyncGenerator[Any], named: bool = False) -> None:
        self._events = _named_events(chunks) if named else _events(chunks)
        headers = {"Cache-Control": "no-cache", "X-Accel-Buffering": "no"}
        super().__init__(self._events, media_type="text/event-stream", headers=headers)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        # Starlette may notice a hang-up only at the next write, and leaves the generator to the garbage collector.
        async with aclosing(self._events):
            await unless_hung_up(receive, self.stream_response(send))


async def _events(chunks: AsyncGenerator[Any]) -> AsyncGenerator[bytes]:
    async with aclosing(chunks):
        try:
            async for chunk in chunks:
                yield b"data: %b\n\n" % _encode(chunk)
        except Exception as error:
            yield b"data: %b\n\n" % _encode(ApiError.of(error).body())
    yield b"data: [DONE]\n\n"


async def _named_events(chunks: AsyncGenerator[Any]) -> AsyncGenerator[bytes]:
    async with aclosing(chunks):
        async for chunk in chunks:
            yield b"event: %b\ndata: %b\n\n" % (chunk["type"].encode(), _encode(chunk))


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
