"""The routes."""

import time
from collections.abc import Awaitable, Callable, Sequence
from functools import cache, partial
from typing import TYPE_CHECKING, Any

from fastapi import FastAPI, Request, Response
from fastapi.responses import HTMLResponse, PlainTextResponse
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from maskwright.engine import EngineStopped
from maskwright.runtime import GuidedOptions
from maskwright.server.diagnosing import DiagnoseHandler
from maskwright.server.errors import ApiError
from maskwright.server.handler import GenerationHandler
from maskwright.server.openapi import describe
from maskwright.server.page import page
from maskwright.server.protocols import responses
from maskwright.server.protocols.body import ChatBody, CompletionBody
from maskwright.server.protocols.responses.body import ResponsesBody
from maskwright.server.reading import StrictModel
from maskwright.server.tokenizing import DetokenizeBody, TokenizeBody, detokenize, tokenize
from maskwright.server.transport import JsonResponse, unless_hung_up
from maskwright.version import __version__

if TYPE_CHECKING:
    from maskwright.runtime.runtime import Runtime

_CLIENT_GONE = 499  # nginx's status for it; nobody is left to read the reply
_BODIES: dict[str, tuple[type[StrictModel], ...]] = {
    "/v1/chat/completions": (ChatBody,),
    "/v1/completions": (CompletionBody,),
    "/v1/responses": (ResponsesBody,),
    "/v1/diagnose": (ChatBody, CompletionBody),
    "/tokenize": (TokenizeBody, ChatBody),
    "/detokenize": (DetokenizeBody,),
}


def create_app(
    runtime: "Runtime", model_names: Sequence[str], defaults: GuidedOptions | None = None, max_queued: int | None = None
) -> FastAPI:
    """The API over `runtime`, which the caller closes. `defaults` fill in what `guided_options` leave out.

    With `max_queued`, it turns requests away when the engine has so many sequences, or the compiler is busy.
    """
    completions = GenerationHandler(runtime, model_names, defaults or GuidedOptions(), max_queued)
    if max_queued is not None:
        runtime.guides.shed_load()
    clinic = DiagnoseHandler(completions)
    metrics = runtime.metrics
    started = int(time.time())
    app = FastAPI(title="Maskwright", version=__version__, openapi_url=None)

    async def respond(request: Request, answer: Callable[[bytes], Awaitable[Response]]) -> Response:
        try:
            response = await unless_hung_up(request.receive, answer(await request.body()))
        except ClientDisconnect:
            response = None
        except Exception as error:
            metrics.errors.labels((refusal := ApiError.of(error)).code).inc()
            return _error_response(refusal)
        return response or Response(status_code=_CLIENT_GONE)

    def card(name: str) -> dict[str, Any]:
        openai = {"id": name, "object": "model", "created": started, "owned_by": "maskwright"}
        # The root is not the checkpoint: that may be a path, which --served-model-name is there to hide.
        lineage = {"root": model_names[0], "parent": None}
        return {**openai, **lineage, "max_model_len": runtime.engine.max_model_len, "permission": []}

    @app.get("/", response_class=HTMLResponse)
    def home() -> Response:
        return page(runtime.backend)

    @app.post("/v1/chat/completions")
    async def chat_completion(request: Request) -> Response:
        return await respond(request, partial(completions.answer, kind=ChatBody))

    @app.post("/v1/completions")
    async def text_completion(request: Request) -> Response:
        return await respond(request, partial(completions.answer, kind=CompletionBody))

    @app.post("/v1/responses")
    async def response(request: Request) -> Response:
        return await respond(request, partial(responses.answer, completions))

    @app.post("/tokenize")
    async def to_tokens(request: Request) -> Response:
        return await respond(request, lambda raw: completions.lanes.of(raw).run(tokenize, completions, raw))

    @app.post("/detokenize")
    async def to_text(request: Request) -> Response:
        return await respond(request, lambda raw: completions.lanes.of(raw).run(detokenize, completions, raw))

    @app.post("/v1/diagnose")
    async def diagnose(request: Request) -> Response:
        return await respond(request, clinic.answer)

    @app.get("/v1/models")
    async def models() -> Response:
        return JsonResponse({"object": "list", "data": [card(name) for name in model_names]})

    @app.get("/v1/models/{name:path}")
    async def model(name: str) -> Response:
        completions.check_model(name)
        return JsonResponse(card(name)) if name else await models()

    @app.get("/health")
    async def health() -> Response:
        return Response() if runtime.engine.healthy else _error_response(EngineStopped("the engine has stopped"))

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
        return _error_response(error)

    @app.exception_handler(HTTPException)
    async def no_such_route(request: Request, error: HTTPException) -> Response:
        message = f"{error.detail}: {request.method} {request.scope['path']}"
        body = ApiError(message, code="unknown_route", status=error.status_code).body()
        return JsonResponse(body, error.status_code, error.headers)

    return app


def _error_response(error: Exception) -> Response:
    refusal = ApiError.of(error)
    return JsonResponse(refusal.body(), refusal.status, refusal.headers)
