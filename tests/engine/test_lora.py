"""LoRA adapters give PEFT's logits, share a batch, and never share cached pages."""

import json

import pytest
import torch
from support.adapters import save_adapter
from support.engines import watch_passes
from support.models import tiny_model

from maskwright.engine import EngineConfig, InvalidParameter, Request, SamplingParams
from maskwright.engine.engine import Engine
from maskwright.engine.lora.adapters import Adapters

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:peft")

PROMPT = list(range(10, 30))
PARAMS = SamplingParams(temperature=0, max_tokens=6, logprobs=0, ignore_eos=True)


@pytest.mark.parametrize(
    ("architecture", "targets", "path"),
    [
        ("llama", ["k_proj", "up_proj", "lm_head"], "fused layers"),
        ("gpt2", ["c_attn"], "paged"),
        ("deepseek_v3", ["kv_b_proj"], "paged"),
        ("qwen3_5_text", ["in_proj_qkv"], "recurrent"),
        ("bloom", ["dense"], "one sequence at a time"),
    ],
)
def test_adapters_in_one_batch_match_peft(tokenizer, vocabulary, tmp_path, architecture, targets, path):
    model = tiny_model(architecture, vocabulary.size)
    patterns = {"rank_pattern": {targets[0]: 2}, "alpha_pattern": {targets[0]: 5}, "use_rslora": True}
    references = {
        "all": save_adapter(model, tmp_path / "all"),
        None: tiny_model(architecture, vocabulary.size),
        "some": save_adapter(model, tmp_path / "some", 1, target_modules=targets, **patterns),
    }
    config = EngineConfig(block_size=4, lora_modules={name: str(tmp_path / name) for name in ("all", "some")})
    requests = [Request(PROMPT, PARAMS, adapter=name) for name in references]
    with Engine(model, vocabulary, tokenizer, config) as engine:
        assert path in engine.description
        passes = watch_passes(engine)
        first, again = ([reply for [reply] in engine.generate(requests)] for _ in range(2))
    assert len(passes[0]) == 3 and [reply.cached_tokens for reply in first] == [0, 0, 0]
    assert {reply.cached_tokens for reply in again} == {0 if architecture == "bloom" else 16}
    for reply, reference in zip(first + again, [*references.values()] * 2, strict=True):
        with torch.no_grad():
            logits = reference(input_ids=torch.tensor([[*PROMPT, *reply.token_ids]])).logits[0, len(PROMPT) - 1 : -1]
        expected = logits.log_softmax(-1).amax(-1).tolist()
        assert [each.logprob for each in reply.logprobs] == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize(
    ("settings", "edits", "problem"),
    [
        ({"use_dora": True}, {}, "use_dora is not supported"),
        ({"modules_to_save": ["norm"]}, {}, "only LoRA on linear layers"),
        ({"target_modules": ["embed_tokens"]}, {}, "only LoRA on linear layers"),
        ({}, {"init_lora_weights": "pissa_niter_4"}, "changes the base weights"),
        ({}, {"peft_type": "IA3"}, "of the type IA3"),
    ],
)
def test_an_adapter_that_is_more_than_lora_is_refused(tmp_path, settings, edits, problem):
    save_adapter(tiny_model(), tmp_path, **settings)
    config = tmp_path / "adapter_config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | edits))
    with pytest.raises(InvalidParameter, match=f"cannot load the LoRA adapter sql from .*{problem}"):
        Adapters(tiny_model(), {"sql": str(tmp_path)})


def test_an_adapter_of_a_router_that_returns_its_choice_is_refused(tmp_path):
    save_adapter(model := tiny_model("llama4_text"), tmp_path, target_modules=["router"])
    with pytest.raises(InvalidParameter, match="router, which is more than a linear layer"):
        Adapters(model, {"sql": str(tmp_path)})


def test_a_wrong_or_damaged_adapter_is_refused(tmp_path):
    def problem(model, source=tmp_path):
        with pytest.raises(InvalidParameter) as caught:
            Adapters(model, {"sql": str(source)})
        return str(caught.value)

    assert problem(tiny_model(), tmp_path / "absent").endswith("no such folder")
    assert problem(tiny_model()).endswith("no adapter_config.json")
    save_adapter(tiny_model(), tmp_path)
    assert "has the shape" in problem(tiny_model(hidden_size=16))
    assert "no linear layer model.layers.1" in problem(tiny_model(num_hidden_layers=1))
    (tmp_path / "adapter_model.safetensors").write_bytes(b"half a download")
    assert "header" in problem(tiny_model())
