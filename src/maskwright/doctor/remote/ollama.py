"""Ollama's `/api/generate` in the terms of `/v1/completions`, which there applies the chat template."""

from typing import Any

from maskwright.guided import JsonSchema

GENERATE = "../api/generate"

_OPTIONS = {
    **{name: name for name in ("temperature", "top_p", "seed", "presence_penalty", "frequency_penalty")},
    "max_tokens": "num_predict",
    "repetition_penalty": "repeat_penalty",
}


def generate_body(completion: dict[str, Any], constraint: object) -> dict[str, Any]:
    options = {own: completion[name] for name, own in _OPTIONS.items() if completion.get(name) is not None}
    if stop := completion.get("stop"):
        options["stop"] = [stop] if isinstance(stop, str) else stop
    body = {name: completion.get(name) for name in ("model", "prompt")}
    body |= {"raw": True, "stream": bool(completion.get("stream")), "options": options}
    if top := completion.get("logprobs"):
        body |= {"logprobs": True, "top_logprobs": top}
    if isinstance(constraint, JsonSchema):
        body["format"] = constraint.schema
    return body


def as_completion(reply: dict[str, Any]) -> dict[str, Any]:
    """Takes a whole reply, or one line of a stream."""
    choice = {"text": reply["response"], "finish_reason": reply.get("done_reason")}
    usage = {"prompt_tokens": reply.get("prompt_eval_count"), "completion_tokens": reply.get("eval_count")}
    return {"choices": [choice | {"logprobs": {"content": reply.get("logprobs")}}], "usage": usage}
