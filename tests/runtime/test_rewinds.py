"""Revisions rewind the KV cache. With random edits on a random model, every fast path must agree with the plain one."""

import random
from contextlib import closing

import pytest
import torch
from support.engines import engine_of
from support.models import tiny_model

from maskwright.engine import EngineConfig, overlap
from maskwright.engine.spec_decode import drafts
from maskwright.runtime import Chat, Delta, GuidedOptions, Runtime, Task

WORD = {"type": "string", "maxLength": 7}
ROW = {"type": "object", "properties": {"name": WORD, "count": {"type": "integer", "maximum": 300}, "status": WORD}}
FIELDS = {
    "items": {"type": "array", "items": WORD, "maxItems": 3},
    "rows": {"type": "array", "items": ROW, "minItems": 2},
}
SCHEMA = {"type": "object", "properties": FIELDS, "required": list(FIELDS)}
PLAIN = {"enable_prefix_caching": False, "drafts": False}
TIGHT = {"max_num_batched_tokens": 16, "max_num_seqs": 4}
OVERLAPPED = {"async_scheduling": True, "drafts": False}


def tasks(**sampling):
    options, rng = GuidedOptions(grounded=True, fields=True, hint=False), random.Random(0)
    prompt = Chat([{"role": "user", "content": '{"items": ["one", "two"], "rows": [{"name": "Ada", "count": 12}]}'}])
    settings = [{"seed": rng.randrange(3), "max_tokens": rng.choice([40, 90]), **sampling} for _ in range(8)]
    return [Task(prompt, options.json_schema(SCHEMA), sampling=each, options=options) for each in settings]


def run(tokenizer, model, tasks, **config):
    with closing(Runtime.from_model(model, tokenizer, EngineConfig(block_size=4, **config))) as runtime:
        deltas = [[] for _ in tasks]
        with runtime.start(tasks) as generation:
            for delta in generation:
                deltas[delta.index].append(delta)
        core = engine_of(runtime)._core
    assert core.scheduler.free_pages == core.limits.pages
    return [Delta.join(each) for each in deltas], generation.prompts[0]


@pytest.mark.parametrize("sampling", [{}, {"frequency_penalty": 0.5}], ids=str)
@pytest.mark.parametrize("config", [{}, TIGHT, OVERLAPPED, OVERLAPPED | TIGHT], ids=str)
def test_fast_paths_change_no_token_and_no_field(tokenizer, vocabulary, config, sampling, monkeypatch):
    monkeypatch.setitem(drafts._PASS_COST, "cpu", 1e4)  # so that even poor guesses are drafted
    monkeypatch.setattr(overlap, "_MAX_MISS_RATE", 2)
    plain, _ = run(tokenizer, tiny_model(vocab_size=vocabulary.size), tasks(**sampling), **PLAIN)
    fast, _ = run(tokenizer, tiny_model(vocab_size=vocabulary.size), tasks(**sampling), **config)
    assert any(warning.code == "guess_omitted" for reply in plain for warning in reply.finish.warnings)
    for one, other in zip(plain, fast, strict=True):
        assert one.finish.complete and (one.text, one.tokens) == (other.text, other.tokens)
        assert one.text.encode() == b"".join(token.piece for token in one.tokens)
        assert one.finish.warnings == other.finish.warnings
        for place, field in one.finish.fields.items():
            assert other.finish.fields[place] == pytest.approx(field, rel=1e-3, abs=0)


@pytest.mark.parametrize("architecture", ["llama", "bloom", "qwen3_5_text"])
def test_logprobs_are_those_of_the_final_text(tokenizer, vocabulary, architecture):
    replies, prompt = run(tokenizer, tiny_model(architecture, vocabulary.size), tasks(logprobs=0))
    assert any(warning.code == "guess_omitted" for reply in replies for warning in reply.finish.warnings)
    reference = tiny_model(architecture, vocabulary.size)
    for reply in replies:
        ids = [token.id for token in reply.tokens]
        with torch.no_grad():
            logprobs = reference(torch.tensor([[*prompt, *ids]])).logits[0, len(prompt) - 1 : -1].log_softmax(-1)
        wanted = logprobs[range(len(ids)), ids].tolist()
        assert [token.logprob.logprob for token in reply.tokens] == pytest.approx(wanted, abs=1e-3)
