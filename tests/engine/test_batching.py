"""Batching, chunked prefill and preemption change no output, and a failure affects only its own request."""

import math
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from queue import SimpleQueue

import numpy as np
import pytest
import torch
from support.engines import BareGuide, MockEngine, measure, watch_passes
from support.models import tiny_model

from maskwright.engine import EngineConfig, EngineStopped, Output, Request, SamplingParams
from maskwright.engine.engine import Engine
from maskwright.engine.sampling import sampler
from maskwright.guided import ConstraintError, Regex, Vocabulary, load_backend


@pytest.fixture(scope="module")
def wide(tokenizer):
    return Vocabulary.from_tokenizer(tokenizer, size=512)


def mixed_requests(vocabulary):
    """Guided and free, greedy and seeded, with prompts of many lengths."""
    patterns = [None, r"status [a-z]{4,30} destination [0-9]{5}", None, r"(yes|no)(, (yes|no)){8} delivered"]
    backend = load_backend("native", vocabulary)
    guides = [pattern and backend.compile(Regex(pattern)) for pattern in patterns]
    return [
        Request(
            range(10 + number, 13 + 5 * number),
            SamplingParams(max_tokens=30, temperature=number % 3, seed=number, frequency_penalty=0.5, logprobs=1),
            guides[number % 4],
        )
        for number in range(8)
    ]


@pytest.mark.parametrize(
    ("architecture", "device"),
    [("llama", "cpu"), ("bloom", "cpu"), pytest.param("llama", "cuda", marks=pytest.mark.gpu)],
)
def test_a_crowded_engine_gives_the_replies_of_an_idle_one(tokenizer, wide, architecture, device):
    model, requests = tiny_model(architecture).to(device), mixed_requests(wide)
    with Engine(model, wide, tokenizer) as engine:
        alone = [engine.generate([request])[0][0] for request in requests]
        token_bytes = engine._core.runner.token_bytes
    tight = EngineConfig(max_num_batched_tokens=7, max_num_seqs=5, block_size=4, kv_cache_memory_bytes=80 * token_bytes)
    with Engine(model, wide, tokenizer, tight) as engine:
        crowded = [choices[0] for choices in engine.generate(requests)]
    scheduler = engine._core.scheduler
    assert (measure(engine, "num_preemptions") > 0, scheduler.free_pages) == (True, 20)
    for one, other in zip(alone, crowded, strict=True):
        assert (one.error, one.token_ids, one.text) == (None, other.token_ids, other.text)
        assert [p.logprob for p in one.logprobs] == pytest.approx([p.logprob for p in other.logprobs], abs=1e-3)


def test_tokens_and_logprobs_are_those_of_transformers(tokenizer, vocabulary):
    model, prompt = (
        tiny_model(vocab_size=vocabulary.size),
        tokenizer.encode("<fim_prefix>Hello<fim_suffix><fim_middle>"),
    )
    options = {"do_sample": False, "output_logits": True, "return_dict_in_generate": True}
    expected = model.generate(torch.tensor([prompt]), max_new_tokens=12, **options)
    with Engine(model, vocabulary, tokenizer) as engine:
        params = SamplingParams(temperature=0, max_tokens=12, ignore_eos=True, logprobs=3)
        output = engine.generate([Request(prompt, params)])[0][0]
    assert list(output.token_ids) == expected.sequences[0, len(prompt) :].tolist()
    top = torch.tensor([[other.logprob for other in logprob.top] for logprob in output.logprobs])
    torch.testing.assert_close(top, torch.cat(expected.logits).log_softmax(-1).topk(3).values, atol=1e-4, rtol=0)


def test_no_pass_exceeds_the_limits(tokenizer, wide):
    config = EngineConfig(max_num_batched_tokens=9, max_num_seqs=3)
    with Engine(tiny_model(), wide, tokenizer, config) as engine:
        passes = watch_passes(engine)
        engine.generate(Request([9] * 20, SamplingParams(max_tokens=9, ignore_eos=True)) for _ in range(5))
    assert max(map(len, passes)) == 3
    assert max(sum(chunk.end - chunk.start for chunk in chunks) for chunks in passes) == 9


def test_the_engines_seed_repeats_a_run_but_not_a_reply(tokenizer):
    def run(seed):
        with MockEngine(tokenizer, seed=seed) as engine:
            return [engine.ask(temperature=1, max_tokens=8).token_ids for _ in range(2)]

    first = run(5)
    assert first == run(5) != run(6)
    assert first[0] != first[1]


def test_nan_in_one_sequences_keys_reaches_no_other(tokenizer, wide):
    model = tiny_model()
    model.get_input_embeddings().weight.data[500] = math.nan
    params = SamplingParams(temperature=0, max_tokens=6, ignore_eos=True)
    bad, good = Request([500] * 30, params), Request([7, 8], params)
    with Engine(model, wide, tokenizer) as engine:
        (expected,) = engine.generate([good])
        (failed,), beside = engine.generate([bad, good])
        (on_its_pages,) = engine.generate([good])
    assert (failed.error.code, failed.finish_reason) == ("non_finite_logits", None)
    assert beside == on_its_pages == expected


@pytest.mark.parametrize("value", [math.nan, math.inf, -math.inf])
def test_logits_are_checked_before_they_are_masked(engine, value):
    engine.follow(lambda tokens: {engine.token("x"): value})
    assert engine.ask(Regex("[0-9]")).error.code == "non_finite_logits"


def raise_limit(mask):
    raise ConstraintError("too much work")


@pytest.mark.parametrize(
    ("spoil", "code"),
    [(np.zeros_like, "empty_mask"), (raise_limit, "guide_failed"), (lambda mask: mask | -1, "guide_failed")],
)
def test_a_failing_guide_fails_its_own_request(engine, spoil, code):
    engine.prefer("x", "7")
    guide = engine.compile(Regex("[0-9]{3}"))
    (bad,), (good,) = engine.generate([engine.request(BareGuide(guide, spoil)), engine.request(guide)])
    assert (bad.error.code, bad.finish_reason, good.text) == (code, None, "777")


def test_a_guides_failure_is_logged_without_what_it_may_quote(engine, caplog):
    def quote(mask):
        raise KeyError("secret".upper())

    assert "SECRET" in str(engine.ask(BareGuide(engine.compile(Regex("[0-9]")), quote)).error)
    assert "KeyError" in caplog.text and "in quote" in caplog.text and "SECRET" not in caplog.text


def test_a_failing_pass_fails_only_the_request_that_caused_it(engine):
    engine.follow(lambda tokens: {engine.token("x"): 9 // tokens[0]})
    (good,), (bad,) = engine.generate(engine.request(prompt=[first], max_tokens=3) for first in (1, 0))
    assert (good.text, bad.error.code, engine.healthy) == ("xxx", "model_failed", True)


def test_abort_frees_running_and_waiting_sequences(tokenizer):
    with MockEngine(tokenizer, max_num_seqs=2) as engine:
        engine.prefer("x")
        outputs, aborted = SimpleQueue(), threading.Event()
        abort = engine.submit(engine.request(n=3), lambda output: outputs.put(output) or aborted.wait(60))
        outputs.get(timeout=60)
        assert engine.open_sequences == 3
        abort()
        aborted.set()
        assert engine.ask(max_tokens=2).text == "xx"
        assert (engine.open_sequences, outputs.qsize()) == (0, 1)
    assert engine._core.scheduler.free_pages == engine._core.limits.pages


def test_a_failing_callback_aborts_only_its_request(engine):
    engine.prefer("x")
    engine.submit(engine.request(n=2), lambda output: 1 / 0)
    assert engine.ask(max_tokens=3).text == "xxx"
    assert engine.open_sequences == 0


def test_shutdown_answers_open_requests(engine):
    engine.prefer("x")
    outputs = []
    engine.submit(engine.request(), lambda output: outputs.append(output) or engine.shutdown())
    engine._thread.join(60)
    assert [type(output.error) for output in outputs] == [type(None), EngineStopped]
    with pytest.raises(EngineStopped):
        engine.ask()


def test_an_engine_that_dies_says_so_and_leaves_no_one_waiting(engine):
    engine._core.step = lambda: 1 / 0
    assert "ZeroDivisionError" in str(engine.ask().error)
    assert not engine.healthy and "ZeroDivisionError" in engine.lost.result(0)


def test_a_device_that_fails_for_good_stops_the_engine_and_blames_no_request(engine, monkeypatch):
    def fail(*_):
        raise torch.AcceleratorError("CUDA error: an illegal memory access was encountered\nFor debugging, ...")

    engine.follow(fail)
    assert engine.ask().error.code == "model_failed" and engine.healthy
    monkeypatch.setattr(torch.cpu, "synchronize", fail)
    assert engine.ask().error.code == "engine_stopped" and not engine.healthy
    assert engine.lost.result(0).endswith("failed for good: CUDA error: an illegal memory access was encountered")


def test_a_request_that_is_not_streamed_gives_one_output_and_counts_each_token(engine):
    engine.say("Hello world, hello")
    streamed, outputs = engine.stream(), SimpleQueue()
    engine.submit(replace(engine.request(), streamed=False), outputs.put)
    assert outputs.get(timeout=60) == Output.join(streamed) and len(streamed) > 2
    assert measure(engine, "generation_tokens") == 2 * len(streamed)
    assert engine.metrics._registry.get_sample_value("vllm:inter_token_latency_seconds_count") == 2 * len(streamed) - 2


def test_requests_from_many_threads_are_not_crossed(engine):
    def ask(number):
        return engine.ask(Regex(f"[a-z]{{{1 + number % 5}}}-{number}"), temperature=1).text.partition("-")[2]

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(ask, range(40))) == [str(number) for number in range(40)]


def test_a_fault_in_sampling_fails_only_the_request_that_caused_it(engine, monkeypatch):
    sample = sampler.sample

    def faulty(logits, pool, rows, inputs):
        if any(each.params.top_k == 13 for each in inputs):
            raise RuntimeError("unlucky")
        return sample(logits, pool, rows, inputs)

    monkeypatch.setattr(sampler, "sample", faulty)
    engine.say("Hello world")
    [before], [failed], [after] = engine.generate([engine.request(top_k=top_k) for top_k in (12, 13, 14)])
    assert (before.text, failed.error.code, after.text) == ("Hello world", "model_failed", "Hello world")
