"""What a client must change is a 400 that names the place."""

import json
import logging

import pytest
from server.harness import CHAT, HI, TEXT, error_of

from maskwright.server.protocols.chat.body import ChatBody
from maskwright.server.protocols.completions.body import CompletionBody

IMAGE = {"type": "image_url", "image_url": {"url": "data:,"}}


def nested(levels):
    return {"items": nested(levels - 1)} if levels else {}


@pytest.mark.parametrize(
    ("fields", "param"),
    [
        ({"messages": None}, "messages"),
        ({"messages": []}, "messages"),
        ({"messages": ["Hi"]}, "messages[0]"),
        ({"messages": [{"content": "Hi"}]}, "messages[0].role"),
        ({"messages": [*HI, {"role": "user"}]}, "messages[1].content"),
        ({"messages": [{"role": "user", "content": [IMAGE]}]}, "messages[0].content[0]"),
        ({"messages": [{"role": "user", "content": "\ud800"}]}, "messages[0].content"),
        ({"messages": [{"role": "assistant", "tool_calls": [{"id": "1"}]}]}, "messages[0].tool_calls[0]"),
        ({"prompt": ""}, "prompt"),
        ({"prompt": []}, "prompt"),
        ({"prompt": ["a", 1]}, "prompt"),
        ({"prompt": [True]}, "prompt"),
        ({"prompt": [-1]}, "prompt"),
        ({"prompt": [10**30]}, "prompt"),
        ({"prompt": ["a"] * 100, "n": 100}, "prompt"),
        ({"prompt": "a", "logprobs": 21}, "logprobs"),
        ({"prompt": "a", "guided_regex": "a", "guided_options": {"hint": True}}, "guided_options.hint"),
        ({"temperature": "hot"}, "temperature"),
        ({"temperature": -1}, "temperature"),
        ({"temperature": float("nan")}, "temperature"),
        ({"max_tokens": 0}, "max_tokens"),
        ({"max_completion_tokens": 0}, "max_completion_tokens"),
        ({"n": True}, "n"),
        ({"stop": ["a", 1]}, "stop[1]"),
        ({"logit_bias": {"one": 1}}, "logit_bias"),
        ({"logit_bias": {"99999": 1}}, "logit_bias"),
        ({"top_logprobs": 2}, "top_logprobs"),
        ({"stream": "false"}, "stream"),
        ({"stream_options": {"include_usage": True}}, "stream_options"),
        ({"chat_template_kwargs": {"tokenize": True}}, "chat_template_kwargs.tokenize"),
        ({"guided_decoding_backend": "nonesuch"}, "guided_decoding_backend"),
        ({"guided_options": {"whitespace": "wide"}}, "guided_options.whitespace"),
        ({"guided_options": {"white_space": "any"}}, "guided_options.white_space"),
        ({"guided_json": ""}, "guided_json"),
        ({"guided_json": False}, "guided_json"),
        ({"guided_json": []}, "guided_json"),
        ({"guided_json": {"maximum": float("inf")}}, "guided_json.maximum"),
        ({"guided_json": '{"maximum": NaN}'}, "guided_json"),
        ({"guided_json": {"properties": {"\udc00": {}}}}, "guided_json.properties.\ufffd"),
        ({"guided_json": nested(500)}, "guided_json"),
        ({"guided_json": "[" * 100_000}, "guided_json"),
        ({"guided_regex": "(" * 5000}, "guided_regex"),
        ({"guided_choice": []}, "guided_choice"),
        ({"guided_choice": "yes"}, "guided_choice"),
        ({"guided_grammar": ""}, "guided_grammar"),
        ({"grammar": "root ::= missing"}, "grammar"),
        ({"structured_outputs": {}}, "structured_outputs"),
        ({"structured_outputs": {"json_object": False}}, "structured_outputs.json_object"),
        ({"structured_outputs": {"schema": {}}}, "structured_outputs.schema"),
        ({"response_format": "json"}, "response_format"),
        ({"response_format": {"type": "structural_tag"}}, "response_format.structures"),
        ({"response_format": {"type": "yaml"}}, "response_format.type"),
        ({"response_format": {"type": "json_schema"}}, "response_format.json_schema"),
        ({"response_format": {"type": "text", "schema": {}}}, "response_format.schema"),
        (
            {"response_format": {"type": "json_schema", "json_schema": {"type": "object"}}},
            "response_format.json_schema.schema",
        ),
    ],
    ids=lambda value: ascii(value)[:50],
)
def test_a_bad_field_is_named(server, fields, param):
    error = server.error(**fields)
    assert (error["param"], error["type"]) == (param, "invalid_request_error")
    assert param in error["message"] or param == "guided_decoding_backend"


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    ("fault", "place"),
    [
        ({"type": "strnig"}, "/properties/a/type"),
        ({"$ref": "#/$defs/missing"}, "/properties/a/$ref"),
        ({"type": "string", "pattern": "(a"}, "/properties/a/pattern"),
    ],
)
def test_a_bad_schema_is_refused_with_its_pointer_before_any_token(server, fault, place, stream):
    schema = {"type": "object", "properties": {"a": fault}, "required": ["a"]}
    before = server.model.passes
    error = server.error(response_format={"type": "json_schema", "json_schema": {"schema": schema}}, stream=stream)
    assert (error["code"], error["param"]) == ("invalid_constraint", "response_format.json_schema.schema")
    assert place in error["message"] and server.model.passes == before


@pytest.mark.parametrize(
    "fields",
    [
        {"guided_regex": "a", "guided_choice": ["a"]},
        {"response_format": {"type": "json_object"}, "guided_regex": "a"},
        {"structured_outputs": {"json": {"type": "string"}}, "guided_json": {"type": "number"}},
        {"structured_outputs": {"regex": "a", "choice": ["b"]}},
        {"json_schema": {}, "grammar": 'root ::= "a"'},
    ],
)
def test_two_constraints_conflict(server, fields):
    error = server.error(**fields)
    assert error["code"] == "conflicting_constraints" and all(name in error["message"] for name in fields)


@pytest.mark.parametrize(
    "fields",
    [
        {"functions": [{"name": "f"}]},
        {"max_new_tokens": 5},
        {"separate_reasoning": False},
        {"use_beam_search": True},
        {"best_of": 2},
        {"logprob_token_ids": [5]},
        {"add_special_tokens": True},
        {"echo": True},
        {"chat_template": "{{ 1 }}"},
        {"guided_jsno": {}},
        {"extra_body": {"guided_regex": "a"}},
        {"structured_outputs": {"structural_tag": '{"type": "structural_tag", "format": {"type": "token"}}'}},
    ],
    ids=str,
)
def test_a_field_that_we_lack_is_not_dropped(server, fields):
    error = server.error(**fields)
    assert error["code"] == "unsupported_parameter" and error["param"].startswith(*fields)


def test_vllms_defaults_for_fields_that_we_lack_are_taken(server):
    assert server.text(logprob_token_ids=[], add_special_tokens=False) == "Hello world"


def test_such_a_field_is_fine_where_it_changes_nothing(server):
    assert server.text(use_beam_search=False, best_of=1, length_penalty=1.0, tool_choice="required") == "Hello world"


@pytest.mark.parametrize("body", [b"", b"{", b"[]", b"null", b"\xff\xfe\xff", b"[" * 100_000, b"1" * 5000], ids=len)
def test_a_body_that_is_no_json_object(server, body):
    assert error_of(server.client.post(CHAT, content=body), 400)["code"] == "invalid_json"


@pytest.mark.parametrize(("route", "kind"), [(CHAT, ChatBody), (TEXT, CompletionBody)])
def test_no_value_of_any_field_is_a_server_error(server, route, kind):
    start = {"messages": HI, "prompt": "Say:", "max_tokens": 2}
    for name in kind.model_fields:
        for value in (True, -1, 10**400, 0.5, "", [[]], {"": None}):
            response = server.client.post(route, content=json.dumps({**start, name: value}))
            assert response.status_code in (200, 400), (name, value, response.text)


def test_an_unknown_model_or_route(server):
    error = server.error(404, model="third")
    assert error["code"] == "model_not_found" and "first, org/second" in error["message"]
    assert error_of(server.client.post("/v1/embeddings"), 404)["code"] == "unknown_route"
    assert error_of(server.client.get(CHAT), 405)["code"] == "unknown_route"


def test_the_log_holds_no_text_of_the_users(server, caplog):
    secret = [{"role": "user", "content": "SECRET"}]
    with caplog.at_level(logging.DEBUG, "maskwright"):
        assert server.text(messages=secret, guided_choice=["SECRET"]) == "SECRET"
        server.error(messages=secret, guided_json={"type": "SECRET"})
    assert "compiled" in caplog.text and "refused" in caplog.text and "SECRET" not in caplog.text
