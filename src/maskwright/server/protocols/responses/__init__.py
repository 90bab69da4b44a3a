"""`/v1/responses`, with no stored state: a request becomes a chat, and the chat's reply becomes a response."""

from collections.abc import AsyncGenerator
from contextlib import aclosing

from fastapi import Response

from maskwright.server.errors import ApiError
from maskwright.server.handler import GenerationHandler
from maskwright.server.protocols.body import ChatBody
from maskwright.server.protocols.formatter import Json
from maskwright.server.protocols.responses.body import ResponsesBody, in_own_terms
from maskwright.server.protocols.responses.formatter import ResponsesFormatter
from maskwright.server.reading import read_body
from maskwright.server.transport import EventStream, JsonResponse


async def answer(completions: GenerationHandler, raw: bytes) -> Response:
    lane = completions.lanes.of(raw)
    body = await lane.run(read_body, raw, ResponsesBody)
    request = await lane.run(body.as_chat)
    reply = ResponsesFormatter(completions.model_names[0], await lane.run(body.settings))
    try:
        chat = await completions.complete(request, ChatBody, lane)
    except Exception as error:
        raise in_own_terms(ApiError.of(error)) from None
    if isinstance(chat, dict):
        return JsonResponse(reply.whole(chat))
    return EventStream(_events(reply, chat), named=True)


async def _events(reply: ResponsesFormatter, chunks: AsyncGenerator[Json]) -> AsyncGenerator[Json]:
    async with aclosing(chunks):
        for event in reply.start():
            yield event
        try:
            async for chunk in chunks:
                for event in reply.feed(chunk):
                    yield event
        except Exception as error:
            ending = reply.fail(ApiError.of(error))
        else:
            ending = reply.finish()
    for event in ending:
        yield event
