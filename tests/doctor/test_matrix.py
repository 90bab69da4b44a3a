"""The fault matrix: a real model, faults put in from outside, and the verdict that each must get."""

import copy
from contextlib import closing
from dataclasses import replace

import pytest
import torch
from doctor import dialects, faults, foreign
from doctor.faults import VICUNA
from server.harness import serving
from support.models import REAL_MODEL
from transformers import AutoModelForCausalLM

from maskwright.doctor.reference import Reference
from maskwright.engine import EngineConfig
from maskwright.runtime import Runtime
from maskwright.templates import PromptRenderer

pytestmark = pytest.mark.model

CONTEXT = 1024
CONFIG = EngineConfig(max_model_len=CONTEXT, max_num_seqs=16, skip_self_check=True)


def ask(question, **fields):
    return {"messages": [{"role": "user", "content": question}], "temperature": 0, **fields}


def record(**properties):
    schema = {"type": "object", "properties": properties, "required": [*properties], "additionalProperties": False}
    return {"type": "json_schema", "json_schema": {"name": "reply", "schema": schema}}


STRING, INTEGER = {"type": "string"}, {"type": "integer"}
FLAGS = {"type": "array", "items": {"type": "boolean"}}
ANY_WHITESPACE = {"whitespace": "any", "force_tokens": False}

CAPITAL = ask("What is the capital of France?", max_tokens=24)
GREETING = ask("Hi", max_tokens=24)
SPAIN = ask("What is the capital of Spain?", max_tokens=24)
CITY = ask("Which city has the Colosseum? Reply in JSON.", response_format=record(city=STRING), max_tokens=32)
AGE = ask("Ann is 34 years old. How old is she? Reply in JSON.", response_format=record(age=INTEGER), max_tokens=32)
MOOD = ask("Is this review positive or negative? I loved it.", guided_choice=["positive", "negative"])
YEAR = ask("In which year did the Second World War end?", guided_regex="[0-9]{4}")
COUNT = {"prompt": "One, two, three,", "temperature": 0, "max_tokens": 16, "stop": ["six"]}
UNASKED = ask("What is the capital of France?", response_format=record(answer=STRING, confidence=INTEGER))

HEALTHY = {
    "capital": CAPITAL,
    "greeting": GREETING,
    "spain": SPAIN,
    "streamed": {**GREETING, "stream": True},
    "no limit": ask("What is the capital of Italy?"),
    "sampled": {**CAPITAL, "temperature": 0.3},
    "string": CITY,
    "integer": AGE,
    "json unasked": UNASKED,
    "choice": MOOD,
    "regex": YEAR,
    "grammar": ask("Is the sky blue?", guided_grammar='root ::= ("Yes" | "No") "."'),
    "twenty zeros": ask(
        "List zeros.", guided_json={"type": "array", "items": {"const": 0}, "minItems": 20, "maxItems": 20}
    ),
    "completion": COUNT,
    "whole context as budget": {**CAPITAL, "max_tokens": CONTEXT},
}


def each(**cases):
    return pytest.mark.parametrize("body", cases.values(), ids=cases)


@pytest.fixture(scope="module")
def weights():
    return AutoModelForCausalLM.from_pretrained(REAL_MODEL, dtype=torch.float32)


@pytest.fixture(scope="module")
def reference(weights, real_tokenizer):
    return Reference(weights, real_tokenizer)


@pytest.fixture(scope="module")
def server(weights, real_tokenizer):
    with serving(copy.deepcopy(weights), real_tokenizer, config=CONFIG) as server:
        yield server


@pytest.fixture
def expect(server, reference):
    """Diagnoses the engine in this process, or through a foreign front with `quirks`."""

    def check(verdict, body, *, quirks=None, runtime=server.runtime, reference=reference):
        if quirks is None:
            diagnosis = faults.diagnose(runtime, body, reference)
        else:
            with foreign.foreign(server.client, *quirks) as front:
                diagnosis = front.diagnose(body, reference)
        assert diagnosis.verdict == verdict, "\n".join(map(str, [diagnosis, *diagnosis.evidence]))
        assert (diagnosis.fix is None) == (verdict in ("healthy", "model"))
        return diagnosis

    return check


@each(**HEALTHY)
def test_healthy(expect, body):
    expect("healthy", body)


@pytest.mark.parametrize("quirks", [[], [foreign.no_logprobs, foreign.no_token_prompts]], ids=["full", "bare"])
def test_healthy_from_outside(expect, quirks):
    assert "agrees with plain transformers" in expect("healthy", CITY, quirks=quirks).summary


def test_the_rounding_of_int4_is_no_fault(expect, reference, weights, real_tokenizer):
    with serving(copy.deepcopy(weights), real_tokenizer, config=replace(CONFIG, quantization="int4")) as rounded:
        for body in (CITY, AGE, GREETING):
            expect("healthy", body, runtime=rounded.runtime)
        for dialect in (dialects.ollama, dialects.bare):
            with dialect(rounded.client) as front:
                assert front.diagnose(AGE, reference).verdict == "healthy"


# Model and engine


@pytest.fixture(scope="module")
def spoiled(request, weights, real_tokenizer):
    """A runtime whose weights were tampered with, and a reference with the same ones."""
    model = copy.deepcopy(weights)
    request.param(model)
    twin = Reference(copy.deepcopy(model), real_tokenizer) if request.param in (faults.poison, scramble) else None
    with closing(Runtime.from_model(model, real_tokenizer, CONFIG)) as runtime:
        yield runtime, twin


def one_layer_of_kv_heads(model):
    faults.rotate_kv_heads(model, slice(10, 11))


def scramble(model):
    faults.rotate_kv_heads(model, slice(None))


@pytest.mark.parametrize("spoiled", [one_layer_of_kv_heads, scramble, faults.poison], indirect=True)
@each(chat=CAPITAL, json=AGE)
def test_spoiled_weights(expect, spoiled, body):
    """They are the engine's fault if it alone has them, and the model's if the checkpoint does."""
    runtime, twin = spoiled
    assert "plain transformers runs this model" in expect("engine", body, runtime=runtime).fix
    if twin is not None and body is CAPITAL:
        expect("model", body, runtime=runtime, reference=twin)


@pytest.mark.parametrize(
    ("position", "body"),
    [(lambda own: own - 1, CAPITAL), (lambda own: own - 1, MOOD), (lambda own: 20, AGE), (lambda own: 0, COUNT)],
    ids=["off by one", "off by one, one token", "stuck", "always 0"],
)
def test_wrong_positions(expect, server, monkeypatch, request, position, body):
    faults.wrap_forward(monkeypatch, server.runtime, faults.decoding_at(position))
    expect("engine", {**body, "cache_salt": request.node.name})  # no other case may meet the spoiled pages


def test_a_small_fault_is_not_taken_for_rounding_where_the_weights_are_exact(expect, server, monkeypatch):
    faults.wrap_forward(monkeypatch, server.runtime, faults.decoding_at(lambda own: max(0, own - 1)))
    expect("engine", {**AGE, "cache_salt": "small fault"}, quirks=[])


@pytest.mark.parametrize("quirks", [[], [foreign.no_logprobs]], ids=["logprobs", "text only"])
def test_an_engine_that_answers_nothing(expect, server, monkeypatch, real_tokenizer, quirks):
    faults.wrap_forward(monkeypatch, server.runtime, faults.favouring(real_tokenizer.eos_token_id))
    assert expect("engine", SPAIN, quirks=quirks).summary.startswith("The reply is empty.")


@pytest.mark.parametrize("quirks", [[], [foreign.no_logprobs, foreign.no_token_prompts]], ids=["full", "bare"])
def test_an_engine_that_writes_noise(expect, server, monkeypatch, quirks):
    faults.wrap_forward(monkeypatch, server.runtime, faults.shifted_vocabulary)
    expect(
        "engine", {"prompt": "<file_sep>def add(a, b):\n    return", "temperature": 0, "max_tokens": 8}, quirks=quirks
    )


# Template


@pytest.mark.parametrize(
    ("body", "quirks"),
    [(CAPITAL, None), (SPAIN, None), ({**GREETING, "stream": True}, []), (CAPITAL, [foreign.no_logprobs])],
    ids=["capital", "spain", "streamed from outside", "text only"],
)
def test_vicuna_template(expect, server, monkeypatch, real_tokenizer, body, quirks):
    monkeypatch.setattr(server.runtime.inputs, "renderer", PromptRenderer(real_tokenizer, VICUNA))
    expect("template", body, quirks=quirks)


@pytest.mark.parametrize(
    ("body", "quirks"), [(CAPITAL, None), (GREETING, None), (SPAIN, [])], ids=["capital", "hi", "outside"]
)
def test_no_generation_prompt(expect, server, monkeypatch, real_tokenizer, body, quirks):
    template = faults.without_generation_prompt(real_tokenizer)
    monkeypatch.setattr(server.runtime.inputs, "renderer", PromptRenderer(real_tokenizer, template))
    expect("template", body, quirks=quirks)


@pytest.fixture(scope="module")
def unstoppable(weights, real_tokenizer):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("maskwright.runtime.input_processor.find_stop_ids", lambda *configs: [0])
        runtime = Runtime.from_model(copy.deepcopy(weights), real_tokenizer, CONFIG)
    with closing(runtime):
        yield runtime


@each(capital=CAPITAL, greeting=GREETING)
def test_missing_stop_token(expect, unstoppable, body):
    assert "stop_token_ids [2]" in expect("template", body, runtime=unstoppable).fix


@pytest.mark.parametrize("quirks", [[], [foreign.no_logprobs]], ids=["logprobs", "text only"])
def test_missing_stop_token_from_outside(expect, quirks):
    expect("template", CAPITAL, quirks=[foreign.never_stops, *quirks])


# Guide


@pytest.mark.parametrize(
    ("backend", "body"),
    [
        (faults.BansBrace, CITY),
        (faults.BansBrace, {**AGE, "guided_options": {"whitespace": "any"}}),
        (faults.NeverEnds, AGE),
        (faults.NeverEnds, {**YEAR, "max_tokens": 32}),
        (faults.AllowsAnything, {**ask("What is the capital of France?"), "guided_choice": ["Paris", "Rome"]}),
    ],
    ids=["bans brace", "bans brace, any whitespace", "never ends", "never ends, regex", "allows anything"],
)
def test_third_party_guide(expect, monkeypatch, tmp_path, backend, body):
    name = backend.__name__.lower()
    faults.install_backend(monkeypatch, tmp_path, name, backend)
    diagnosis = expect("guide", {**body, "guided_decoding_backend": name})
    assert diagnosis.backends[0] == name and "native" not in diagnosis.backends


@each(small_budget={**UNASKED, "max_tokens": 10}, no_limit=UNASKED)
def test_unbounded_whitespace(expect, body):
    assert expect("guide", {**body, "guided_options": ANY_WHITESPACE}).backends[0] == "native"


@pytest.mark.parametrize(
    ("guides", "fix"),
    [
        (foreign.guides(outlines="any", lm_format_enforcer="spaced"), "lm-format-enforcer"),
        (foreign.guides(), "native"),
    ],
    ids=["another backend", "no other backend"],
)
def test_unbounded_whitespace_from_outside(expect, guides, fix):
    assert fix in expect("guide", {**UNASKED, "max_tokens": 28}, quirks=[guides]).fix


def test_a_conflict_that_needs_forced_text(expect):
    """Left to spell the text itself, as under any other backend, the model writes an empty list and stops."""
    diagnosis = expect("guide", ask("List the planets.", response_format=record(ok=FLAGS), max_tokens=24))
    assert '"force_tokens": false' in diagnosis.fix


# Budget


@each(
    chat={**CAPITAL, "max_tokens": 3},
    closed={**CITY, "max_tokens": 6},
    cut={**AGE, "max_tokens": 2},
    completion={**COUNT, "max_tokens": 2},
    sampled={**SPAIN, "max_tokens": 2, "temperature": 0.5, "seed": 7},
)
def test_too_small_a_budget(expect, body):
    expect("budget", body)


@pytest.mark.parametrize(
    ("body", "quirk"),
    [(CAPITAL, foreign.empty_past_context), (AGE, foreign.empty_past_context), (SPAIN, foreign.refuses_past_context)],
    ids=["empty", "empty, guided", "refused"],
)
def test_whole_context_as_budget(expect, body, quirk):
    expect("budget", {**body, "max_tokens": CONTEXT}, quirks=[quirk(CONTEXT)])


# Prompt


@each(
    a_city_as_flags={**CAPITAL, "response_format": record(flags=FLAGS)},
    a_poem_as_ones=ask(
        "Write a poem.", guided_json={"items": {"enum": [1]}, "type": "array", "minItems": 2}, max_tokens=32
    ),
    contradiction=ask("What is 2 + 2?", guided_json={"type": "integer", "minimum": 5, "maximum": 3}, max_tokens=24),
)
def test_prompt_against_schema(expect, body):
    expect("prompt", body)
