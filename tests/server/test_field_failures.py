"""Failures that users of other servers met."""

import json
import math
import re

import pytest
import torch
from server.harness import codes_of, serving, text_of
from support.models import MockModel, tiny_model
from support.tokenizers import byte_level_tokenizer

ANY_OBJECT = {"type": "json_object"}


@pytest.mark.parametrize("fields", [{"response_format": ANY_OBJECT}, {"structured_outputs": {"json_object": True}}])
def test_json_object_yields_an_object_and_no_blank_run(server, fields):
    server.prefers("\n", " ", "\t", "[", "}", "{")
    *pieces, last = [event["choices"][0] for event in server.events(max_tokens=300, **fields)]
    assert "".join(map(text_of, [*pieces, last])) == "{}"
    assert (last["finish_reason"], codes_of(last)) == ("stop", ["json_not_requested"])


def test_a_prompt_that_asks_for_json_gets_no_warning(server):
    server.says('{"a": 1}')
    assert codes_of(server.choice(prompt="In Json:", response_format=ANY_OBJECT)) == []


def test_blanks_after_a_colon_are_capped_on_request_too(server):
    server.prefers("\n", " ", "\t", "1", "}")
    schema = {"type": "object", "properties": {"a": {"enum": [1, 2]}}, "required": ["a"]}
    choice = server.choice(guided_json=schema, guided_options={"whitespace": "bounded"}, max_tokens=300)
    assert json.loads(text_of(choice)) == {"a": 1} and choice["finish_reason"] == "stop"


@pytest.mark.parametrize("source", ["template", "tokenizer", "model", "generation"])
def test_the_end_of_turn_stops_wherever_it_is_declared(source):
    tokenizer = byte_level_tokenizer()
    model, end, hi = MockModel(len(tokenizer)), *tokenizer.convert_tokens_to_ids(["<fim_middle>", "h"])
    if source == "template":
        tokenizer.chat_template = tokenizer.chat_template.replace("<|im_end|>", "<fim_middle>")
    elif source == "tokenizer":
        tokenizer.eos_token = "<fim_middle>"
    else:
        (model.config if source == "model" else model.generation_config).eos_token_id = [0, end]
    with serving(model, tokenizer) as server:
        model.script = lambda tokens: {hi: 30.0, end: 60.0 if tokens[-1] == hi else 0.0}
        for constraint in ({}, {"guided_regex": "[a-z ]+"}):
            choice = server.choice(max_tokens=20, **constraint)
            assert (text_of(choice), choice["finish_reason"]) == ("h", "stop")


@pytest.mark.parametrize("constraint", [{}, {"guided_json": {"type": "string"}}], ids=["free", "guided"])
def test_nan_logits_are_an_error_and_never_an_empty_reply(server, constraint):
    server.model.script = lambda tokens: {5: math.nan}
    error = server.error(500, **constraint)
    assert (error["code"], error["type"]) == ("non_finite_logits", "server_error")
    assert server.events(**constraint)[-1] == {"error": error}
    server.says("Hello")
    assert server.text() == "Hello"


def test_max_tokens_beyond_the_context_is_cut_to_fit(server):
    choice = server.choice(max_tokens=1024)
    assert (text_of(choice), codes_of(choice)) == ("Hello world", ["max_tokens_reduced"])
    server.prefers("a")
    choice = server.choice(prompt=[50] * 1020, max_tokens=1024)
    assert (text_of(choice), choice["finish_reason"]) == ("aaaa", "length")


@pytest.mark.parametrize("stream", [False, True])
def test_a_prompt_that_alone_is_too_long_is_refused_with_both_numbers(server, stream):
    error = server.error(prompt=[50] * 1500, stream=stream)
    assert (error["code"], re.findall(r"\d+", error["message"])) == ("context_length_exceeded", ["1500", "1024"])
    assert server.error(messages=[{"role": "user", "content": "é" * 1000}], stream=stream)["param"] == "messages"


def test_fill_in_the_middle_on_a_multi_query_model_with_no_chat_template():
    tokenizer = byte_level_tokenizer()
    tokenizer.chat_template = None
    prefix, suffix, middle = tokenizer.convert_tokens_to_ids(["<fim_prefix>", "<fim_suffix>", "<fim_middle>"])
    ids = [prefix, *tokenizer.encode("def f("), suffix, *tokenizer.encode("): pass"), middle]
    with torch.no_grad():
        expected = tiny_model("gpt_bigcode", len(tokenizer))(torch.tensor([ids])).logits[0, -1].log_softmax(-1)
    with serving(tiny_model("gpt_bigcode", len(tokenizer)), tokenizer) as server:
        reply = server.reply(prompt="<fim_prefix>def f(<fim_suffix>): pass<fim_middle>", max_tokens=1, logprobs=5)
        [top] = reply["choices"][0]["logprobs"]["top_logprobs"]
        assert list(top.values()) == pytest.approx(expected.topk(5).values.tolist(), abs=1e-4)
        assert reply["usage"]["prompt_tokens"] == len(ids)
        assert "no chat template" in server.error()["message"]
