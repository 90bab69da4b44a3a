"""`/v1/messages`, through Anthropic's SDK."""

import json

import anthropic
import pytest
from clients.parcels import ANSWER, PARCEL, QUESTION, WHEREABOUTS, Parcel
from server.harness import call, serving
from support.chat_models import family_tokenizer
from support.models import MockModel

from maskwright.server.admission import Admission

ASK = {"model": "first", "max_tokens": 400, "messages": [{"role": "user", "content": QUESTION}]}
TRACK = {"name": "track", "input_schema": {"type": "object", "properties": {"code": {"type": "string"}}}}


@pytest.fixture(scope="module")
def keyed():
    tokenizer = family_tokenizer("qwen")
    with serving(MockModel(len(tokenizer), context=2048), tokenizer, admission=Admission(["key"])) as server:
        yield server


def client_of(server, **options):
    options = {"api_key": "key", "_strict_response_validation": True, **options}
    return anthropic.Anthropic(base_url=str(server.client.base_url), max_retries=0, **options)


def whole(server, **fields):
    return client_of(server).messages.create(**ASK | {"extra_body": {"temperature": 0}} | fields)


def streamed(server, **fields):
    with client_of(server).messages.stream(**ASK | {"extra_body": {"temperature": 0}} | fields) as stream:
        return stream.get_final_message()


@pytest.fixture(params=[whole, streamed])
def ask(request):
    return request.param


def test_structured_output(keyed):
    keyed.says(ANSWER, chatty=True)
    assert client_of(keyed).messages.parse(**ASK, output_format=Parcel).parsed_output == PARCEL


def test_a_round_of_thinking_and_tools(keyed, ask):
    calls = f"{call('track', code='P-1')}\n{call('track', code='é')}"
    keyed.says(f"<think>Hm.</think>I look.\n{calls}", after={f"failed:\n{WHEREABOUTS}": "Hello world"})
    fields = {
        "tools": [TRACK],
        "system": [{"type": "text", "text": "Be brief.", "cache_control": {"type": "ephemeral"}}],
    }
    reply = ask(keyed, **fields, thinking={"type": "enabled", "budget_tokens": 50})
    thought, text, *uses = reply.content
    assert (thought.thinking, text.text, reply.stop_reason) == ("Hm.", "I look.", "tool_use")
    assert [(use.name, use.input) for use in uses] == [("track", {"code": "P-1"}), ("track", {"code": "é"})]
    results = [{"type": "tool_result", "tool_use_id": use.id, "content": WHEREABOUTS, "is_error": True} for use in uses]
    fields["messages"] = [*ASK["messages"], reply.to_param(), {"role": "user", "content": results}]
    last = ask(keyed, **fields)
    assert ([block.text for block in last.content], last.stop_reason) == (["Hello world"], "end_turn")
    assert client_of(keyed).messages.count_tokens(model="first", **fields).input_tokens == last.usage.input_tokens


@pytest.mark.parametrize(
    ("choice", "kind"),
    [({"type": "any"}, "tool_use"), ({"type": "tool", "name": "track"}, "tool_use"), ({"type": "none"}, "text")],
)
def test_tool_choice(keyed, ask, choice, kind):
    keyed.says("Hello world")
    now = {"name": "track", "input_schema": {"type": "object", "properties": {}}}
    reply = ask(keyed, tools=[now, {"type": "web_search_20250305", "name": "web_search"}], tool_choice=choice)
    assert [block.type for block in reply.content] == [kind]


def test_endings_and_a_prefill(keyed, ask):
    keyed.says("Hello world")
    stopped, cut = ask(keyed, stop_sequences=[" wor"]), ask(keyed, max_tokens=1)
    assert (stopped.content[0].text, stopped.stop_reason, stopped.stop_sequence) == ("Hello", "stop_sequence", " wor")
    assert (cut.stop_reason, cut.usage.output_tokens) == ("max_tokens", 1)
    assert (
        ask(keyed, messages=[*ASK["messages"], {"role": "assistant", "content": "Hello"}]).content[0].text == " world"
    )


def test_a_model_thinks_only_when_asked_to(keyed):
    keyed.says("<think>xxxxxx")
    assert [block.type for block in whole(keyed, max_tokens=20).content] == ["text"]
    assert whole(keyed, max_tokens=20, thinking={"type": "enabled", "budget_tokens": 3}).content[0].thinking == "xxx"


PDF = {"type": "document", "source": {"type": "base64", "media_type": "application/pdf", "data": ""}}


@pytest.mark.parametrize(
    ("options", "fields", "kind", "words"),
    [
        ({"api_key": "other"}, {}, "authentication_error", "x-api-key"),
        ({}, {"model": "other"}, "not_found_error", "first"),
        ({}, {"stop_sequences": [""]}, "invalid_request_error", "stop_sequences"),
        (
            {},
            {"messages": [{"role": "user", "content": [PDF]}]},
            "invalid_request_error",
            "messages[0].content[0].source",
        ),
        (
            {},
            {"output_config": {"format": {"type": "json_schema", "schema": {"type": 1}}}},
            "invalid_request_error",
            "/type",
        ),
    ],
)
def test_errors_have_anthropics_shape(keyed, options, fields, kind, words):
    with pytest.raises(anthropic.APIStatusError) as caught:
        client_of(keyed, **options).messages.create(**ASK | fields)
    body = caught.value.body
    assert (body["type"], body["error"]["type"]) == ("error", kind) and words in body["error"]["message"], json.dumps(
        body
    )


def test_a_failure_in_a_stream_is_raised(keyed):
    keyed.model.script = lambda tokens: {9: float("nan")}
    with pytest.raises(anthropic.APIStatusError, match="api_error"):
        streamed(keyed)
