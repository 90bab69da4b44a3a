"""`/tokenize` and `/detokenize`, in vLLM's shapes."""

from pydantic import ConfigDict

from maskwright.server.errors import ApiError
from maskwright.server.handler import GenerationHandler
from maskwright.server.protocols.chat.body import ChatBody
from maskwright.server.protocols.completions.body import CompletionBody
from maskwright.server.reading import Items, StrictModel, read_body, read_json, validate
from maskwright.server.transport import JsonResponse


class _Body(StrictModel):
    model_config = ConfigDict(extra="ignore")

    model: str | None = None


class TokenizeBody(_Body):
    prompt: str | None = None
    return_token_strs: bool = False


class DetokenizeBody(_Body):
    tokens: Items[int]


def tokenize(handler: GenerationHandler, raw: bytes) -> JsonResponse:
    """The prompt tokens that a completion of this body would have, even if they exceed the context."""
    data = read_json(raw)
    body = validate(data, TokenizeBody)
    handler.check_model(body.model)
    if (body.prompt is None) == (data.get("messages") is None):
        raise ApiError("the request needs either prompt or messages", "prompt")
    _, [task] = validate(data, ChatBody if body.prompt is None else CompletionBody).tasks(handler.defaults)
    runtime = handler.runtime
    task = runtime.inputs.read_images(task, runtime.info)
    tokens = runtime.inputs.prompt_ids(task, runtime.info.max_model_len, may_overflow=True)
    names = runtime.inputs.tokenizer.convert_ids_to_tokens(tokens) if body.return_token_strs else None
    limit = runtime.info.max_model_len
    return JsonResponse({"count": len(tokens), "max_model_len": limit, "tokens": tokens, "token_strs": names})


def detokenize(handler: GenerationHandler, raw: bytes) -> JsonResponse:
    body = read_body(raw, DetokenizeBody)
    handler.check_model(body.model)
    size = handler.runtime.vocabulary.size
    for index, token in enumerate(body.tokens):
        if not 0 <= token < size:
            raise ApiError(f"tokens[{index}] must be a token id from 0 to {size - 1}", f"tokens[{index}]")
    text = handler.runtime.inputs.tokenizer.decode(body.tokens, clean_up_tokenization_spaces=False)
    return JsonResponse({"prompt": text})
