"""A large request fills the batch when it is alone, and gets only its share under contention."""

from collections import Counter
from queue import SimpleQueue
from types import SimpleNamespace

import pytest
from support.engines import MockEngine, measure, watch_passes
from support.models import tiny_model

from maskwright.engine import EngineConfig, Output, Request, SamplingParams
from maskwright.engine.engine import Engine
from maskwright.engine.scheduling import fairness
from maskwright.engine.sequences import sequence
from maskwright.engine.sequences.decode_state import DecodeState
from maskwright.guided import Regex

GREEDY, MODEST = 7, 8
"""The first prompt token of each request, which identifies it in a batch."""


def shares(passes):
    """For each pass, how many tokens each request had in it."""
    return [Counter(chunk.tokens[0] for chunk in each for _ in range(chunk.start, chunk.end)) for each in passes]


def contend(engine, greedy, modest):
    """Sends `modest` at `greedy`'s first output. Gives the last output of each choice, in the order of their ends."""
    ends, later, parts = SimpleQueue(), [modest], {}

    def note(who, output):
        if later:
            engine.submit(later.pop(), lambda output: note(MODEST, output))
        parts.setdefault((who, output.index), []).append(output)
        if output.finished:
            ends.put((who, Output.join(parts[who, output.index])))

    engine.submit(greedy, lambda output: note(GREEDY, output))
    return [ends.get(timeout=60) for _ in range(greedy.params.n + modest.params.n)]


def free(prompt, max_tokens, n=1):
    return Request(prompt, SamplingParams(max_tokens=max_tokens, n=n, seed=1, ignore_eos=True))


@pytest.fixture
def clock(monkeypatch):
    """Time moves only when a test moves it, and by `greedy_mask_s` for each of the greedy request's masks."""
    clock, mask_rows = SimpleNamespace(now=0.0, greedy_mask_s=0.0), DecodeState.mask_rows

    def timed(state, *arguments):
        clock.now += clock.greedy_mask_s * (state.tokens[0] == GREEDY)
        return mask_rows(state, *arguments)

    monkeypatch.setattr(DecodeState, "mask_rows", timed)
    monkeypatch.setattr(fairness, "monotonic", lambda: clock.now)
    for name in ("perf_counter", "thread_time"):
        monkeypatch.setattr(sequence, name, lambda: clock.now)
    return clock


@pytest.mark.parametrize("scarce", ["sequences", "pages"])
def test_a_newcomer_waits_for_none_of_a_greedy_requests_replies(tokenizer, vocabulary, clock, scarce):
    model = tiny_model(vocab_size=vocabulary.size)
    greedy, modest = free([GREEDY] * 3, 40, n=12), free([MODEST] * 30, 3)
    with Engine(model, vocabulary, tokenizer) as engine:
        alone = [choice.token_ids for choice in engine.generate([greedy])[0]]
        kv_bytes = 96 * engine._core.runner.token_bytes
    room = {"max_num_seqs": 4} if scarce == "sequences" else {"kv_cache_memory_bytes": kv_bytes}
    with Engine(model, vocabulary, tokenizer, EngineConfig(block_size=4, **room)) as engine:
        (first, _), *rest = contend(engine, greedy, modest)
    assert first == MODEST and measure(engine, "num_preemptions") > 0
    assert [choice.token_ids for _, choice in sorted(rest, key=lambda end: end[1].index)] == alone
    assert engine._core.scheduler.free_pages == engine._core.limits.pages


def test_many_choices_fill_a_pass_only_while_nobody_else_is_there(tokenizer, clock):
    with MockEngine(tokenizer, max_num_batched_tokens=16) as engine:
        passes = watch_passes(engine)
        contend(engine, free([GREEDY], 20, n=16), free([MODEST], 5))
    assert {each[GREEDY] for each in shares(passes) if each[MODEST]} == {2}
    assert shares(passes)[0] == {GREEDY: 16} and {GREEDY: 16} in shares(passes)[-20:]


@pytest.mark.parametrize(("mask_s", "turns"), [(0.001, 20), (0.045, 4)])
def test_a_costly_guide_sits_out_for_as_long_as_it_took(engine, clock, mask_s, turns):
    """Its first slow mask only starts the timing."""

    def script(tokens):
        clock.now += 0.01 * (tokens[0] == MODEST)
        return {engine.token("x"): 50.0}

    engine.follow(script)
    clock.greedy_mask_s, passes = mask_s, watch_passes(engine)
    ends = dict(contend(engine, engine.request(Regex("[a-z]+"), [GREEDY], max_tokens=40), free([MODEST], 20)))
    assert sum(each[GREEDY] for each in shares(passes) if each[MODEST]) == turns
    assert ends[GREEDY].text == "x" * 40 and len(ends[MODEST].token_ids) == 20


def test_a_request_brings_only_as_many_sequences_as_its_guide_serves_in_time(engine, clock):
    engine.prefer("x")
    clock.greedy_mask_s, passes = 0.1, watch_passes(engine)
    [choices] = engine.generate([engine.request(Regex("[a-z]+"), [GREEDY], max_tokens=4, n=8)])
    assert max(each[GREEDY] for each in shares(passes)[1:]) == 2
    assert [choice.text for choice in choices] == ["xxxx"] * 8
