"""`/tokenize` and `/detokenize`, in vLLM's shapes, and Anthropic's token count."""

from concurrent.futures import Executor

from maskwright.runtime import Runtime, Task
from maskwright.server.errors import ApiError
from maskwright.server.executors import run_in
from maskwright.server.handler import GenerationHandler
from maskwright.server.protocols.chat.body import ChatBody
from maskwright.server.protocols.completions.body import CompletionBody
from maskwright.server.protocols.messages.body import CountTokensBody
from maskwright.server.reading import Items, LenientModel, read_body, read_json, validate
from maskwright.server.transport import JsonResponse


class _Body(LenientModel):
    model: str | None = None


class TokenizeBody(_Body):
    prompt: str | None = None
    return_token_strs: bool = False


class DetokenizeBody(_Body):
    tokens: Items[int]


async def tokenize(handler: GenerationHandler, raw: bytes) -> JsonResponse:
    """The prompt tokens that a completion of this body would have, even if they exceed the context."""
    body, task, executor = await run_in(handler.executors.of(raw), _read, handler, raw)
    return await run_in(executor, _tokens_of, handler.runtime, task, body.return_token_strs)


async def count_tokens(handler: GenerationHandler, raw: bytes) -> JsonResponse:
    _, _, [task], executor = await run_in(handler.executors.of(raw), handler.read, raw, CountTokensBody)
    return JsonResponse({"input_tokens": len(await run_in(executor, _prompt_of, handler.runtime, task))})


def _read(handler: GenerationHandler, raw: bytes) -> tuple[TokenizeBody, Task, Executor | None]:
    data = read_json(raw)
    body = validate(data, TokenizeBody)
    handler.check_model(body.model)
    if (body.prompt is None) == (data.get("messages") is None):
        raise ApiError("the request needs either prompt or messages", "prompt")
    _, [task] = validate(data, ChatBody if body.prompt is None else CompletionBody).tasks(handler.defaults)
    return body, task, handler.executors.of_tasks(raw, [task])


def _prompt_of(runtime: Runtime, task: Task) -> list[int]:
    task = runtime.inputs.read_images(task, runtime.info)
    return runtime.inputs.prompt_ids(task, runtime.info.max_model_len, may_overflow=True)


def _tokens_of(runtime: Runtime, task: Task, with_names: bool) -> JsonResponse:
    tokens = _prompt_of(runtime, task)
    names = runtime.inputs.tokenizer.convert_ids_to_tokens(tokens) if with_names else None
    limit = runtime.info.max_model_len
    return JsonResponse({"count": len(tokens), "max_model_len": limit, "tokens": tokens, "token_strs": names})


def detokenize(handler: GenerationHandler, raw: bytes) -> JsonResponse:
    body = read_body(raw, DetokenizeBody)
    handler.check_model(body.model)
    size = handler.runtime.vocabulary.size
    for index, token in enumerate(body.tokens):
        if not 0 <= token < size:
            raise ApiError(f"tokens[{index}] must be a token id from 0 to {size - 1}", f"tokens[{index}]")
    text = handler.runtime.inputs.decode(body.tokens)
    return JsonResponse({"prompt": text})
