"""Whole passes and whole requests on the kernels and graphs, against plain transformers."""

import copy
from dataclasses import replace

import pytest
import torch
from support.adapters import save_adapter
from support.models import tiny_model

import maskwright as mw
from maskwright.engine import EngineConfig, Request, SamplingParams
from maskwright.engine.cuda import graphs, layout
from maskwright.engine.cuda.runner import KernelRunner
from maskwright.engine.engine import Engine
from maskwright.engine.kernels import attention
from maskwright.engine.lora.adapters import Adapters
from maskwright.engine.models.experts import routed_bytes
from maskwright.engine.models.select import select_runner
from maskwright.engine.scheduling.batch import CacheState, Chunk

PAGES, PAGE_SIZE = 12, 3
CONFIG = {"max_num_seqs": 3, "max_model_len": 32, "block_size": PAGE_SIZE, "drafts": False, "async_scheduling": False}


@pytest.fixture
def replays(device, count_syncs, monkeypatch):
    """Has each graph replay's rows of logits. On a CPU, replaying reruns the work on its captured input buffers."""

    class StandIn:
        def __init__(self, device):
            pass

        def record(self, work, may_sync):
            if count_syncs(work) and not may_sync:
                raise RuntimeError("the model waits for the device within a pass")
            return work

    class Counting(graphs.Recorder if device.type == "cuda" else StandIn):
        def record(self, work, may_sync):
            replay = super().record(work, may_sync)
            return lambda: replay() or replays.append(len(work.args[0]))

    replays = []
    monkeypatch.setattr(graphs, "Recorder", Counting)
    monkeypatch.setattr("maskwright.engine.models.fused.is_native", lambda device, dtype: False)  # as on CUDA
    if device.type == "cpu":  # the interpreter is slow, also at programs with nothing to do
        monkeypatch.setattr(graphs, "SIZES", (2, 6))
        for module in (attention, layout):
            monkeypatch.setattr(module, "SPLIT_JOBS", 1)
    with torch.no_grad():
        yield replays


def small_model(architecture, device, **settings):
    """A model with few heads, since each head is another program for Triton's slow interpreter."""
    shared = {} if architecture == "gpt_bigcode" else {"num_key_value_heads": 1 + (architecture == "deepseek_v3")}
    return tiny_model(architecture, **{"num_attention_heads": 2, **shared, **settings}).to(device)


def run_passes(runner, reference):
    """A prefill, then passes that fill a graph or are padded, with a shared page and a draft's gap in the logits."""
    first, second = torch.randint(500, (2, 14), generator=torch.Generator().manual_seed(0)).tolist()
    second[:PAGE_SIZE] = first[:PAGE_SIZE]
    one = CacheState([0, 7, 2, 9, 4], states={3: 0, 7: 1, 8: 2, 10: 3, 11: 4})
    other = CacheState([0, 5, 11, 1], states={3: 0, 5: 5, 9: 6})
    for chunks in (
        [Chunk(first, 0, 7, 0, one)],
        [Chunk(first, 7, 8, 1, one), Chunk(second, 3, 5, 0, other)],
        [Chunk(second, 5, 9, 3, other, frozenset([7])), Chunk(first, 8, 10, 1, one)],
        [Chunk(first, 10, 11, 1, one)],
    ):
        expected = [reference(torch.tensor([chunk.tokens])).logits[0, chunk.positions] for chunk in chunks]
        yield runner.forward(chunks), torch.cat(expected)


@pytest.mark.parametrize("architecture", ["llama", "mistral", "gemma2", "gpt_bigcode", "deepseek_v3"])
def test_graphs_and_launches_give_transformers_logits(architecture, device, replays):
    model = small_model(architecture, device)
    reference = copy.deepcopy(model).cpu()
    runner = KernelRunner(model, PAGE_SIZE)
    runner.reserve(PAGES)
    runner.capture(2, 6, 15)
    for tensors in runner._kv_cache._layers:
        for tensor in tensors:
            tensor.fill_(torch.nan)
    for actual, expected in list(run_passes(runner, reference)):
        torch.testing.assert_close(actual.cpu(), expected, atol=1e-4, rtol=0)
    assert len(replays) == 3
    assert all((~keys.isnan()).any(2).sum() == 11 + 6 for keys, _ in runner._kv_cache._layers)


@pytest.mark.parametrize("architecture", ["qwen3_5_text", "jamba"])
def test_recurrent_layers_replay_in_graphs(architecture, device, replays):
    model = small_model(architecture, device)
    reference = copy.deepcopy(model).cpu()
    runner = KernelRunner(model, PAGE_SIZE)
    runner.reserve(PAGES, 7)
    runner.capture(2, 6, 15)
    for actual, expected in list(run_passes(runner, reference)):
        torch.testing.assert_close(actual.cpu(), expected, atol=1e-4, rtol=0)
    assert len(replays) == 3


def test_one_graph_serves_any_mix_of_adapters(device, replays, tmp_path):
    model = small_model("llama", "cpu", num_hidden_layers=1)
    references = [copy.deepcopy(model), save_adapter(model, tmp_path)]
    runner = KernelRunner(model.to(device), PAGE_SIZE, adapters=Adapters(model, {"a": str(tmp_path)}))
    runner.reserve(PAGES)
    runner.capture(2, 6, 15)
    for adapters in ([0, 1], [1, 0]):
        chunks = [Chunk([5, 6], 0, 2, 1, CacheState([adapter]), adapter=adapter) for adapter in adapters]
        expected = [references[adapter](torch.tensor([[5, 6]])).logits[0, 1] for adapter in adapters]
        torch.testing.assert_close(runner.forward(chunks).cpu(), torch.stack(expected), atol=1e-4, rtol=0)
    assert len(replays) == 2


def test_a_model_that_waits_for_the_device_runs_without_graphs(device, replays, caplog):
    model = small_model("llama", device, num_hidden_layers=1)
    reference = copy.deepcopy(model).cpu()
    model.lm_head.register_forward_hook(lambda module, inputs, logits: logits if logits.isfinite().all() else None)
    runner = KernelRunner(model, PAGE_SIZE)
    for _ in range(2):
        runner.reserve(PAGES)
        runner.capture(2, 6, 15)
    assert caplog.text.count("runs without CUDA graphs") == 1 and "waits for the device" in caplog.text
    for actual, expected in run_passes(runner, reference):
        torch.testing.assert_close(actual.cpu(), expected, atol=1e-4, rtol=0)
    assert not replays


def test_a_prefill_replays_a_graph_whose_head_has_few_rows(device, replays, monkeypatch):
    monkeypatch.setattr(graphs, "SIZES", (6,))
    monkeypatch.setattr(graphs, "FEW_ROWS", 2)
    model = small_model("llama", device, num_hidden_layers=1)
    expected = model(torch.arange(5, device=device)[None]).logits[0]
    runner = KernelRunner(model, PAGE_SIZE)
    runner.reserve(PAGES)
    runner.capture(2, 6, 15)
    for rows in (1, 3):
        logits = runner.forward([Chunk(list(range(5)), 0, 5, rows, CacheState([3, 1]))])
        torch.testing.assert_close(logits, expected[-rows:], atol=1e-4, rtol=0)
    assert replays == [2, 6]


def test_experts_keep_the_graphs_that_copy_few_of_them(device, replays, monkeypatch):
    model = small_model("phimoe", device, num_hidden_layers=1)
    reference = copy.deepcopy(model).cpu()
    monkeypatch.setattr(graphs, "SIZES", (2, 6))
    monkeypatch.setattr(graphs, "_COPIED_EXPERT_BYTES", 2 * routed_bytes(model))
    if device.type == "cpu":  # on CUDA, float32 experts wait by themselves, unless they are being captured
        model.model.layers[0].mlp.experts.register_forward_hook(
            lambda module, inputs, outputs: outputs.tolist() and None
        )
    runner = KernelRunner(model, PAGE_SIZE)
    runner.reserve(PAGES)
    runner.capture(2, 6, 15)
    for actual, expected in run_passes(runner, reference):
        torch.testing.assert_close(actual.cpu(), expected, atol=1e-4, rtol=0)
    assert replays == [2]


def test_a_new_store_ends_the_graphs_of_the_old_one(device, replays):
    runner = KernelRunner(small_model("llama", device, num_hidden_layers=1), PAGE_SIZE)
    runner.reserve(PAGES)
    runner.capture(1, 1, 15)
    runner.reserve(PAGES)
    assert len(runner.forward([Chunk([1], 0, 1, 1, CacheState([0]))])) == 1
    assert not replays


def mixed_requests(vocabulary):
    guide = mw.load_backend("native", vocabulary).compile(mw.Regex("[a-z ]{200}"))
    penalties = {"logit_bias": {40: 2}, "repetition_penalty": 1.3, "presence_penalty": 0.5}
    return [
        Request([5, 6], SamplingParams(max_tokens=4, ignore_eos=True, temperature=0, **penalties)),
        Request([7], SamplingParams(max_tokens=4, ignore_eos=True, seed=1, top_p=0.9)),
        Request([8], SamplingParams(max_tokens=4, seed=2, top_k=20), guide, on_length="truncate"),
    ]


@pytest.mark.parametrize("eager", [False, True], ids=["graphs", "eager"])
def test_the_engine_gives_its_twins_tokens_and_waits_once_a_step(
    eager, device, replays, count_syncs, tokenizer, vocabulary, monkeypatch
):
    model = small_model("llama", device, vocab_size=vocabulary.size, num_hidden_layers=1)
    with monkeypatch.context() as patch:
        for module in ("models.select", "sampling.masks", "sampling.sampler"):
            patch.setattr(f"maskwright.engine.{module}.kernels_run_on", lambda device: False)
        with Engine(copy.deepcopy(model).cpu(), vocabulary, tokenizer, EngineConfig(**CONFIG)) as engine:
            expected = engine.generate(mixed_requests(vocabulary))

    config = EngineConfig(**CONFIG, enforce_eager=eager, skip_self_check=device.type == "cpu")
    with Engine(model, vocabulary, tokenizer, config) as engine:
        assert "paged attention, fused layers" in engine.description
        syncs, step = [], engine._core.step
        engine._core.step = lambda: syncs.append(count_syncs(step))
        replays.clear()
        actual = engine.generate(mixed_requests(vocabulary))
    assert [choice.token_ids for [choice] in actual] == [choice.token_ids for [choice] in expected]
    assert syncs == [1] * 4
    assert len(replays) == (0 if eager else 4)
    with Engine(model, vocabulary, tokenizer, replace(config, async_scheduling=True)) as engine:
        overlapped = engine.generate(mixed_requests(vocabulary))
    assert [choice.token_ids for [choice] in overlapped] == [choice.token_ids for [choice] in expected]


@pytest.mark.gpu
@pytest.mark.parametrize("architecture", ["llama", "gemma2"])
def test_each_graph_agrees_with_launches_in_bfloat16(architecture, caplog):
    model = tiny_model(architecture, hidden_size=256, head_dim=64, initializer_range=0.05).to("cuda:0", torch.bfloat16)
    tokens = torch.randint(500, (1000,), generator=torch.Generator().manual_seed(0)).tolist()
    cache_state = CacheState(list(reversed(range(64))))
    with torch.no_grad():
        runner, _ = select_runner(model, 1024, EngineConfig())
        runner.reserve(64)
        runner.forward([Chunk(tokens, 0, 1000, 0, cache_state)])
        chunks = [Chunk(tokens, 1000 - size, 1000, size, cache_state) for size in (*graphs.SIZES, 3, 100)]
        launched = [runner.forward([chunk]) for chunk in chunks]
        runner.capture(4, 8192, 1024)
        replayed = [runner.forward([chunk]) for chunk in chunks]
    assert isinstance(runner, KernelRunner) and "without CUDA graphs" not in caplog.text
    torch.testing.assert_close(torch.cat(replayed), torch.cat(launched), atol=0.1, rtol=0.02)
