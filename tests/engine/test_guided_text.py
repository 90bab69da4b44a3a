"""No sampling parameter and no stop can break a constraint unnoticed."""

import json
import re

import pytest
from support.engines import BareGuide, MockEngine

from maskwright.engine import Output
from maskwright.guided import Choice, JsonSchema, Regex, Vocabulary

NAME = JsonSchema({"type": "object", "properties": {"name": {"type": "string"}}, "required": ["name"]})


def codes(output):
    return [warning.code for warning in output.warnings]


def test_a_guide_with_no_optional_ability_is_enforced(engine):
    engine.prefer("x", "7")
    output = engine.ask(BareGuide(engine.compile(Regex("status[0-9]{2}"))))
    assert (output.text, output.finish_reason, output.complete) == ("status77", "stop", True)
    assert not any(output.forced)


def test_no_pass_is_spent_on_a_stop_that_is_certain(engine):
    engine.prefer("\n", "7")
    assert engine.ask(Regex("[0-9]{3}")).text == "777"
    assert engine.model.passes == 3


@pytest.mark.parametrize("force_tokens", [True, False])
@pytest.mark.parametrize("text", ["{x}", " x", "  x"])
def test_sentencepiece_neither_drops_nor_adds_a_first_space(sentencepiece_engine, text, force_tokens):
    assert sentencepiece_engine.ask(Choice([text]), force_tokens=force_tokens).text == text


def test_half_a_character_is_left_out_of_a_truncated_text(engine):
    output = engine.ask(Regex("é🦙"), max_tokens=4)
    assert (output.text, output.complete) == ("é", False)


@pytest.mark.parametrize("favourite", [0, 1, 2])
def test_every_stop_token_waits_for_the_constraint(tokenizer, favourite):
    with MockEngine(tokenizer, Vocabulary.from_tokenizer(tokenizer, stop_ids=[0, 2])) as engine:
        own = engine.token("q")
        stop = [0, 2, own][favourite]
        engine.prefer(stop, "a")
        output = engine.ask(Regex("[a-z]{3,}"), stop_token_ids=[own], include_stop_str_in_output=True)
    assert (output.text, output.finish_reason, output.token_ids[-1]) == ("aaa", "stop", stop)


def test_a_stop_token_of_the_request_ends_a_complete_text_though_the_guide_lacks_it(engine):
    engine.prefer(";", "7")
    output = engine.ask(Regex("[0-9]{2,}"), stop_token_ids=[engine.token(";")])
    assert (output.text, output.stop_reason) == ("77", engine.token(";"))


@pytest.mark.parametrize("force_tokens", [True, False])
def test_a_stop_token_of_the_request_is_text_where_nothing_else_goes_on(engine, force_tokens):
    engine.prefer("7")
    output = engine.ask(Regex("[0-9];[0-9]"), stop_token_ids=[engine.token(";")], force_tokens=force_tokens)
    assert (output.text, output.finish_reason, output.stop_reason) == ("7;7", "stop", None)


@pytest.mark.parametrize("options", [{"min_tokens": 40}, {"ignore_eos": True}, {"logit_bias": {2: -100}}], ids=str)
def test_a_wish_to_go_on_gives_way_to_a_finished_constraint(engine, options):
    engine.say("true")
    output = engine.ask(JsonSchema({"type": "boolean"}), **options)
    assert (output.text, output.finish_reason) == ("true", "stop")


def test_min_tokens_and_ignore_eos_hold_where_the_text_can_go_on(engine):
    engine.prefer(engine.vocabulary.stop_ids[0], "7")
    assert engine.ask(Regex("[0-9]+"), min_tokens=4).text == "7777"
    assert engine.ask(Regex("[0-9]+"), ignore_eos=True, max_tokens=6).text == "777777"


def test_no_filter_or_bias_empties_a_mask(engine):
    engine.prefer("x")
    bias = {engine.token("1"): -100, engine.token("2"): -100}
    output = engine.ask(Regex("[12]"), temperature=1, top_k=1, top_p=0, min_p=1, logit_bias=bias)
    assert output.text in ("1", "2")


def test_a_stop_string_inside_json_is_ignored_with_a_warning(engine):
    engine.say('{"name": "one. two. three"}')
    output = Output.join(engine.stream(NAME, stop=[".", "}"]))
    assert json.loads(output.text) == {"name": "one. two. three"}
    assert (output.finish_reason, output.stop_reason, codes(output)) == ("stop", None, ["stop_string_ignored"])


@pytest.mark.parametrize(
    ("pattern", "stop", "include", "text"),
    [
        ("[a-z ]+", [" "], False, "the"),
        ("[a-z ]{5,}", [" "], False, "the quick"),
        ("[a-z ]+", ["ic"], False, "the qu"),
        ("[a-z ]+k.*", ["ck"], True, "the quick"),
        ("the|the quick brown", ["ui", " quick"], False, "the"),
    ],
)
def test_a_stop_string_ends_a_text_that_is_valid_there(engine, pattern, stop, include, text):
    engine.say("the quick brown")
    output = Output.join(engine.stream(Regex(pattern), stop=stop, include_stop_str_in_output=include))
    assert (output.text, output.finish_reason, output.stop_reason, output.complete) == (text, "stop", stop[-1], True)


def test_each_choice_has_its_own_matcher_and_noise(engine):
    choices = engine.generate([engine.request(Regex("[0-9]{2}-[a-f]{4}"), n=4, temperature=1, seed=1)])[0]
    assert [output.index for output in choices] == [0, 1, 2, 3]
    assert all(re.fullmatch("[0-9]{2}-[a-f]{4}", output.text) for output in choices)
    assert len({output.text for output in choices}) == 4
