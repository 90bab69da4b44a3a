"""Free thinking, returned apart, and then the constrained answer."""

import json

import pytest
from server.chatting import answer, named, record, tool
from server.harness import codes_of

from maskwright.guided.backends import installed_backends

SCHEMA = record(ok={"type": "boolean"})
OK = '{"ok": true}'
THOUGHT = 'Is it {"ok"?\n\nYés.'
THINKS = f"<think>\n{THOUGHT}\n</think>\n\n"
RAMBLE = " ".join(map(str, range(300)))
NO_THINKING = {"chat_template_kwargs": {"enable_thinking": False}}


@pytest.mark.parametrize("backend", installed_backends())
def test_a_schema_does_not_suppress_thinking(served, backend):
    server = served("qwen")
    server.says(THINKS + OK)
    assert answer(server, guided_json=SCHEMA, guided_decoding_backend=backend) == (THOUGHT, OK, [], "stop")


@pytest.mark.parametrize("family", ["qwen", "r1"])
@pytest.mark.parametrize("fields", [{}, {"guided_json": SCHEMA}, {"tools": [tool("f")]}])
def test_reasoning_is_apart_whoever_opens_the_block(served, family, fields):
    server = served(family)
    server.says(THINKS + OK)
    assert answer(server, **fields) == (THOUGHT, OK, [], "stop")


def test_the_tags_may_be_special_tokens(served):
    server = served("magistral")
    server.prefers(server.runtime.inputs.tokenizer.convert_tokens_to_ids("[THINK]"), "t")
    assert answer(server, guided_json=SCHEMA, thinking_token_budget=2) == ("", OK, [], "stop")
    assert server.reply(guided_json=SCHEMA, thinking_token_budget=2)["usage"]["completion_tokens_details"] == {
        "reasoning_tokens": 4
    }


def test_a_tool_call_follows_the_thought(served):
    server = served("qwen")
    server.says(f'{THINKS}<tool_call>\n{{"name": "f", "arguments": {OK}}}\n</tool_call>')
    assert answer(server, tools=[tool("f", SCHEMA)], tool_choice=named("f")) == (THOUGHT, "", [("f", OK)], "tool_calls")


def test_no_text_comes_before_the_opening_tag(served):
    server = served("qwen")
    server.prefers("Hello", "{", "t")
    assert answer(server, guided_json=SCHEMA) == ("", OK, [], "stop")
    server.prefers("Hello", "<think>", "t")
    reasoning, content, *_ = answer(server, guided_json=SCHEMA, thinking_token_budget=2)
    assert (reasoning, content) == ("HelloHello", OK)


def test_no_tag_gets_into_the_answer(served):
    server = served("qwen")
    server.prefers("</think>", "Hello")
    assert answer(server, guided_regex=".{10}")[1] == "HelloHello"


@pytest.mark.parametrize("family", ["qwen", "r1"])
def test_thinking_leaves_the_answer_half_of_the_budget(served, family):
    server = served(family)
    server.says(f"<think>\n{RAMBLE}")
    reply = server.reply(guided_regex="[a-z]{30,}", max_tokens=80)
    [choice] = reply["choices"]
    assert 30 < reply["usage"]["completion_tokens_details"]["reasoning_tokens"] <= 40
    assert RAMBLE.startswith(choice["message"]["reasoning"]) and "reasoning_cut" in codes_of(choice)


@pytest.mark.parametrize("family", ["qwen", "r1"])
def test_whatever_budget_fits_the_answer_gives_a_valid_one(served, family):
    server = served(family)
    server.prefers("<think>", "\n", "x")
    for budget in range(1, 16):
        reply = server.reply(guided_regex="[0-9]{6}", max_tokens=budget)
        [choice] = reply["choices"]
        assert reply["usage"]["completion_tokens"] <= budget
        if budget > 6:
            assert len(choice["message"]["content"]) == 6
        elif len(choice["message"]["content"]) < 6:
            assert choice["finish_reason"] == "length" and "budget_too_small" in codes_of(choice)


def test_a_thought_that_loops_or_stops_is_closed(served):
    server = served("r1")
    server.prefers("x", "t")
    choice = server.choice(guided_json=SCHEMA)
    assert (choice["message"]["content"], codes_of(choice)) == (OK, ["repetition", "reasoning_cut"])
    assert len(choice["message"]["reasoning"]) < 300
    server.prefers(server.runtime.vocabulary.stop_ids[0], "t")
    assert answer(server, guided_json=SCHEMA) == ("", OK, [], "stop")


@pytest.mark.parametrize("family", ["qwen", "r1"])
@pytest.mark.parametrize("fields", [NO_THINKING, {"reasoning_effort": "none"}, {"thinking_token_budget": 0}])
def test_thinking_can_be_turned_off(served, family, fields):
    server = served(family)
    server.prefers("<think>", "x", "t")
    assert answer(server, guided_json=SCHEMA, **fields) == ("", OK, [], "stop")


def test_an_effort_is_a_budget(served):
    server = served("r1")
    server.prefers("x", "t")
    assert answer(server, guided_json=SCHEMA, reasoning_effort="minimal", max_tokens=1000)[0] == "x" * 256


def test_reasoning_can_be_left_out_of_every_field(served):
    server = served("qwen")
    server.says(THINKS + OK)
    fields = {"guided_json": SCHEMA, "include_reasoning": False, "logprobs": True, "return_token_pieces": True}
    assert answer(server, **fields) == ("", OK, [], "stop")
    choice = server.choice(**fields)
    assert "".join(each["token"] for each in choice["logprobs"]["content"]) == OK
    assert "".join(each["text"] for each in choice["token_pieces"]) == OK


def test_stop_strings_apply_to_the_answer_only(served):
    server = served("qwen")
    server.says(THINKS + "Fine? Yes")
    assert answer(server, stop=["?", "\n"]) == (THOUGHT, "Fine", [], "stop")
    server.says(THINKS + '{"a": "it?"}')
    choice = server.choice(guided_json=record(a={"type": "string"}), stop="?")
    assert json.loads(choice["message"]["content"]) == {"a": "it?"} and codes_of(choice) == ["stop_string_ignored"]


def test_a_text_completion_thinks_only_if_its_prompt_began_to(served):
    server = served("qwen")
    server.prefers("<think>", "t")
    assert (
        server.text(prompt="Say:", guided_json=SCHEMA)
        == server.text(prompt="<think>a</think>", guided_json=SCHEMA)
        == OK
    )
    server.says(THINKS + OK)
    choice = server.choice(prompt="Say: <think>\nIs it", guided_json=SCHEMA)
    assert (choice["reasoning"], choice["text"]) == (THOUGHT.removeprefix("Is it "), OK)
    assert server.text(prompt="Say: <think>", max_tokens=99) == THINKS.removeprefix("<think>") + OK


def test_a_tag_in_a_message_opens_nothing(served):
    server = served("qwen")
    server.says("Hello world")
    assert answer(server, messages=[{"role": "user", "content": "What is <think>"}]) == ("", "Hello world", [], "stop")


def test_token_pieces_mark_what_was_forced_and_thought(served):
    server = served("qwen")
    server.says(THINKS + OK)
    events = server.events(guided_json=SCHEMA, return_token_pieces=True)
    pieces = [piece for event in events for piece in event["choices"][0]["token_pieces"]]
    assert "".join(piece["text"] for piece in pieces if piece["reasoning"]) == THINKS
    assert "".join(piece["text"] for piece in pieces) == THINKS + OK
    forced = "".join(piece["text"] for piece in pieces if piece["forced"])
    assert forced.startswith('{"ok"') and "t" not in forced


def test_the_doctor_waits_for_the_answer(served):
    server = served("qwen")
    server.says(f"<think>{RAMBLE[:400]}</think>\n\n{OK}")
    body = {"messages": [{"role": "user", "content": "Hi"}], "guided_json": SCHEMA, "temperature": 0}
    replay = server.client.post("/v1/diagnose", json=body).json()["evidence"][0]
    assert (replay["text"], replay["ok"]) == (OK, True)
