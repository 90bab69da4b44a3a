"""An engine in a child process answers as one in this process does, and leaves no one waiting if it dies."""

import gc
import logging
from contextlib import closing
from dataclasses import replace

import pytest
from support.models import tiny_model

from maskwright.engine import EngineConfig, EngineStopped, InvalidParameter
from maskwright.guided import Choice, ConstraintError, Regex
from maskwright.runtime import GuidedOptions, Runtime, Task
from maskwright.runtime.task import Chat

CHAT = Chat([{"role": "user", "content": "Hello world"}])
SCHEMA = {"type": "object", "properties": {"name": {"type": "string", "maxLength": 9}}, "required": ["name"]}
SEEDED = {"seed": 1, "max_tokens": 24}
FIELDS = GuidedOptions(fields=True)
TASKS = [
    Task(CHAT, sampling={**SEEDED, "n": 2, "logprobs": 2, "repetition_penalty": 1.2}),
    Task(CHAT, FIELDS.json_schema(SCHEMA), SEEDED, FIELDS),
    Task(CHAT, Choice(["yes", "no"]), SEEDED, GuidedOptions(probabilities=True)),
    Task(CHAT, Regex("[a-z]{3}"), SEEDED, backend="llguidance"),
]


@pytest.fixture(scope="module")
def config(tmp_path_factory, tokenizer):
    folder = tmp_path_factory.mktemp("model")
    tiny_model(vocab_size=len(tokenizer)).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return EngineConfig(str(folder), device="cpu", enable_prefix_caching=False)


@pytest.fixture(scope="module")
def apart(config):
    logging.getLogger("maskwright").setLevel(logging.INFO)
    with closing(Runtime.load(config, is_apart=True)) as runtime:
        logging.getLogger("maskwright").setLevel(logging.NOTSET)
        yield runtime


def counts(runtime):
    samples = (sample for family in runtime.metrics.families() for sample in family.samples)
    return {(each.name, *each.labels.values()): each.value for each in samples if each.name.endswith("_total")}


def test_replies_and_metrics_are_those_of_an_engine_in_this_process(apart, config):
    with closing(Runtime.load(config)) as together:
        assert apart.info == together.info
        for task in TASKS:
            assert apart.run([task]) == together.run([task])
        assert counts(apart) == counts(together) and counts(apart)["vllm:generation_tokens_total",] > 30


def test_refusals_keep_their_type_and_place_and_the_log_comes_across(apart, caplog):
    with pytest.raises(ConstraintError) as refusal:
        apart.run([Task(CHAT, FIELDS.json_schema({"properties": {"a": {"type": "int"}}}))])
    assert "/properties/a" in refusal.value.path and "native refused constraint" in caplog.text
    with pytest.raises(InvalidParameter) as refusal:
        apart.run([replace(TASKS[3], backend="outlines", options=GuidedOptions(on_length="close"))])
    assert refusal.value.param == "guided_options.on_length"
    deep = []
    for _ in range(600):
        deep = [deep]
    with pytest.raises(ConstraintError, match="nested"):
        apart.run([Task(CHAT, FIELDS.json_schema({"examples": deep}))])


def test_a_guide_is_held_only_while_it_is_needed_and_the_doctor_can_walk_it(apart, monkeypatch):
    sent, send = [], apart._engine.send
    monkeypatch.setattr(apart._engine, "send", lambda *message: sent.append(message) or send(*message))
    guide = apart.prepare(Task(CHAT, Regex("ab"))).request().guide
    matcher, number = guide.matcher(), guide.number
    assert all(map(matcher.advance, apart.vocabulary.encode("ab"))) and matcher.is_complete
    assert ("drop", number) not in sent
    del guide
    apart.run(TASKS[:1])  # the pipe's thread lets go of its last message
    gc.collect()
    assert ("drop", number) in sent


def test_its_death_fails_open_requests_and_later_ones(apart):
    with apart.start([Task(CHAT, sampling={"n": 2, "max_tokens": 900, "ignore_eos": True})]) as generation:
        deltas = iter(generation)
        next(deltas)
        apart._engine._child.process.kill()
        errors = [delta.finish.error for delta in deltas if delta.finish]
    assert [type(error) for error in errors] == [EngineStopped] * 2 and "status -9" in str(errors[0])
    assert "status -9" in apart.engine_lost.result(60) and not apart.healthy and apart.metrics.text("model")
    with pytest.raises(EngineStopped):
        apart.run(TASKS[1:2])
