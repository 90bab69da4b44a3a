"""A body within the size limit can still ask for far too much. It is refused cheaply, and holds nobody up."""

import json
import logging
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from functools import reduce

import pytest
from pydantic import ValidationError
from server.chatting import tool
from server.harness import CHAT, HI, TEXT, error_of, wait_until

from maskwright.server import handler
from maskwright.server.executors import LARGE_BODY_BYTES
from maskwright.server.protocols.chat.body import ChatBody
from maskwright.server.reading import read_json

RESPONSES = "/v1/responses"
FIELDS = dict.fromkeys(map(str, range(1001)), "")
SCORED = {"guided_choice": list("abcdefghij"), "guided_options": {"probabilities": True}}


@pytest.mark.parametrize(
    ("route", "body", "param", "limit"),
    [
        (CHAT, {"messages": HI * 16_385}, "messages", "16,384"),
        (CHAT, {"messages": [{"role": "assistant", "tool_calls": [{}] * 16_385}]}, "messages[0].tool_calls", "16,384"),
        (CHAT, {"messages": HI, "documents": [{}] * 16_385}, "documents", "16384"),
        (CHAT, {"messages": HI, "tools": [tool("f")] * 513}, "tools", "512"),
        (RESPONSES, {"input": HI * 16_385}, "input", "16,384"),
        (RESPONSES, {"input": "Hi", "tools": [{}] * 513}, "tools", "512"),
        (TEXT, {"prompt": "a", "cache_salt": "a" * 1025}, "cache_salt", "1024"),
        (TEXT, {"prompt": ["a"] * 2049, "n": 0}, "prompt", "2048"),
        (TEXT, {"prompt": ["a"] * 16, "n": 128, "logit_bias": dict.fromkeys(range(150), 1)}, "logit_bias", "300,000"),
        (TEXT, {"prompt": ["a"] * 100, "n": 2, **SCORED}, "prompt", "2048"),
        (TEXT, {"prompt": "a", **FIELDS}, None, "1,000"),
        (TEXT, {"prompt": "a", "guided_options": FIELDS}, "guided_options", "1,000"),
        (TEXT, {"prompt": "a", "structured_outputs": FIELDS}, "structured_outputs", "1,000"),
    ],
    ids=range(13),
)
def test_a_limit_is_named(server, route, body, param, limit):
    error = error_of(server.client.post(route, json=body), 400)
    assert error["param"] == param and limit in error["message"]


def test_the_copies_of_a_prompt_are_limited(server, monkeypatch):
    monkeypatch.setattr(server.runtime.limiter, "max_request_prompt_tokens", 100)
    assert len(server.reply(prompt=[[50] * 10] * 2, n=5, max_tokens=1)["choices"]) == 10
    assert server.error(prompt=[[50] * 10] * 2, n=6)["param"] == "n"


def test_a_prompt_far_beyond_the_context_is_not_tokenized_whole(server, monkeypatch):
    tokenizer, lengths = server.runtime.inputs.tokenizer, []
    encode = tokenizer.encode
    monkeypatch.setattr(tokenizer, "encode", lambda text, **how: lengths.append(len(text)) or encode(text, **how))
    text = "a b " * 25_000
    for fields in ({"prompt": text}, {"messages": [{"role": "user", "content": text}]}):
        error = server.error(**fields)
        assert (error["code"], error["param"]) == ("context_length_exceeded", *fields) and "1024" in error["message"]
    assert max(lengths) < 20_000
    assert server.client.post("/tokenize", json={"prompt": text}).json()["count"] > 50_000


def test_large_bodies_take_turns_and_small_ones_pass_them(server, monkeypatch):
    may_go_on, held = threading.Event(), []

    def read_slowly(raw):
        if len(raw) > LARGE_BODY_BYTES:
            held.append(raw)
            may_go_on.wait()
        return read_json(raw)

    monkeypatch.setattr(handler, "read_json", read_slowly)
    with ThreadPoolExecutor(3) as threads:
        large = [threads.submit(server.text, user="a" * LARGE_BODY_BYTES) for _ in range(3)]
        try:
            wait_until(lambda: held)
            assert server.text() == "Hello world" and len(held) == 1
        finally:
            may_go_on.set()
        assert [each.result() for each in large] == ["Hello world"] * 3


def test_the_memory_to_read_a_body_does_not_multiply_its_depth_by_its_width():
    raw = json.dumps({"user": reduce(lambda inner, _: [inner], range(390), [[]] * 10_000)})
    tracemalloc.start()
    try:
        read_json(raw)
        assert tracemalloc.get_traced_memory()[1] < 100 * len(raw)
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    ("field", "value"),
    [
        *((field, [0.5] * 100) for field in ("stop", "stop_token_ids", "guided_choice", "documents", "tools")),
        ("logit_bias", FIELDS),
        ("documents", [dict.fromkeys(FIELDS, 1)]),
    ],
)
def test_a_collection_is_checked_only_up_to_its_first_fault(field, value):
    with pytest.raises(ValidationError) as caught:
        ChatBody.model_validate({"messages": HI, field: value})
    assert caught.value.error_count() == 1


def test_an_error_does_not_echo_a_huge_key(server):
    assert len(server.post(guided_options={"a" * 100_000: 1}).content) < 5000


def test_an_unforeseen_error_is_logged_without_its_message(server, monkeypatch, caplog):
    monkeypatch.setattr(server.runtime, "prepare", lambda task: {}[task.prompt.content])
    with caplog.at_level(logging.DEBUG):
        assert server.error(500, prompt="SECRET")["code"] == "internal_error"
    assert "KeyError" in caplog.text and "_prepare" in caplog.text and "SECRET" not in caplog.text
