"""Errors for invalid settings name the field, and valid settings load the requested model."""

import math

import pytest
import torch
from support.engines import MockEngine
from support.models import tiny_model

from maskwright.engine import EngineConfig, InvalidParameter, PromptTooLong, Request, SamplingParams
from maskwright.engine.engine import Engine
from maskwright.engine.loader import load_model
from maskwright.guided import Vocabulary


def refused(call, *arguments, **options):
    with pytest.raises(InvalidParameter) as caught:
        call(*arguments, **options)
    assert caught.value.param in str(caught.value)
    return caught.value.param


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("n", 0),
        ("n", True),
        ("max_tokens", 0),
        ("max_tokens", 1.5),
        ("min_tokens", 11),
        ("temperature", -1),
        ("temperature", math.nan),
        ("temperature", "hot"),
        ("top_p", 1.1),
        ("top_k", -2),
        ("min_p", 2),
        ("seed", 2**64),
        ("presence_penalty", 3),
        ("frequency_penalty", -3),
        ("repetition_penalty", 0),
        ("logit_bias", {1: -math.inf}),
        ("logprobs", 21),
        ("stop", [""]),
        ("stop_token_ids", 3),
    ],
)
def test_a_bad_sampling_parameter_is_named(name, value):
    assert refused(SamplingParams, **{"max_tokens": 10, name: value}) == name


@pytest.mark.parametrize(
    ("name", "value"), [("dtype", "int4"), ("max_model_len", 0), ("max_num_seqs", 0), ("gpu_memory_utilization", 0)]
)
def test_a_bad_setting_is_named(name, value):
    assert refused(EngineConfig, **{name: value}) == name


def test_a_bad_request_is_named(engine):
    assert refused(Request, []) == "prompt"
    assert refused(Request, [1], on_length="wrap") == "on_length"
    assert refused(engine.ask, prompt=[1, engine.vocabulary.size]) == "prompt"
    assert refused(engine.ask, logit_bias={-1: 1}) == "logit_bias"
    assert refused(engine.ask, logit_bias={True: 1}) == "logit_bias"
    assert refused(engine.ask, stop_token_ids=["1"]) == "stop_token_ids"


def test_a_prompt_that_is_too_long_gives_both_numbers(tokenizer):
    with MockEngine(tokenizer, max_model_len=20) as engine:
        with pytest.raises(PromptTooLong, match=r"23 tokens.* 20 tokens"):
            engine.ask(prompt=[1] * 23)
        with pytest.raises(PromptTooLong):
            engine.ask(prompt=[1] * 20)
        assert len(engine.ask(prompt=[1] * 19).token_ids) == 1


@pytest.mark.parametrize(("max_tokens", "codes"), [(20, ["max_tokens_reduced"]), (15, []), (None, [])])
def test_max_tokens_is_cut_to_the_context(tokenizer, max_tokens, codes):
    with MockEngine(tokenizer, max_model_len=20) as engine:
        engine.prefer("a")
        output = engine.ask(prompt=[1] * 5, max_tokens=max_tokens)
    assert (output.text, output.finish_reason) == ("a" * 15, "length")
    assert [warning.code for warning in output.warnings] == codes


def test_a_small_kv_store_cuts_the_default_context_but_refuses_an_explicit_one(tokenizer):
    model, vocabulary = tiny_model(), Vocabulary.from_tokenizer(tokenizer, size=512)
    token_bytes = 2 * 2 * 16 * 4  # keys and values, layers, their width, float32
    config = {"kv_cache_memory_bytes": 64 * token_bytes}
    assert refused(Engine, model, vocabulary, tokenizer, EngineConfig(max_model_len=65, **config)) == "max_model_len"
    with Engine(model, vocabulary, tokenizer, EngineConfig(**config)) as engine:
        assert engine.max_model_len == 64


def test_the_vocabulary_must_be_as_wide_as_the_logits(tokenizer, vocabulary):
    with pytest.raises(ValueError, match="512 logits"):
        Engine(tiny_model(), vocabulary, tokenizer)


@pytest.mark.parametrize(
    ("name", "dtype"), [("auto", torch.float32), ("half", torch.float16), ("bf16", torch.bfloat16)]
)
def test_the_dtype_is_the_one_asked_for(tmp_path, name, dtype):
    tiny_model().half().save_pretrained(tmp_path)
    assert load_model(EngineConfig(model=str(tmp_path), dtype=name, device="cpu")).dtype == dtype


@pytest.mark.parametrize("device", ["tpu", "cuda:x", "cuda:99"])
def test_an_unknown_device_is_named(device):
    assert refused(load_model, EngineConfig(device=device)) == "device"
