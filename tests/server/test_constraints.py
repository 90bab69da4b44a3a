"""Constraints over HTTP: each spelling, the options, and what other servers got wrong."""

import json
import math
import re

import jsonschema
import pytest
from server.harness import codes_of, serving, text_of
from support.models import MockModel

from maskwright.runtime import GuidedOptions


def record(**properties):
    return {"type": "object", "properties": properties, "required": list(properties)}


SCHEMA = record(why={"const": "a"}, answer={"const": "b"})
JSON_TEXT = '{"why": "a", "answer": "b"}'
GRAMMAR = 'root ::= "ye" "s"'
SUMMARY = record(summary={"type": "string"})


@pytest.mark.parametrize("route", [{}, {"prompt": "Say:"}], ids=["chat", "text"])
@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"response_format": {"type": "text"}}, "Hello world"),
        ({"response_format": {"type": "json_schema", "json_schema": {"name": "n", "schema": SCHEMA}}}, JSON_TEXT),
        ({"response_format": {"type": "json_schema", "schema": SCHEMA}}, JSON_TEXT),
        ({"response_format": {"type": "json_object", "schema": SCHEMA}}, JSON_TEXT),
        ({"response_format": {"type": "regex_schema", "regex_schema": "yes"}}, "yes"),
        ({"guided_json": SCHEMA}, JSON_TEXT),
        ({"guided_json": json.dumps(SCHEMA), "json_schema": SCHEMA, "response_format": {"type": "text"}}, JSON_TEXT),
        ({"guided_regex": "yes", "guided_decoding_backend": "auto"}, "yes"),
        ({"guided_choice": ["a|b"]}, "a|b"),
        ({"guided_grammar": GRAMMAR}, "yes"),
        ({"structured_outputs": {"json": SCHEMA, "regex": None}}, JSON_TEXT),
        ({"structured_outputs": {"regex": "yes"}}, "yes"),
        ({"structured_outputs": {"choice": ["yes"]}}, "yes"),
        ({"structured_outputs": {"grammar": GRAMMAR}}, "yes"),
        ({"json_schema": SCHEMA}, JSON_TEXT),
        ({"grammar": GRAMMAR}, "yes"),
        ({"ebnf": GRAMMAR}, "yes"),
        ({"regex": "yes"}, "yes"),
    ],
)
def test_no_spelling_is_ignored(server, route, fields, expected):
    choice = server.choice(**route, **fields)
    assert (text_of(choice), choice["finish_reason"]) == (expected, "stop")
    assert choice["diagnostics"]["backend"] == (None if expected == "Hello world" else "native")


def test_the_options_and_the_order_of_keys_are_part_of_the_cache_key(server):
    server.prefers("\n")
    reordered = record(answer={"const": "b"}, why={"const": "a"})
    assert server.text(guided_json=SCHEMA) == JSON_TEXT
    assert server.text(guided_json=reordered) == '{"answer": "b", "why": "a"}'
    assert server.text(guided_json=SCHEMA, guided_options={"whitespace": "compact"}) == '{"why":"a","answer":"b"}'
    bounded = server.text(guided_json=SCHEMA, guided_options={"whitespace": "bounded"})
    assert "\n" in bounded and "\n\n" not in bounded


@pytest.mark.parametrize(
    ("options", "wanted"),
    [
        ({"key_order": "any"}, '{"answer": "b", "why": "a"}'),
        ({"extra_keys": True}, '{"why": "a", "answer": "b", "x": 3}'),
    ],
)
def test_options_that_widen_a_schema(server, options, wanted):
    server.says(wanted)
    assert server.text(guided_json=SCHEMA) == JSON_TEXT
    assert server.text(guided_json=SCHEMA, guided_options=options) == wanted


def test_a_request_overrides_the_servers_defaults_one_by_one(tokenizer):
    defaults = GuidedOptions(whitespace="compact", hint=True)
    with serving(MockModel(len(tokenizer)), tokenizer, defaults) as server:
        assert server.text(guided_json=SCHEMA, guided_options={"hint": False}) == '{"why":"a","answer":"b"}'
        assert server.text(guided_json=SCHEMA, guided_options={"whitespace": "spaced"}, prompt="Say:") == JSON_TEXT
        assert server.text(structured_outputs={"json": SCHEMA, "disable_any_whitespace": True}) == JSON_TEXT


def test_a_hint_shows_the_schema_to_the_model(server, tokenizer):
    schema = {"type": "integer", "description": "the year, à peu près"}
    plain = tokenizer.decode(server.prompt_for(guided_json=schema, guided_options={"hint": False}))
    hinted = tokenizer.decode(server.prompt_for(guided_json=schema, guided_options={"hint": True}))
    assert "the year" not in plain
    assert re.search(r"user\nHi\n\n.*the year, à peu près.*<\|im_end\|>", hinted)


def test_forced_text_needs_no_passes_unless_turned_off(server):
    def passes(**options):
        before = server.model.passes
        assert server.text(guided_json=SCHEMA, guided_options=options) == JSON_TEXT
        return server.model.passes - before

    assert passes() <= 2 < 8 <= passes(force_tokens=False)


@pytest.mark.parametrize(
    ("on_length", "finish_reason", "closed"),
    [(None, "length", True), ("close_as_stop", "stop", True), ("truncate", "length", False)],
)
def test_the_budget_ends_inside_a_string(server, on_length, finish_reason, closed):
    server.prefers("a")
    choice = server.choice(guided_json=SUMMARY, max_tokens=24, guided_options={"on_length": on_length})
    assert (choice["finish_reason"], choice["diagnostics"]["closed_early"]) == (finish_reason, closed)
    assert re.fullmatch('{"summary": "a+"}' if closed else '{"summary": "a+', text_of(choice))


def test_a_budget_with_no_room_for_a_valid_text_says_so(server):
    choice = server.choice(guided_json=SUMMARY, max_tokens=2)
    assert (choice["finish_reason"], codes_of(choice)) == ("length", ["budget_too_small"])


@pytest.mark.parametrize(("kind", "favourites"), [("integer", "9"), ("number", ".9"), ("number", "e9")])
def test_digits_do_not_run_on(server, kind, favourites):
    server.prefers(*favourites, "}")
    choice = server.choice(guided_json=record(n={"type": kind}))
    assert choice["finish_reason"] == "stop" and "99" in text_of(choice)
    assert math.isfinite(json.loads(text_of(choice))["n"])


def test_no_stop_token_or_string_ends_a_text_that_is_incomplete(server, tokenizer):
    extra = tokenizer.convert_tokens_to_ids("<fim_middle>")
    server.prefers(tokenizer.eos_token_id, extra, "a", '"')
    schema = record(summary={"type": "string", "minLength": 3, "maxLength": 3})
    choice = server.choice(guided_json=schema, stop_token_ids=[extra], stop="aa")
    assert (text_of(choice), choice["finish_reason"]) == ('{"summary": "aaa"}', "stop")
    assert codes_of(choice) == ["stop_string_ignored"]


def test_min_tokens_gives_way_to_the_constraint(server):
    assert server.text(guided_json={"type": "boolean"}, min_tokens=40) in ("true", "false")


def test_each_of_n_choices_has_its_own_matcher(server):
    server.model.script = lambda tokens: {}
    schema = record(code={"type": "string", "pattern": "^[a-z]{4}$"}, done={"type": "boolean"})
    fields = {"guided_json": schema, "n": 4, "temperature": 1, "seed": 7}
    texts = [text_of(choice) for choice in server.reply(**fields)["choices"]]
    streamed = [""] * 4
    for event in server.events(**fields):
        streamed[event["choices"][0]["index"]] += text_of(event["choices"][0])
    assert streamed == texts and len(set(texts)) == 4
    for text in texts:
        jsonschema.validate(json.loads(text), schema)
