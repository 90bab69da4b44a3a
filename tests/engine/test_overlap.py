"""Async scheduling runs ahead of the sampled tokens, and gives the plain loop's outputs."""

import random
from dataclasses import replace
from queue import SimpleQueue

import pytest
import torch
from support.engines import measure
from support.models import tiny_model

from maskwright.engine import EngineConfig, Output, Request, SamplingParams, overlap
from maskwright.engine.engine import Engine
from maskwright.engine.models.paged import PLACEHOLDER
from maskwright.engine.request import JsonReply
from maskwright.guided import JsonSchema, Regex, load_backend

BOUNDED = {"type": "array", "items": {"type": "integer", "minimum": 0, "maximum": 30}, "minItems": 2, "maxItems": 2}
SCHEMA = {"properties": {"ages": BOUNDED, "name": {"type": "string"}}, "required": ["ages", "name"], "type": "object"}


def mixed_requests(vocabulary, seed):
    """With jump-forward, probes, closing, stop tokens, penalties and shared prefixes."""
    rng, backend = random.Random(seed), load_backend("native", vocabulary)
    guides = [None, None, backend.compile(Regex("([a-z]{1,3} and then ){2,9}!")), backend.compile(JsonSchema(SCHEMA))]
    requests = []
    for number in range(14):
        params = SamplingParams(
            n=rng.choice([1, 2]),
            max_tokens=rng.randint(1, 40),
            seed=number,
            stop_token_ids=rng.sample(range(vocabulary.size), rng.choice([0, 30])),
            frequency_penalty=rng.choice([0, 1]),
            logprobs=0 if number == 13 else None,
        )
        prompt = [7] * rng.choice([1, 9]) + rng.choices(range(5, 99), k=rng.randrange(20))
        json = JsonReply(has_bounds=True) if number % 4 == 3 else None
        requests.append(Request(prompt, params, guides[number % 4], json=json))
    return requests


def started(tokenizer, vocabulary, architecture="llama", device="cpu", **config):
    """An engine, and a list that gets how many placeholders each pass has."""
    model = tiny_model(architecture, vocabulary.size).to(device)
    engine = Engine(model, vocabulary, tokenizer, EngineConfig(**{"block_size": 4, "drafts": False, **config}))
    counts, forward = [], engine._core.runner.forward

    def watched(chunks):
        counts.append(sum(chunk.tokens[chunk.end - 1] >= PLACEHOLDER for chunk in chunks))
        return forward(chunks)

    engine._core.runner.forward = watched
    return engine, counts


def essence(output):
    decisions = [(each.start, each.end, each.wanted) for each in output.decisions]
    return replace(output, logprobs=len(output.logprobs), decisions=decisions, cached_tokens=0)


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    "config", [{}, {"max_num_batched_tokens": 11}, {"kv_cache_memory_bytes": 20_000}, {"drafts": True}], ids=str
)
def test_outputs_are_those_of_the_plain_loop(tokenizer, vocabulary, monkeypatch, config, seed, device):
    monkeypatch.setattr(overlap, "_MAX_MISS_RATE", 2)
    monkeypatch.setattr(overlap, "MAX_BATCH", 6)
    results = []
    for is_async in (False, True):
        engine, placeholders = started(tokenizer, vocabulary, device=device, async_scheduling=is_async, **config)
        with engine:
            results.append([list(map(essence, each)) for each in engine.generate(mixed_requests(vocabulary, seed))])
        assert (sum(placeholders) > 10) == is_async and engine._core.scheduler.free_pages == engine._core.limits.pages
        assert (measure(engine, "num_preemptions") > 0) >= ("kv_cache_memory_bytes" in config)
    assert results[0] == results[1] and not any(choice.error for each in results[1] for choice in each)


def test_it_stops_running_ahead_while_jump_forward_discards_the_rows(tokenizer, vocabulary):
    guide = load_backend("native", vocabulary).compile(Regex("([0-9] and then )*"))
    engine, placeholders = started(tokenizer, vocabulary, async_scheduling=True)
    with engine:
        engine.generate([Request([5], SamplingParams(max_tokens=200, min_tokens=190, seed=0), guide)])
        assert len(placeholders) > 10 and not any(placeholders[5:])
        engine.generate([Request([5], SamplingParams(max_tokens=60, ignore_eos=True))])
        assert all(placeholders[-30:])


@pytest.mark.parametrize("architecture", ["bloom", "mamba2"])
def test_models_that_cannot_discard_a_token_take_plain_steps(tokenizer, vocabulary, architecture):
    engine, placeholders = started(tokenizer, vocabulary, architecture, async_scheduling=True)
    with engine:
        [[reply]] = engine.generate([Request([5], SamplingParams(max_tokens=5, ignore_eos=True))])
    assert len(reply.token_ids) == 5 and not any(placeholders)


@pytest.mark.parametrize("fault", ["raises", "nan", "abort"])
def test_a_fault_in_flight_ends_only_its_own_sequence(tokenizer, vocabulary, fault):
    requests = [Request([first], SamplingParams(max_tokens=12, seed=1, ignore_eos=True)) for first in (5, 6)]
    engine, _ = started(tokenizer, vocabulary, async_scheduling=True)
    outputs, forward = SimpleQueue(), engine._core.runner.forward

    def faulty(chunks):
        spoilt = [chunk.tokens[0] == 6 and chunk.end > 4 for chunk in chunks]
        if any(spoilt) and fault == "raises":
            raise RuntimeError("unlucky")
        if any(spoilt) and fault == "abort":
            abort()
        return forward(chunks).masked_fill(torch.tensor(spoilt)[:, None] & (fault == "nan"), torch.nan)

    with engine:
        [[expected]] = engine.generate(requests[:1])
        engine._core.runner.forward = faulty
        abort = engine.submit(requests[1], outputs.put)
        assert engine.generate(requests[:1]) == [[expected]]
    last = Output.join([outputs.get() for _ in range(outputs.qsize())])
    codes = {"raises": "model_failed", "nan": "non_finite_logits", "abort": None}
    assert getattr(last.error, "code", None) == codes[fault] and len(last.token_ids) == 4
