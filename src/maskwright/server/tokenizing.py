"""`/tokenize` and `/detokenize`, in vLLM's shapes."""

from pydantic import ConfigDict

from maskwright.server.errors import ApiError
from maskwright.server.handler import GenerationHandler
from maskwright.server.protocols.body import ChatBody, CompletionBody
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


def tokenize(completions: GenerationHandler, raw: bytes) -> JsonResponse:
    """The very tokens that a completion of this body would show the model, even if they exceed its context."""
    data = read_json(raw)
    body = validate(data, TokenizeBody)
    completions.check_model(body.model)
    if (body.prompt is None) == (data.get("messages") is None):
        raise ApiError("the request needs either prompt or messages", "prompt")
    _, [task] = validate(data, ChatBody if body.prompt is None else CompletionBody).tasks(completions.defaults)
    runtime = completions.runtime
    tokens = runtime.prompt_ids(task)
    names = runtime.tokenizer.convert_ids_to_tokens(tokens) if body.return_token_strs else None
    limit = runtime.engine.max_model_len
    return JsonResponse({"count": len(tokens), "max_model_len": limit, "tokens": tokens, "token_strs": names})


def detokenize(completions: GenerationHandler, raw: bytes) -> JsonResponse:
    body = read_body(raw, DetokenizeBody)
    completions.check_model(body.model)
    size = completions.runtime.vocabulary.size
    for index, token in enumerate(body.tokens):
        if not 0 <= token < size:
            raise ApiError(f"tokens[{index}] must be a token id from 0 to {size - 1}", f"tokens[{index}]")
    text = completions.runtime.tokenizer.decode(body.tokens, clean_up_tokenization_spaces=False)
    return JsonResponse({"prompt": text})
