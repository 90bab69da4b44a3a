"""Fields of other servers that shape JSON or the reply."""

import pytest
from server.chatting import record

SCHEMA = record(a={"type": "null"})


@pytest.mark.parametrize("backend", ["native", "outlines"])
def test_each_request_gets_its_own_whitespace_pattern(server, backend):
    server.prefers("\n")
    fields = {"guided_decoding_backend": backend}
    assert server.text(guided_json=SCHEMA, guided_whitespace_pattern="\n?", **fields) == '{\n"a"\n:\nnull\n}'
    assert server.text(structured_outputs={"json": SCHEMA, "whitespace_pattern": " "}, **fields) == '{ "a" : null }'
    assert server.text(guided_json=SCHEMA, guided_whitespace_pattern="", **fields) == '{"a":null}'
    assert "whitespace_pattern" in server.error(guided_json=SCHEMA, guided_whitespace_pattern="x", **fields)["message"]


def test_a_whitespace_pattern_lets_in_only_what_json_takes_for_blank(server):
    server.prefers("\f", " ")
    assert server.text(guided_json=SCHEMA, guided_whitespace_pattern=r"\s?") == '{ "a" : null }'


@pytest.mark.parametrize(
    "fields",
    [
        {"guided_whitespace_pattern": "("},
        {"guided_whitespace_pattern": " ", "guided_options": {"whitespace": "any"}},
        {"guided_whitespace_pattern": " ", "guided_decoding_backend": "lm-format-enforcer"},
    ],
)
def test_a_whitespace_pattern_that_cannot_hold_is_refused(server, fields):
    assert "whitespace" in server.error(guided_json=SCHEMA, **fields)["message"]


def test_a_backends_suffixes(server):
    server.prefers("\n")
    fields = {"guided_json": SCHEMA, "guided_decoding_backend": "native:no-fallback,disable-any-whitespace"}
    choice = server.choice(**fields)
    assert (choice["message"]["content"], choice["diagnostics"]["backend"]) == ('{"a": null}', "native")
    assert server.error(**fields, guided_whitespace_pattern=" ")["code"] == "conflicting_constraints"
    assert "no-fallback" in server.error(guided_decoding_backend="native:fast")["message"]


def test_token_ids_are_returned_on_request(server):
    prompt, decode = server.prompt_for(), server.runtime.inputs.tokenizer.decode
    server.says("Hello é")
    reply = server.reply(return_token_ids=True)
    assert reply["prompt_token_ids"] == prompt and decode(reply["choices"][0]["token_ids"]) == "Hello é<|im_end|>"
    events = server.events(return_token_ids=True)
    assert [token for event in events for token in event["choices"][0]["token_ids"]] == reply["choices"][0]["token_ids"]
    assert [event.get("prompt_token_ids") for event in events[:2]] == [prompt, None]
    choices = server.reply(prompt=["a", "b"], n=2, return_token_ids=True)["choices"]
    assert [decode(choice["prompt_token_ids"]) for choice in choices] == ["a", "a", "b", "b"]
