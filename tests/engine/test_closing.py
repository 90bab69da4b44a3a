"""A guided output is complete within its token budget, and reports whether it was closed early."""

import json
import string

import jsonschema
import pytest
from support.engines import BareGuide, MockEngine
from support.guides import WORDY, costly_guide

from maskwright.guided import JsonSchema, Regex

SCHEMA = {
    "type": "object",
    "properties": {"summary": {"type": "string"}, "items": {"type": "array", "items": {"type": "integer"}}},
    "required": ["summary", "items"],
}


def ending(output):
    return output.finish_reason, output.complete, output.closed_early


@pytest.mark.parametrize(
    ("on_length", "text", "expected"),
    [
        ("close", "<xxxx>", ("length", True, True)),
        ("close_as_stop", "<xxxx>", ("stop", True, True)),
        ("truncate", "<xxxxx", ("length", False, False)),
    ],
)
def test_the_three_ways_to_meet_the_budget(engine, on_length, text, expected):
    engine.prefer("x")
    output = engine.ask(Regex("<x*>"), max_tokens=6, on_length=on_length)
    assert (output.text, ending(output), output.warnings) == (text, expected, ())


def test_a_guide_that_cannot_close_is_truncated(engine):
    engine.prefer("x")
    output = engine.ask(BareGuide(engine.compile(Regex("<x*>"))), max_tokens=6, on_length="close_as_stop")
    assert (output.text, ending(output)) == ("<xxxxx", ("length", False, False))


@pytest.mark.parametrize("last", "!?;")
def test_the_model_picks_among_the_ways_to_close(engine, last):
    engine.prefer("x", last)
    assert engine.ask(Regex("x*[!?;]"), max_tokens=3).text == "xx" + last


@pytest.mark.parametrize("has_budget_masks", [True, False])
def test_the_best_token_that_fits_is_found_however_low_it_ranks(engine, has_budget_masks):
    engine.prefer(*string.ascii_letters, "?")
    guide = engine.compile(Regex("[a-zA-Z]*[!?;]"))
    if not has_budget_masks:
        guide = BareGuide(guide, keeps=("rollback", "can_finish_in", "finishing_tokens"))
    assert engine.ask(guide, max_tokens=3).text == "aa?"


def test_the_guide_closes_when_all_that_fits_is_suppressed(engine):
    engine.prefer("x")
    assert engine.ask(Regex("(xqz)+"), max_tokens=5, min_tokens=5).text == "xqz"


def test_a_complete_text_stops_where_going_on_could_not_finish(engine):
    engine.prefer("x")
    output = engine.ask(Regex("(xqz)+"), max_tokens=5)
    assert (output.text, ending(output)) == ("xqz", ("length", True, True))


def test_a_text_that_fills_the_budget_stops_only_if_it_must(engine):
    engine.prefer("x")
    assert ending(engine.ask(Regex("[xq]{3}"), max_tokens=3)) == ("stop", True, False)
    assert ending(engine.ask(Regex("[xq]+"), max_tokens=3)) == ("length", True, False)
    assert ending(engine.ask(Regex("[xq]+"), max_tokens=3, on_length="close_as_stop")) == ("stop", True, True)


@pytest.mark.parametrize("on_length", ["close", "close_as_stop"])
def test_a_budget_with_no_room_is_reported(engine, on_length):
    engine.prefer("x")
    output = engine.ask(Regex("[xq]{9}"), max_tokens=3, on_length=on_length)
    assert (output.text, ending(output)) == ("xxx", ("length", False, False))
    assert [warning.code for warning in output.warnings] == ["budget_too_small"]


def test_a_mask_over_the_work_limit_closes_the_reply_and_says_so(tokenizer):
    with MockEngine(tokenizer, WORDY) as engine:
        engine.prefer("x")
        output = engine.ask(costly_guide(), max_tokens=50, on_length="truncate", force_tokens=False)
    assert (output.text, ending(output)) == ("<!", ("length", True, True))
    assert [warning.code for warning in output.warnings] == ["mask_too_costly"]


def test_a_reply_far_from_its_budget_is_not_changed(engine):
    options = {"temperature": 1, "seed": 3, "max_tokens": 500}
    constraint = Regex(r"\[([a-z]{1,4},){3,6}\]")
    assert engine.ask(constraint, **options) == engine.ask(constraint, on_length="truncate", **options)


@pytest.mark.parametrize("force_tokens", [True, False])
def test_every_budget_with_room_gives_valid_json(engine, force_tokens):
    guide = engine.compile(JsonSchema(SCHEMA))
    least = len(guide.matcher().finishing_tokens())
    budgets = range(least, least + 24)
    options = {"temperature": 1, "force_tokens": force_tokens}
    replies = engine.generate(engine.request(guide, max_tokens=budget, seed=budget, **options) for budget in budgets)
    for budget, (output,) in zip(budgets, replies, strict=True):
        jsonschema.validate(json.loads(output.text), SCHEMA)
        assert len(output.token_ids) <= budget
        assert output.finish_reason == ("length" if output.closed_early else "stop")
    assert any(output.closed_early for (output,) in replies)
