"""The requests, and the verdict that each must get on each set-up of each server. The verdicts are model-labelled.

A set-up is what a server's own settings can do to SmolLM2-135M-Instruct. The first of each server is its default.
"""

from typing import Any, NamedTuple

Body = dict[str, Any]

VICUNA = (
    "A chat between a curious user and an artificial intelligence assistant. "
    "{% for m in messages %}{{ m.role | upper }}: {{ m.content }} {% endfor %}ASSISTANT:"
)
NO_GENERATION_PROMPT = "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
LINEAR_ROPE = '{"rope_parameters": {"rope_type": "linear", "factor": 4.0, "rope_theta": 100000}}'
WRONG_EPSILON = "llama.attention.layer_norm_rms_epsilon=float:1.0"
ENDS_AT_ONCE = '{"sequence_bias": [[[2], 100.0]]}'
NO_WHITESPACE = '{"backend": "xgrammar", "disable_any_whitespace": true}'


def ask(question: str, **fields: Any) -> Body:
    return {"messages": [{"role": "user", "content": question}], "temperature": 0, "max_tokens": 96, **fields}


def record(**properties: Any) -> Body:
    return {"type": "object", "properties": properties, "required": [*properties], "additionalProperties": False}


def as_json(**properties: Any) -> Body:
    return {"response_format": {"type": "json_schema", "json_schema": {"name": "r", "schema": record(**properties)}}}


def ledger(entries: int) -> str:
    lines = (f"Crate {number} left the harbour on day {number * 7 % 31}." for number in range(entries))
    return f"The password is walnut. {' '.join(lines)} What is the password?"


STRING, INTEGER = {"type": "string"}, {"type": "integer"}
WEATHER = {"type": "function", "function": {"name": "weather", "parameters": record(city=STRING)}}
REQUESTS: dict[str, Body] = {
    "question": ask("What is the capital of Italy?"),
    "hi, streamed": ask("Hi", stream=True, max_tokens=None),
    "sampled": ask("Who wrote Hamlet?", temperature=0.3, seed=1, max_tokens=512),
    "schema": ask("Ann is 34 years old. How old is she? Reply in JSON.", **as_json(age=INTEGER)),
    "code": {"prompt": "def add(a, b):\n    return", "temperature": 0, "max_tokens": 24, "stop": ["\n"]},
    "three tokens": ask("What is the capital of Italy?", max_tokens=3),
    "over the context": ask("What is the capital of Italy?", max_tokens=4096),
    "list": ask("Name three fruits, one on each line."),
    "700 tokens": ask(ledger(55), **as_json(password=STRING)),
    "2,600 tokens": ask(ledger(190)),
    "ill-fitting schema": ask("Who wrote Hamlet?", **as_json(author={"type": "array", "items": INTEGER})),
    "bias for newlines": ask("Who wrote Hamlet?", logit_bias={"198": 12}, **as_json(author=STRING)),
    "guided_json": ask("Who wrote Hamlet?", guided_json=record(author=STRING)),
    "type int": ask("How old is Ann?", **as_json(age={"type": "int"})),
    "tools": ask("What is the weather in Oslo?", tools=[WEATHER]),
}


class Setup(NamedTuple):
    name: str
    verdicts: dict[str, str]
    """By request."""
    flags: tuple[str, ...] = ()
    """For Ollama, lines of a Modelfile."""
    files: dict[str, str] | None = None
    """Files to put in a copy of the checkpoint. JSON is merged into the file that is there."""
    weights: str | None = None
    """A type for `llama-quantize`."""


def all_are(verdict: str, *requests: str) -> dict[str, str]:
    return dict.fromkeys(requests, verdict)


SETUPS = {
    "vllm": [
        Setup(
            "default",
            all_are("healthy", "question", "schema", "code")
            | all_are("guide", "ill-fitting schema", "bias for newlines", "guided_json")
            | all_are("budget", "three tokens", "over the context", "2,600 tokens")
            | {"type int": "prompt", "tools": "template"},
        ),
        Setup(
            "no whitespace, tool parser",
            {"schema": "healthy", "bias for newlines": "healthy", "tools": "template"},
            ("--structured-outputs-config", NO_WHITESPACE, "--enable-auto-tool-choice", "--tool-call-parser", "hermes"),
        ),
        Setup("Vicuna's template", all_are("template", "hi, streamed", "list"), ("--chat-template", VICUNA)),
        Setup("scaled RoPE", all_are("engine", "code", "schema"), ("--hf-overrides", LINEAR_ROPE)),
    ],
    "llama.cpp": [
        Setup(
            "default",
            all_are("healthy", "hi, streamed", "schema", "sampled")
            | {"guided_json": "guide", "2,600 tokens": "budget", "type int": "prompt", "tools": "template"},
        ),
        Setup("Q8_0", all_are("healthy", "question"), weights="Q8_0"),
        Setup("Q4_0", {"schema": "healthy", "code": "healthy", "three tokens": "budget"}, weights="Q4_0"),
        Setup("Vicuna's template", all_are("template", "hi, streamed"), ("--no-jinja", "--chat-template", "vicuna")),
        Setup("no generation prompt", all_are("template", "question"), ("--chat-template", NO_GENERATION_PROMPT)),
        Setup("no end of turn", all_are("template", "question"), ("--ignore-eos",)),
        Setup("at most 4 tokens", all_are("budget", "hi, streamed"), ("--predict", "4")),
        Setup("wrong epsilon", all_are("engine", "question"), ("--override-kv", WRONG_EPSILON)),
        Setup("wrong RoPE base", all_are("engine", "list"), ("--rope-freq-base", "1000")),
        Setup("scaled RoPE, Q4_K_M", all_are("engine", "code"), ("--rope-freq-scale", "0.25"), weights="Q4_K_M"),
    ],
    "ollama": [
        Setup(
            "default",
            all_are("healthy", "sampled", "schema", "700 tokens")
            | {"guided_json": "guide", "three tokens": "budget", "type int": "prompt"}
            | all_are("template", "code", "tools"),
        ),
        Setup("Q4_K_M", all_are("healthy", "schema", "sampled"), weights="Q4_K_M"),
        Setup("context of 512", {"700 tokens": "budget", "schema": "healthy"}, ("PARAMETER num_ctx 512",)),
        Setup("at most 4 tokens", all_are("budget", "hi, streamed"), ("PARAMETER num_predict 4",)),
        Setup("no template", all_are("template", "question", "hi, streamed"), ("TEMPLATE {{ .Prompt }}",)),
        Setup("stops at a line's end", all_are("template", "list"), ('PARAMETER stop """\n"""',)),
    ],
    "transformers": [
        Setup(
            "default",
            all_are("healthy", "question", "hi, streamed", "code")
            | all_are("guide", "schema", "guided_json")
            | {"three tokens": "budget", "tools": "template"},
        ),
        Setup("Vicuna's template", all_are("template", "hi, streamed"), files={"chat_template.jinja": VICUNA}),
        Setup("no end of turn", {"question": "template"}, files={"generation_config.json": '{"eos_token_id": 0}'}),
        Setup("ends at once", {"question": "engine"}, files={"generation_config.json": ENDS_AT_ONCE}),
        Setup("scaled RoPE", all_are("engine", "question", "code"), files={"config.json": LINEAR_ROPE}),
    ],
    "fastchat": [
        Setup("default", all_are("template", "hi, streamed", "question") | {"schema": "guide", "code": "healthy"}),
        Setup(
            "a ChatML template",
            all_are("healthy", "question", "hi, streamed") | {"schema": "guide", "three tokens": "budget"},
            ("--conv-template", "dolphin-2.2.1-mistral-7b"),
        ),
        Setup("Vicuna's template", all_are("template", "hi, streamed", "list"), ("--conv-template", "vicuna_v1.1")),
        Setup(
            "scaled RoPE",
            all_are("engine", "question"),
            files={"config.json": '{"rope_scaling": {"rope_type": "linear", "factor": 4.0}}'},
        ),
    ],
}
