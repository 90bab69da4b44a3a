"""Every runner reproduces the logits of plain transformers."""

import random
from itertools import accumulate

import pytest
import torch
from support.models import RECURRENT, tiny_model

from maskwright.engine import EngineConfig, InvalidParameter
from maskwright.engine.models import attention
from maskwright.engine.models.packing import HalfLinear, PackedLinear, pack, runs, unpack
from maskwright.engine.models.select import select_runner
from maskwright.engine.scheduling.batch import CacheState, Chunk
from maskwright.engine.scheduling.limits import context_length

PAGE = 4
CONFIG = EngineConfig(block_size=PAGE)
ARCHITECTURES = ["llama", "mistral", "gemma2", "gpt_bigcode", "gpt2", "qwen3", "gpt_oss", "llama4_text", "deepseek_v3"]
MIXED = [[9, 1, 1, 4, 1, 12, 1], [3, 3, 1, 1, 1, 1, 2], [0, 20, 7, 1, 5, 1, 1], [1, 1, 0, 0, 1, 3, 1]]
"""For each sequence, the tokens that it feeds in each pass."""
LONGROPE = {
    "rope_type": "longrope",
    "rope_theta": 10000.0,
    "short_factor": [1.0] * 4,
    "long_factor": [4.0] * 4,
    "factor": 64.0,
    "original_max_position_embeddings": 16,
}
needs_packing = pytest.mark.skipif(not runs(HalfLinear, torch.float32), reason="needs an x86 CPU")


@pytest.fixture(autouse=True)
def no_grad():
    with torch.no_grad():
        yield


def passes(schedule):
    """The chunks of each pass, on random tokens and shuffled pages."""
    rng = random.Random(0)
    pages = rng.sample(range(512), 512)
    tokens = [rng.choices(range(512), k=sum(sizes)) for sizes in schedule]
    cache_states = [CacheState([pages.pop() for _ in range(0, len(own), PAGE)]) for own in tokens]
    for index, (sizes, cache_state) in enumerate(zip(schedule, cache_states, strict=True)):
        cache_state.states = {end: 8 * index + step for step, end in enumerate(accumulate(sizes))}
    for step in range(len(schedule[0])):
        spans = [(sum(sizes[:step]), sum(sizes[: step + 1])) for sizes in schedule]
        yield [
            Chunk(own, start, end, end - start, cache_state)
            for own, (start, end), cache_state in zip(tokens, spans, cache_states, strict=True)
            if start < end
        ]


def check(model, schedule=MIXED, context=1024, tolerance=1e-4, config=CONFIG):
    """Compares a run of `schedule` with plain passes over each whole prefix. Returns the path's description."""

    def plain(chunk):
        input_ids = torch.tensor([chunk.tokens[: chunk.end]], device=model.device)
        return model(input_ids, use_cache=False).logits[0, chunk.start :]

    expected = [torch.cat([plain(chunk) for chunk in chunks]) for chunks in passes(schedule)]
    runner, description = select_runner(model, context, config)
    runner.reserve(512, 64)
    for chunks, logits in zip(passes(schedule), expected, strict=True):
        torch.testing.assert_close(runner.forward(chunks), logits, atol=tolerance, rtol=0)
    return description


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_mixed_batches_match_transformers(architecture, device):
    assert "paged" in check(tiny_model(architecture).to(device))


@pytest.mark.parametrize("architecture", ["llama", "gemma2", "gpt_oss", "llama4_text", "deepseek_v3"])
def test_long_and_short_sequences_match_across_tiles_and_groups(architecture, monkeypatch):
    monkeypatch.setattr(attention, "_GROUP_SCORES", 4096)
    assert "paged" in check(tiny_model(architecture), [[600, 1, 5], [270, 1, 1], [3, 1, 2], [4, 1, 1], [2, 3, 300]])


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize("architecture", RECURRENT)
def test_recurrent_layers_match_transformers(architecture, device):
    assert "recurrent states" in check(tiny_model(architecture).to(device))
    assert "recurrent states" in check(tiny_model(architecture).to(device, torch.bfloat16), tolerance=0.4)


def test_a_faint_leak_between_sequences_is_caught_in_bfloat16():
    model = tiny_model("lfm2").bfloat16()
    model.model.layers[0].register_forward_hook(lambda module, inputs, hidden: hidden + 0.01 * hidden.cumsum(1))
    assert "mixes tokens outside attention" in select_runner(model, 1024, CONFIG).description


def test_bfloat16_takes_the_paged_path():
    assert "paged" in check(tiny_model().to(torch.bfloat16), tolerance=0.25)


def test_a_decode_batch_makes_one_attention_call_a_layer_also_in_torch(monkeypatch):
    runner, _ = select_runner(tiny_model().bfloat16(), 1024, CONFIG)
    runner.reserve(512)
    prefill, decode = passes([[10 + size, 1 + size % 5] for size in range(32)])
    runner.forward(prefill)
    calls = []
    attend = attention._attention
    monkeypatch.setattr(attention, "_attention", lambda *arguments: calls.append(1) or attend(*arguments))
    runner.forward(decode)
    assert len(calls) == 2


@pytest.mark.parametrize("architecture", ["llama", "bloom"])
def test_only_the_logits_asked_for_come_back(architecture):
    model = tiny_model(architecture)
    first, second = next(passes([[7], [5]]))
    expected = model(torch.tensor([second.tokens])).logits[0, -2:]
    runner, _ = select_runner(model, 1024, CONFIG)
    runner.reserve(512)
    assert runner.forward([first._replace(logits=0)]).shape == (0, 512)
    torch.testing.assert_close(runner.forward([first._replace(logits=0), second._replace(logits=2)]), expected)


@pytest.mark.parametrize(
    ("architecture", "settings", "reason"),
    [
        ("bloom", {}, "attention interface"),
        ("rwkv", {}, "attention interface"),
        ("llama", {"rope_parameters": LONGROPE}, "RoPE"),
    ],
)
def test_other_architectures_run_plainly_and_say_why(architecture, settings, reason, caplog):
    description = check(tiny_model(architecture, **settings))
    assert "one sequence at a time" in description
    assert reason in description
    assert reason in caplog.text


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_a_model_that_mixes_tokens_outside_attention_is_caught_by_the_probe(dtype):
    model = tiny_model().to(dtype)
    model.model.norm.register_forward_hook(lambda module, inputs, hidden: hidden.cumsum(1))
    assert "other logits" in check(model, tolerance=1e-3 if dtype == torch.float32 else 0.25)


def test_layers_that_drop_their_keyword_arguments_are_batched():
    assert "paged" in check(tiny_model("nemotron"))


def test_a_model_that_is_not_causal_is_refused():
    with pytest.raises(ValueError, match="both directions"):
        select_runner(tiny_model(is_causal=False), 1024, CONFIG)


def test_a_window_is_read_from_the_mask_and_not_from_the_config():
    assert "paged" in check(tiny_model("phimoe"))
    assert "paged" in check(tiny_model("llama", sliding_window=11))


def test_latent_attention_caches_only_the_latent_and_the_rotary_key():
    model, tokens = tiny_model("deepseek_v3"), torch.arange(10)[None]
    expected = model(tokens).logits
    runner, _ = select_runner(model, 1024, CONFIG)
    assert runner.token_bytes == 2 * (24 + 8) * 4
    runner.close()
    torch.testing.assert_close(model(tokens).logits, expected, atol=1e-4, rtol=0)


def test_a_latent_that_is_not_expanded_linearly_is_cached_expanded():
    model = tiny_model("deepseek_v3")
    model.model.layers[0].self_attn.kv_b_proj.register_forward_hook(lambda module, inputs, outputs: outputs.tanh())
    assert "paged" in check(model, config=EngineConfig(block_size=PAGE, dtype="float32"))


def test_a_model_serves_one_engine_at_a_time():
    model = tiny_model()
    runner, _ = select_runner(model, 1024, CONFIG)
    with pytest.raises(ValueError, match="in use"):
        select_runner(model, 1024, CONFIG)
    runner.close()
    assert "paged" in check(model)


def test_the_default_context_keeps_longrope_fixed():
    model = tiny_model(rope_parameters=LONGROPE)
    assert context_length(model.config, None) == 16
    assert "paged" in check(model, [[9, 1, 6], [3, 12, 1]], context=16)


def test_dynamic_rope_is_kept_to_the_length_where_it_is_fixed():
    rope = {"rope_type": "dynamic", "rope_theta": 10000.0, "factor": 4.0}
    model = tiny_model(rope_parameters=rope, max_position_embeddings=35)
    with pytest.raises(InvalidParameter, match=r"36.*35"):
        context_length(model.config, 36)
    assert "paged" in check(model, context=context_length(model.config, None))


def test_yarn_extends_the_context():
    rope = {"rope_type": "yarn", "rope_theta": 10000.0, "factor": 4.0, "original_max_position_embeddings": 1024}
    assert context_length(tiny_model(rope_parameters=rope).config, None) == 4096


def test_linear_rope_extends_the_context_on_request():
    config = tiny_model(rope_parameters={"rope_type": "linear", "rope_theta": 10000.0, "factor": 4.0}).config
    assert (context_length(config, None), context_length(config, 4096)) == (1024, 4096)
    with pytest.raises(InvalidParameter, match=r"4097.*4096"):
        context_length(config, 4097)


def with_biases_and_norms(model):
    """Randomizes biases and norm weights, whose initial zeros and ones would hide a mix-up."""
    for name, parameter in model.named_parameters():
        if name.endswith("bias") or "norm" in name:
            parameter += 0.3 * torch.randn(parameter.shape, generator=torch.Generator().manual_seed(len(name)))
    return model


@pytest.mark.parametrize(
    ("architecture", "settings"),
    [
        ("llama", {"attention_bias": True, "mlp_bias": True, "num_key_value_heads": 1}),
        ("mistral", {}),
        ("qwen2", {"use_sliding_window": True, "sliding_window": 5, "max_window_layers": 1}),
        ("qwen3", {"head_dim": 16}),
    ],
)
def test_fused_layers_match_and_leave_the_model_usable(architecture, settings):
    model, tokens = with_biases_and_norms(tiny_model(architecture, **settings)), torch.arange(10)[None]
    expected = model(tokens).logits
    for _ in range(2):
        assert "fused layers" in check(model)
        model.set_attn_implementation("eager")
        torch.testing.assert_close(model(tokens).logits, expected, atol=1e-4, rtol=0)


def test_a_changed_layer_is_not_fused_away(caplog):
    model = tiny_model()
    mlp = model.model.layers[0].mlp
    mlp.forward = lambda hidden: 2 * type(mlp).forward(mlp, hidden)
    assert "fused" not in check(model) and "transformers' own layers" in caplog.text


@needs_packing
@pytest.mark.parametrize("packer", [PackedLinear, HalfLinear])
@pytest.mark.parametrize("architecture", ["llama", "gpt2", "gpt_oss", "deepseek_v3", "nemotron_h"])
def test_packed_weights_match_plain_ones_and_can_be_undone(architecture, packer, monkeypatch):
    monkeypatch.setattr(PackedLinear, "_MAX_PLAIN_WEIGHTS", 0)
    model, tokens = with_biases_and_norms(tiny_model(architecture)).bfloat16().float(), torch.arange(10)[None]
    expected = model(tokens).logits
    pack(model, packer)
    assert isinstance(model.lm_head, packer)
    assert not any("experts" in name and weight.ndim == 3 for name, weight in model.named_parameters())
    torch.testing.assert_close(model(tokens).logits, expected, atol=1e-4, rtol=0)
    unpack(model)
    assert type(model.lm_head) is torch.nn.Linear
    torch.testing.assert_close(model(tokens).logits, expected, atol=1e-4, rtol=0)


@needs_packing
@pytest.mark.parametrize(
    ("stored", "dtype", "in_16_bits"),
    [(torch.bfloat16, "auto", True), (torch.float32, "auto", False), (torch.bfloat16, "float32", False)],
)
def test_auto_stores_weights_in_16_bits_only_where_they_had_no_more(stored, dtype, in_16_bits):
    description = check(tiny_model().to(stored).float(), config=EngineConfig(block_size=PAGE, dtype=dtype))
    assert ("16 bits" in description) == in_16_bits


@needs_packing
def test_weights_stay_plain_where_the_model_reads_them_directly():
    assert "packed" in check(tiny_model())
    model = tiny_model()
    model.model.norm.register_forward_hook(lambda module, inputs, hidden: hidden + model.lm_head.weight[0])
    assert check(model) == "paged attention"
