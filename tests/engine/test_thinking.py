"""Speculative decoding does not change the tokens in or after a reasoning block."""

from support.engines import measure
from support.models import tiny_model

from maskwright.engine import EngineConfig, Request, SamplingParams
from maskwright.engine.engine import Engine
from maskwright.engine.request import Thinking
from maskwright.guided import Regex, load_backend


def test_drafts_give_the_same_tokens_in_and_after_reasoning(tokenizer, vocabulary):
    start, end = tokenizer.convert_tokens_to_ids(["<fim_prefix>", "<fim_suffix>"])
    words = [vocabulary.tokens.index(word) for word in (b"a", b"b")]
    guide = load_backend("native", vocabulary).compile(Regex("[ab]{20}, ok"))
    requests = [
        Request(
            words * 8,
            SamplingParams(max_tokens=90, seed=seed, temperature=0.4, logit_bias={start: 6, words[0]: 9, end: 5}),
            guide,
            thinking=Thinking([start], [end], reserved=frozenset((start, end)), is_open=seed % 4 > 0, budget=20 + seed),
        )
        for seed in range(8)
    ]
    replies = []
    for drafts in (False, True):
        model = tiny_model(vocab_size=vocabulary.size)
        with Engine(model, vocabulary, tokenizer, EngineConfig(drafts=drafts, skip_self_check=True)) as engine:
            replies.append([engine.generate([request])[0][0] for request in requests])
            accepted = measure(engine, "spec_decode_num_accepted_tokens")
    assert accepted > 20 and [each.token_ids for each in replies[0]] == [each.token_ids for each in replies[1]]
    assert all(each.complete for each in replies[1]) and sum(end in each.token_ids for each in replies[1]) >= 6
