"""The prefix cache and drafts save passes and change no token."""

import random
from contextlib import contextmanager
from dataclasses import replace

import pytest
from support.engines import measure, watch_passes
from support.guides import compile_guide
from support.models import tiny_model

from maskwright.engine import EngineConfig, Request, SamplingParams
from maskwright.engine.engine import Engine
from maskwright.engine.scheduling.pages import PageAllocator
from maskwright.engine.spec_decode import drafts
from maskwright.engine.spec_decode.prompt_lookup import Guess, PromptLookup
from maskwright.guided import JsonSchema, Regex

PROMPT = list(range(10, 50))
GREEDY = SamplingParams(temperature=0, max_tokens=6)
ROWS = {
    "type": "object",
    "properties": {"name": {"enum": ["Ada", "Adam"]}, "summary": {"type": "string", "maxLength": 9}},
}
TABLE = JsonSchema({"type": "array", "items": {**ROWS, "required": ["name", "summary"]}, "minItems": 3})


@pytest.fixture
def start(tokenizer, vocabulary):
    @contextmanager
    def start(architecture="llama", **config):
        """The engine's `passes` are the chunks of each pass."""
        model = tiny_model(architecture, vocabulary.size)
        with Engine(model, vocabulary, tokenizer, EngineConfig(block_size=4, **config)) as engine:
            engine.passes = watch_passes(engine)
            yield engine
        scheduler, limits = engine._core.scheduler, engine._core.limits
        assert scheduler.free_pages == limits.pages
        assert not limits.states or scheduler._states.free == limits.states

    return start


def fed(engine):
    return sum(chunk.end - chunk.start for chunks in engine.passes for chunk in chunks)


def ask(engine, prompt=PROMPT, **fields):
    return engine.generate([Request(prompt, GREEDY, **fields)])[0][0]


def test_a_known_start_is_not_computed_again(start):
    with start(drafts=False) as engine:
        first = ask(engine)
        engine.passes.clear()
        again = ask(engine)
        assert (first.cached_tokens, again.cached_tokens, fed(engine)) == (0, 36, 4 + 5)
        assert again.token_ids == first.token_ids
        assert ask(engine, [*PROMPT[:10], 7, *PROMPT[11:]]).cached_tokens == 8
        assert ask(engine, [*PROMPT, *first.token_ids, 7]).cached_tokens == 44


@pytest.mark.parametrize(("tokens", "hits"), [(None, [0, 20, 20, 36]), (44, [0, 20, 20, 20]), (8, [0, 8, 8, 8])])
def test_a_bounded_prefix_cache_keeps_the_shared_start_longest(start, tokens, hits):
    prompts = [[*PROMPT[:20], *[token] * 20] for token in (7, 8, 9, 7)]
    with start(enable_prefix_caching=False) as engine:
        expected = [ask(engine, prompt).token_ids for prompt in prompts]
    with start(prefix_cache_tokens=tokens) as engine:
        replies = [ask(engine, prompt) for prompt in prompts]
    assert [reply.cached_tokens for reply in replies] == hits
    assert [reply.token_ids for reply in replies] == expected


def test_only_requests_with_one_salt_share(start):
    with start() as engine:
        salts = [None, "a", "None", "", "a", None]
        assert [ask(engine, cache_salt=salt).cached_tokens for salt in salts] == [0, 0, 0, 0, 36, 36]


@pytest.mark.parametrize(("architecture", "config"), [("llama", {"enable_prefix_caching": False}), ("bloom", {})])
def test_nothing_is_shared_when_it_is_off_or_the_model_is_not_paged(start, architecture, config):
    with start(architecture, **config) as engine:
        assert [ask(engine).cached_tokens for _ in range(2)] == [0, 0]


@pytest.mark.parametrize("architecture", ["qwen3_5_text", "mamba2"])
def test_a_recurrent_state_is_cached_where_a_prompt_ends_and_where_two_part(start, architecture):
    prompts = [PROMPT, PROMPT, *([*PROMPT[:21], token, *PROMPT[22:]] for token in (7, 8)), [*PROMPT, *PROMPT]]
    with start(architecture, enable_prefix_caching=False) as engine:
        expected = [ask(engine, prompt).token_ids for prompt in prompts]
    with start(architecture) as engine:
        replies = [ask(engine, prompt) for prompt in prompts]
    assert [reply.cached_tokens for reply in replies] == [0, 36, 0, 20, 36]
    assert [reply.token_ids for reply in replies] == expected


def test_requests_wait_for_the_state_of_their_common_prefix(start):
    with start("lfm2") as engine:
        replies = engine.generate([Request([*PROMPT, *[token] * 9], GREEDY) for token in range(5)])
    assert [reply.cached_tokens for [reply] in replies] == [0, 0, 40, 40, 40]


def test_states_count_against_the_memory_limit(start):
    with start("falcon_h1", kv_cache_memory_bytes=100_000) as engine:
        runner, limits = engine._core.runner, engine._core.limits
        held = limits.states * runner.state_bytes + limits.pages * 4 * runner.token_bytes
        assert runner.state_bytes == 2 * 4 * (4 * 8 * 8 + 3 * 64) and 98_000 < held <= 100_000
        [choices] = engine.generate([Request(PROMPT, replace(GREEDY, n=12))])
        assert len({choice.token_ids for choice in choices}) == 1
        assert max(map(len, engine.passes)) == limits.max_sequences == 4


@pytest.mark.parametrize("architecture", ["llama", "jamba"])
def test_samples_share_their_prompt(start, architecture):
    with start(architecture) as engine:
        engine.generate([Request(PROMPT, SamplingParams(n=8, max_tokens=1, seed=0))])
        assert fed(engine) == 40 + 7 * 4


def test_the_end_of_the_least_recently_used_text_is_evicted_first():
    pages = PageAllocator(4)
    for keys in ([b"a", b"ab"], [b"x", b"xy"]):
        taken = pages.take(2)
        for page, key in zip(taken, keys, strict=True):
            pages.publish(page, key)
        pages.release(taken)
    pages.take(1)
    assert [len(pages.share(pages.lookup(keys))) for keys in ([b"a", b"ab"], [b"x", b"xy"])] == [1, 2]
    assert pages.free == 0


@pytest.mark.parametrize(("max_evictable", "pages_touched"), [(None, 50), (3, 4), (0, 1)])
def test_a_bounded_prefix_cache_reuses_its_memory(max_evictable, pages_touched):
    pages, touched = PageAllocator(100, max_evictable), set()
    for key in range(50):
        [page] = pages.take(1)
        pages.publish(page, bytes([key]))
        pages.release([page])
        touched.add(page)
    assert (len(touched), pages.free) == (pages_touched, 100)


def mixed_requests(vocabulary):
    rng = random.Random(0)
    guides = [None, compile_guide(TABLE, vocabulary), compile_guide(Regex("((one|two|on) ){3,}done"), vocabulary)]
    passage = vocabulary.encode('one two on two [{"name": "Ada", "summary": "the fox"}, {"name": "Adam"}] ' * 2)
    favourites = dict.fromkeys(vocabulary.encode("one two fox"), 3.0)
    for seed in range(36):
        extras = rng.choice([{}, {}, {"min_tokens": 9}, {"logprobs": 1}, {"frequency_penalty": 0.1}, {"stop": "fox"}])
        limit, temperature = rng.randint(10, 70), rng.choice([0, 0.3, 1])
        params = SamplingParams(rng.choice([1, 2]), limit, temperature=temperature, seed=seed, logit_bias=favourites)
        prompt = passage[: rng.randint(5, len(passage))]
        yield Request(prompt, replace(params, **extras), guides[seed % 3], force_tokens=rng.random() < 0.8)


@pytest.mark.parametrize(("architecture", "memory"), [("llama", 51_200), ("gemma2", 51_200), ("qwen3_5_text", 52_000)])
@pytest.mark.parametrize("is_tight", [False, True])
def test_replies_are_the_same_without_drafts_and_the_prefix_cache(
    start, vocabulary, monkeypatch, architecture, memory, is_tight
):
    config = {"kv_cache_memory_bytes": memory, "max_num_batched_tokens": 24} if is_tight else {}

    def replies(engine):
        outputs = (output for choices in engine.generate(mixed_requests(vocabulary)) for output in choices)
        return [replace(output, cached_tokens=0, logprobs=len(output.logprobs)) for output in outputs]

    with start(architecture, drafts=False, enable_prefix_caching=False) as engine:
        expected = replies(engine)
    monkeypatch.setitem(drafts._PASS_COST, "cpu", 1e4)  # so that even poor guesses are drafted
    with start(architecture, **config) as engine:
        assert replies(engine) == expected and not any(output.error for output in expected)
        assert 20 < measure(engine, "spec_decode_num_accepted_tokens") < measure(engine, "spec_decode_num_draft_tokens")
        assert any(chunk.unneeded for chunks in engine.passes for chunk in chunks)
        assert bool(measure(engine, "num_preemptions")) == bool(config)


@pytest.mark.parametrize("penalty", [{"repetition_penalty": 1.3}, {"presence_penalty": 1}, {"frequency_penalty": 0.4}])
def test_a_reply_with_a_penalty_is_drafted_and_stays_the_same(start, vocabulary, monkeypatch, penalty):
    """The table's forced keys put tokens into a draft that the penalty has not seen yet."""
    favourites = dict.fromkeys(vocabulary.encode("name one two fox"), 4.0)
    requests = [
        Request(PROMPT, SamplingParams(max_tokens=80, seed=seed, logit_bias=favourites, **penalty), guide)
        for seed in range(12)
        for guide in (None, compile_guide(TABLE, vocabulary))
    ]
    with start(drafts=False) as engine:
        expected = [output.token_ids for [output] in engine.generate(requests)]
    monkeypatch.setitem(drafts._PASS_COST, "cpu", 1e4)
    with start() as engine:
        assert [output.token_ids for [output] in engine.generate(requests)] == expected
        assert measure(engine, "spec_decode_num_accepted_tokens") > 20


def test_drafts_stop_while_they_fail_and_come_back_when_they_would_hold(start, vocabulary):
    digits = vocabulary.encode("0123456789")
    noise = SamplingParams(max_tokens=300, seed=0, temperature=3, logit_bias=dict.fromkeys(digits, 100.0))
    loop = SamplingParams(max_tokens=200, temperature=0.6, logit_bias={digits[0]: 100.0})
    with start() as engine:
        engine.generate([Request(PROMPT, replace(noise, n=16))])
        before = measure(engine, "spec_decode_num_draft_tokens")
        engine.generate([Request(PROMPT, replace(noise, n=16, seed=1))])
        assert measure(engine, "spec_decode_num_draft_tokens") - before < 16 * 300 / 50
        engine.passes.clear()
        engine.generate([Request(PROMPT, loop)])
        assert len(engine.passes) < 100


def test_forced_text_whose_spelling_was_left_to_the_model_is_drafted(start, vocabulary):
    [quote] = vocabulary.encode(' "')
    schema = JsonSchema({"type": "object", "properties": {"name": {"type": "string"}}, "required": ["name"]})
    params = SamplingParams(temperature=0, max_tokens=12, logit_bias={quote: 50.0})
    with start() as engine:
        [[reply]] = engine.generate([Request(PROMPT, params, compile_guide(schema, vocabulary))])
        [first] = engine.passes[0]
    assert quote in first.tokens[len(PROMPT) : first.end] and not reply.forced[reply.token_ids.index(quote)]


def test_a_word_is_found_although_it_is_split_otherwise(vocabulary):
    token_of = {piece: token for token, piece in enumerate(vocabulary.tokens) if piece}
    tokens = vocabulary.encode("The quick fox was delayed. Answer: ")
    lookup = PromptLookup(tokens, vocabulary, token_of)
    assert lookup.guess([token_of[b"%"]]) is None
    tokens += [token_of[b'"'], token_of[b"f"], token_of[b"o"]]
    assert lookup.guess([]) == Guess(token_of[b"x"], 3)


def test_no_logits_are_computed_in_the_middle_of_a_prompt(start):
    with start(max_num_batched_tokens=16, drafts=False) as engine:
        ask(engine)
        assert [len(chunk.positions) for [chunk] in engine.passes[:4]] == [0, 0, 1, 1]
