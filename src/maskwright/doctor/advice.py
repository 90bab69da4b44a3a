"""Fixes that take a restart, in each server's own words."""

from typing import NamedTuple

_VLLM_GUIDE = """Restart vLLM with --structured-outputs-config '{"backend": "%s", "disable_any_whitespace": true}'."""
_OUR_SERVER = "`maskwright serve MODEL`"


class Advice(NamedTuple):
    """The defaults suit a server that is not known here."""

    template: str = "Render the prompt with the model's own template, generation prompt included, and no other."
    raw_prompt: str = "Send the prompt to a route that adds nothing to it."
    stop: str = "Make the model's end-of-turn token a stop token: it belongs in generation_config.json's eos_token_id."
    stop_string: str = "Take the stop strings that the model's template does not have out of the server's settings."
    context: str = (
        "Give the server a context of at least {tokens} tokens (--max-model-len for vLLM, --ctx-size for llama.cpp, "
        "num_ctx or OLLAMA_CONTEXT_LENGTH for Ollama), or shorten the prompt."
    )
    tools: str = "Give the server a chat template that renders tools, and the parser for this model's calls."
    reasoning: str = (
        "Turn on the server's reasoning parser (--reasoning-parser for vLLM, --reasoning-format for llama.cpp), or "
        "turn the model's reasoning off."
    )
    engine: str = "Use another engine, or another version or set-up of this one."
    whitespace: str | None = None
    """How to restart with bounded whitespace, if the server has such a setting."""
    backend: str | None = None
    """How to restart with another guide backend, likewise."""
    unenforced: str = f"Use a server that enforces constraints, such as {_OUR_SERVER}."
    unenforced_calls: str = f"Use a server that constrains tool calls, such as {_OUR_SERVER}."


UNKNOWN = Advice()
OURS = Advice(
    context="Restart with --max-model-len {tokens}, or shorten the prompt.",
    tools="Restart with a --chat-template that renders tools.",
)
VLLM = Advice(
    template="Restart vLLM without --chat-template, or with the model's own, and keep add_generation_prompt on.",
    stop="Add the model's end-of-turn token to eos_token_id in generation_config.json, or send it in stop_token_ids.",
    context="Restart vLLM with --max-model-len {tokens}, or shorten the prompt.",
    tools="Restart vLLM with --enable-auto-tool-choice, this model's --tool-call-parser, and a --chat-template that "
    "renders tools.",
    engine="Restart vLLM without --hf-overrides and --kv-cache-dtype, with --enforce-eager, or try another version.",
    whitespace=_VLLM_GUIDE % "xgrammar",
    backend=_VLLM_GUIDE % "guidance",
    unenforced="Send the constraint in response_format or structured_outputs: vLLM no longer reads the older fields.",
)
LLAMA_CPP = Advice(
    template="Restart llama-server with --jinja and without --chat-template, or with the model's own template in "
    "--chat-template-file.",
    stop="Restart llama-server without --ignore-eos, and check tokenizer.ggml.eos_token_id in the GGUF file.",
    context="Restart llama-server with --ctx-size {tokens} for each slot, and without a small --predict.",
    tools="Restart llama-server with --jinja and a --chat-template-file that renders tools.",
    engine="Restart llama-server without --rope-*, --override-kv and --cache-type-*, or convert the GGUF file again.",
    unenforced="Send a schema in response_format or json_schema, and any other constraint as GBNF in grammar.",
)
OLLAMA = Advice(
    template="Put the model's own format in the Modelfile's TEMPLATE, and run `ollama create` again.",
    raw_prompt='Send the prompt to /api/generate with "raw": true: Ollama\'s /v1/completions adds a chat template.',
    stop="Add the model's end-of-turn token to the Modelfile as PARAMETER stop, and run `ollama create` again.",
    stop_string="Take the PARAMETER stop lines that are not the template's markers out of the Modelfile.",
    context="Put PARAMETER num_ctx {tokens} in the Modelfile, or restart Ollama with OLLAMA_CONTEXT_LENGTH={tokens}. "
    "Its /v1 routes ignore num_ctx in a request.",
    tools="Give the Modelfile a TEMPLATE that renders .Tools and .ToolCalls, and run `ollama create` again.",
    engine="Pull or convert the model again, and restart Ollama without OLLAMA_KV_CACHE_TYPE, or try another version.",
    unenforced="Send a JSON schema in response_format, to /v1/chat/completions: Ollama reads no other constraint.",
)
FASTCHAT = Advice(
    template="Restart the model worker with a --conv-template in the model's own format: FastChat guesses one from the "
    "model's name, and never reads the checkpoint's.",
    stop="Restart the model worker with a --conv-template whose stop_token_ids has the model's end-of-turn token.",
    context="Shorten the prompt: FastChat takes its context length from the model's config.json.",
    tools=f"FastChat has no tool calls: use a server that has, such as {_OUR_SERVER}.",
)
