import json

import pytest
from support.engines import BareGuide

from maskwright.engine.sequences.repetition import find_loop, place_in_json
from maskwright.guided import JsonSchema, Regex

TAGS = JsonSchema({"type": "object", "properties": {"tags": {"type": "array"}}, "required": ["tags"]})


def warnings(reply):
    return {warning.code: warning.message for warning in reply.warnings}


def writes(engine, text):
    """Spells `text` a character at a time, then stops."""
    wanted = [*map(engine.token, text), engine.vocabulary.stop_ids[0]]
    engine.follow(lambda tokens: {wanted[min(len(tokens), len(wanted)) - 1]: 50.0})


def test_a_free_loop_is_ended_if_the_client_set_no_limit(engine):
    writes(engine, "So: " + "Hi" * 500)
    reply = engine.ask(max_tokens=None)
    assert reply.finish_reason == "length" and 256 <= len(reply.token_ids) < 300
    assert "'Hi'" in warnings(reply)["repetition"]


@pytest.mark.parametrize("limit", [{"max_tokens": 48}, {"max_tokens": 400}, {"max_tokens": None, "min_tokens": 400}])
def test_a_loop_within_the_clients_limit_is_reported_and_left_alone(engine, limit):
    writes(engine, "Hi" * 500)
    reply = engine.ask(**limit)
    assert len(reply.token_ids) == max(filter(None, limit.values())) and "repetition" in warnings(reply)


@pytest.mark.parametrize("max_tokens", [None, 100])
def test_a_loop_in_json_is_closed_validly_and_placed(engine, max_tokens):
    writes(engine, '{"tags": [' + '"a", "b", ' * 100)
    reply = engine.ask(TAGS, max_tokens=max_tokens, force_tokens=False)
    assert (reply.finish_reason, reply.closed_early) == ("length", True)
    assert json.loads(reply.text)["tags"][:2] == ["a", "b"] and len(reply.token_ids) < 320
    assert "at /tags/" in warnings(reply)["repetition"]


def test_a_loop_is_ended_although_much_must_follow_it(engine):
    engine.prefer("a")
    reply = engine.ask(Regex("a+(b[0-9]){9}"), max_tokens=None)
    assert reply.complete and reply.finish_reason == "length" and len(reply.token_ids) < 320


def test_a_loop_is_cut_where_the_backend_cannot_close(engine):
    engine.prefer("a")
    reply = engine.ask(BareGuide(engine.compile(Regex("a+b"))), max_tokens=None)
    assert (reply.finish_reason, reply.complete, len(reply.token_ids)) == ("length", False, 256)
    assert warnings(reply).keys() == {"repetition"}


@pytest.mark.parametrize(
    ("items", "schema"), [(list(range(200)), {}), ([0] * 20, {}), ([0] * 200 + [17], {"minItems": 201})]
)
def test_honest_lists_are_left_alone(engine, items, schema):
    writes(engine, json.dumps(items))
    reply = engine.ask(JsonSchema({"type": "array", **schema}), max_tokens=None, force_tokens=False)
    assert (json.loads(reply.text), reply.finish_reason, reply.warnings) == (items, "stop", ())


def test_a_long_round_needs_several_repeats():
    paragraph = list(range(100))
    assert find_loop(paragraph * 4, 256) is None
    assert find_loop([7, *paragraph * 5], 256) == (paragraph, 5)


@pytest.mark.parametrize(
    ("start", "place"),
    [
        ('{"a": [1, {"b": 2}, {"c/": "x, y: [', "/a/2/c~1"),
        ('{"a": {"b": "\\""}, "c', ""),
        ("[[], [1, 2, ", "/1/2"),
        ("Hi, [there", ""),
        ("[a]], b", ""),
    ],
)
def test_the_place_in_a_json_text(start, place):
    assert place_in_json(start) == place
