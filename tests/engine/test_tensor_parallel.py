"""Tensor parallelism, on two processes of this machine."""

from dataclasses import replace
from queue import SimpleQueue

import pytest
from support.guides import compile_guide
from support.models import tiny_model

from maskwright.engine import EngineConfig, EngineStopped, InvalidParameter, Request, SamplingParams
from maskwright.engine.engine import Engine
from maskwright.engine.loader import load_model
from maskwright.guided import Regex, Vocabulary

PROMPT = list(range(10, 45))


@pytest.fixture(scope="module")
def wide(tokenizer):
    return Vocabulary.from_tokenizer(tokenizer, size=512)


def saved(folder, architecture, **settings):
    tiny_model(architecture, **settings).save_pretrained(folder)
    return EngineConfig(str(folder), device="cpu", tensor_parallel_size=2, max_num_batched_tokens=24, block_size=4)


@pytest.mark.parametrize(("architecture", "is_busy"), [("llama", True), ("gemma2", False)])
def test_two_ranks_give_one_ranks_tokens_until_one_dies(tmp_path, tokenizer, wide, architecture, is_busy):
    guide = compile_guide(Regex(r"status [a-z]{4,30} destination [0-9]{5}"), wide)
    requests = [
        Request(
            PROMPT[: 20 + seed],
            SamplingParams(max_tokens=20, temperature=seed // 2, seed=seed),
            guide if seed % 2 else None,
        )
        for seed in range(4)
    ]
    config = saved(tmp_path, architecture)
    whole = replace(config, tensor_parallel_size=1)
    with Engine(load_model(whole), wide, tokenizer, whole) as engine:
        expected, token_bytes = engine.generate(requests), engine._core.runner.token_bytes

    with Engine(load_model(config), wide, tokenizer, config) as engine:
        assert engine.generate(requests) == expected and not any(output.error for [output] in expected)
        assert engine._core.runner.token_bytes == token_bytes / 2
        outputs = SimpleQueue()
        if is_busy:
            engine.submit(Request(PROMPT, SamplingParams(max_tokens=900, ignore_eos=True)), outputs.put)
            assert not outputs.get(timeout=60).finished
        engine.ranks._children[0].process.kill()
        assert "rank" in engine.ranks.lost.result(60)
        while is_busy and not (last := outputs.get(timeout=60)).finished:
            pass
        assert not is_busy or isinstance(last.error, EngineStopped)
        engine._thread.join(60)
        assert not engine.healthy


@pytest.mark.parametrize(
    ("architecture", "settings", "reason"),
    [("gpt2", {}, "no plan for splitting a gpt2"), ("llama", {"num_key_value_heads": 1}, "1 key-value heads")],
)
def test_a_model_that_cannot_be_split_is_refused_with_the_reason(tmp_path, architecture, settings, reason):
    with pytest.raises(InvalidParameter, match=reason):
        load_model(saved(tmp_path, architecture, **settings))
