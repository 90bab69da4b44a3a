"""Fronts that behave as real servers were seen to. `benchmarks/doctor` runs the real ones."""

import json

from doctor.foreign import Answer, foreign, guides, no_completions, no_logprobs, no_token_prompts, refusal


def ignores(*fields):
    def quirk(body):
        for name in [name for name in body if name.startswith(fields)]:
            del body[name]

    return quirk


def vllm(upstream, *quirks, whitespace="any"):
    """0.35: it reads no `guided_*` field, and takes its whitespace from its own settings."""
    routes = {
        "/version": lambda _: {"version": "0.35.0"},
        "/tokenize": lambda body: upstream.post("/tokenize", json={"messages": body["messages"]}).json(),
    }
    return foreign(upstream, ignores("guided_"), guides(whitespace), *quirks, owner="vllm", routes=routes)


def ollama(upstream, *quirks, context=None):
    """0.24: `/v1/completions` applies the chat template, and a message is cut in silence to `context` characters."""

    def templates(body):
        if "prompt" in body:
            body["prompt"] = render([{"role": "user", "content": body["prompt"]}])
            ignores("response_format", "logprobs")(body)

    def cuts(body):
        for message in body.get("messages", ()) if context else ():
            message["content"] = message["content"][-context:]

    def render(messages):
        tokens = upstream.post("/tokenize", json={"messages": messages}).json()["tokens"]
        return upstream.post("/detokenize", json={"tokens": tokens}).json()["prompt"]

    def generate(body):
        options, top = body["options"], body.get("top_logprobs")
        request = {"prompt": body["prompt"], "max_tokens": options["num_predict"], "temperature": 0, "logprobs": top}
        reply = upstream.post("/v1/completions", json=request | {"guided_json": body.get("format")}).json()
        [choice], usage = reply["choices"], reply["usage"]
        told = choice["logprobs"] or {"tokens": [], "token_logprobs": [], "top_logprobs": []}
        logprobs = [
            {"token": token, "logprob": own, "top_logprobs": [{"token": k, "logprob": v} for k, v in rivals.items()]}
            for token, own, rivals in zip(told["tokens"], told["token_logprobs"], told["top_logprobs"], strict=True)
        ]
        counts = {"prompt_eval_count": usage["prompt_tokens"], "eval_count": usage["completion_tokens"]}
        line = {"response": choice["text"], "done": True, "done_reason": choice["finish_reason"], "logprobs": logprobs}
        raise Answer(200, json.dumps(line | counts) + "\n", f"application/{'x-nd' * body['stream']}json")

    routes = {
        "/api/ps": lambda _: {"models": [{"name": "first:latest", "context_length": 512}]},
        "/api/generate": generate,
        "/api/chat": lambda body: {"_debug_info": {"rendered_template": render(body["messages"])}},
    }
    own = (no_token_prompts, templates, cuts, ignores("guided_", "logit_bias", "stop_token_ids"))
    return foreign(upstream, *own, *quirks, owner="library", routes=routes)


def transformers_serve(upstream, *quirks):
    """5.27: no logprobs, a 422 for an unknown field, and a `response_format` that a chat ignores."""

    def checks(body):
        extra = {name for name in body if name.startswith(("guided_", "structured_", "json_", "stop_", "repetition_"))}
        if extra := extra | (body.keys() & {"response_format"} if "prompt" in body else set()):
            raise refusal(f"Unexpected fields in the request: {extra}", 422)

    return foreign(upstream, checks, no_logprobs, no_token_prompts, ignores("response_format", "tool"), *quirks)


def fastchat(upstream, *quirks):
    """0.2.36 on a model that it does not know: a long example goes before each chat, and no constraint is read."""

    def one_shot(body):
        if isinstance(body.get("prompt"), list):
            raise Answer(500, "Internal Server Error", "text/plain")
        if "messages" in body:
            no_logprobs(body)
            example = [{"role": "user", "content": "Ideas for a party?"}, {"role": "assistant", "content": "Go. " * 60}]
            body["messages"] = example + body["messages"]

    unread = ignores("response_format", "guided_", "structured_", "json_", "tool")
    return foreign(upstream, one_shot, unread, *quirks, owner="fastchat")


def lmdeploy(upstream, *quirks):
    """As read in 0.16's source: a streamed completion with logprobs breaks off."""

    def breaks(body):
        if "prompt" in body and body.get("stream") and body.get("logprobs"):
            raise Answer(200, "", "text/event-stream")

    return foreign(upstream, breaks, *quirks)


def bare(upstream, *quirks):
    """A chat route that gives only the text and `usage`."""
    return foreign(upstream, no_completions, no_logprobs, *quirks)


ALL = [vllm, ollama, transformers_serve, lmdeploy, bare]
"""Those whose default settings are sound."""
