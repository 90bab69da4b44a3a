"""The routes."""

import time
from collections.abc import Awaitable, Callable, Sequence
from functools import cache, partial
from math import inf
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.responses import HTMLResponse, PlainTextResponse
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from maskwright.engine import EngineStopped
from maskwright.runtime import GuidedOptions, Runtime
from maskwright.runtime.limiter import Limiter
from maskwright.server.diagnosing import DiagnoseHandler
from maskwright.server.errors import ApiError
from maskwright.server.executors import run_in
from maskwright.server.handler import B, GenerationHandler, NewFormatter
from maskwright.server.openapi import describe
from maskwright.server.page import page
from maskwright.server.pooling import PoolingHandler
from maskwright.server.protocols.body import MAX_SEQUENCES
from maskwright.server.protocols.chat.body import ChatBody
from maskwright.server.protocols.chat.formatter import ChatFormatter
from maskwright.server.protocols.completions.body import CompletionBody
from maskwright.server.protocols.completions.formatter import CompletionFormatter
from maskwright.server.protocols.messages.body import CountTokensBody, MessagesBody
from maskwright.server.protocols.messages.formatter import MessagesFormatter
from maskwright.server.protocols.pooling.embeddings import EmbeddingsBody
from maskwright.server.protocols.pooling.rerank import RerankBody
from maskwright.server.protocols.responses.body import ResponsesBody
from maskwright.server.protocols.responses.formatter import ResponsesFormatter
from maskwright.server.reading import StrictModel
from maskwright.server.tokenizing import DetokenizeBody, TokenizeBody, count_tokens, detokenize, tokenize
from maskwright.server.transport import CleanupMiddleware, ErrorResponse, JsonResponse, unless_hung_up
from maskwright.version import __version__

_CLIENT_GONE = 499  # nginx's status for it; nobody is left to read the reply
_MAX_REQUEST_PROMPT_TOKENS = 1 << 25
_MAX_UNREAD = 500_000  # each logprob or chunk takes some hundred bytes
_BODIES: dict[str, tuple[type[StrictModel], ...]] = {
    "/v1/chat/completions": (ChatBody,),
    "/v1/completions": (CompletionBody,),
    "/v1/responses": (ResponsesBody,),
    "/v1/messages": (MessagesBody,),
    "/v1/messages/count_tokens": (CountTokensBody,),
    "/v1/embeddings": (EmbeddingsBody,),
    "/v1/rerank": (RerankBody,),
    "/v1/diagnose": (ChatBody, CompletionBody),
    "/tokenize": (TokenizeBody, ChatBody),
    "/detokenize": (DetokenizeBody,),
}


def create_app(
    runtime: Runtime,
    model_names: Sequence[str],
    defaults: GuidedOptions | None = None,
    max_queued: int | None = None,
    can_diagnose: bool = True,
) -> FastAPI:
    """The API over `runtime`, which the caller closes. `defaults` fill in what `guided_options` leave out.

    With `max_queued`, a request gets a 429 if it would make more sequences than that, or the compiler is busy.
    """
    runtime.limiter = Limiter(max_queued or inf, MAX_SEQUENCES, _MAX_REQUEST_PROMPT_TOKENS, _MAX_UNREAD)
    if max_queued is not None:
        runtime.guides.shed_load()
    handler = GenerationHandler(runtime, model_names, defaults or GuidedOptions())
    doctor = DiagnoseHandler(handler)
    metrics = runtime.metrics
    pooling = PoolingHandler(runtime.pooling, Limiter(max_queued or inf), metrics, handler.executors)
    started = int(time.time())
    app = FastAPI(title="Maskwright", version=__version__, openapi_url=None)
    app.add_middleware(CleanupMiddleware)

    async def respond(request: Request, answer: Callable[[bytes], Awaitable[Response]]) -> Response:
        try:
            response = await unless_hung_up(request.receive, answer(await request.body()))
        except ClientDisconnect:
            response = None
        except Exception as error:  # a refusal; `Generation` counts the errors that come later
            metrics.errors.labels((refusal := ApiError.of(error)).code).inc()
            return ErrorResponse(refusal)
        return response or Response(status_code=_CLIENT_GONE)

    def generate(request: Request, kind: type[B], new_formatter: NewFormatter[B]) -> Awaitable[Response]:
        return respond(request, partial(handler.answer, kind, new_formatter, request.scope))

    def card(name: str) -> dict[str, Any]:
        openai = {"id": name, "object": "model", "created": started, "owned_by": "maskwright"}
        # The root is not the checkpoint: that may be a path, which --served-model-name is there to hide.
        base = name if name in pooling.max_model_lens else model_names[0]
        lineage = {"root": name, "parent": base} if name in handler.adapters else {"root": base, "parent": None}
        max_model_len = pooling.max_model_lens.get(name, runtime.info.max_model_len)
        return {**openai, **lineage, "max_model_len": max_model_len, "permission": []}

    def listed_names() -> list[str]:
        return [*handler.served_names, *pooling.max_model_lens]

    @app.get("/", response_class=HTMLResponse)
    def home() -> Response:
        return page(runtime.backend, runtime.info.image_refusal is None)

    @app.post("/v1/chat/completions")
    async def chat_completion(request: Request) -> Response:
        return await generate(request, ChatBody, ChatFormatter)

    @app.post("/v1/completions")
    async def text_completion(request: Request) -> Response:
        return await generate(request, CompletionBody, CompletionFormatter)

    @app.post("/v1/responses")
    async def response(request: Request) -> Response:
        return await generate(request, ResponsesBody, ResponsesFormatter)

    @app.post("/v1/messages")
    async def message(request: Request) -> Response:
        return await generate(request, MessagesBody, MessagesFormatter)

    @app.post("/v1/messages/count_tokens")
    async def token_count(request: Request) -> Response:
        return await respond(request, partial(count_tokens, handler))

    @app.post("/v1/embeddings", include_in_schema="embed" in pooling.tasks)
    async def embeddings(request: Request) -> Response:
        return await respond(request, partial(pooling.answer, EmbeddingsBody))

    @app.post("/v1/rerank", include_in_schema="rerank" in pooling.tasks)
    @app.post("/v2/rerank", include_in_schema=False)
    @app.post("/rerank", include_in_schema=False)
    async def rerank(request: Request) -> Response:
        return await respond(request, partial(pooling.answer, RerankBody))

    @app.post("/tokenize")
    async def to_tokens(request: Request) -> Response:
        return await respond(request, lambda raw: tokenize(handler, raw))

    @app.post("/detokenize")
    async def to_text(request: Request) -> Response:
        return await respond(request, lambda raw: run_in(handler.executors.of(raw), detokenize, handler, raw))

    @app.post("/v1/diagnose", include_in_schema=can_diagnose)
    async def diagnose(request: Request) -> Response:
        if not can_diagnose:
            raise ApiError("this server was started with --disable-diagnose", code="unknown_route", status=404)
        return await respond(request, doctor.answer)

    @app.get("/v1/models")
    async def models() -> Response:
        return JsonResponse({"object": "list", "data": [card(name) for name in listed_names()]})

    @app.get("/v1/models/{name:path}")
    async def model(name: str) -> Response:
        if name and name not in listed_names():
            raise ApiError.no_such_model(name, listed_names())
        return JsonResponse(card(name)) if name else await models()

    @app.get("/health")
    async def health() -> Response:
        return Response() if runtime.healthy else ErrorResponse(EngineStopped("the engine has stopped"))

    @app.get("/version")
    async def version() -> Response:
        return JsonResponse({"version": __version__})

    @app.get("/metrics", response_class=PlainTextResponse)
    def measures() -> Response:
        return Response(metrics.text(model_names[0]), media_type="text/plain; version=0.0.4; charset=utf-8")

    @app.get("/openapi.json", include_in_schema=False)
    @cache
    def document() -> dict[str, Any]:
        return describe(app, _BODIES)

    @app.exception_handler(ApiError)
    async def refused(_: Request, error: ApiError) -> Response:
        return ErrorResponse(error)

    @app.exception_handler(HTTPException)
    async def no_such_route(request: Request, error: HTTPException) -> Response:
        message = f"{error.detail}: {request.method} {request.scope['path']}"
        return ErrorResponse(ApiError(message, code="unknown_route", status=error.status_code), error.headers)

    return app
