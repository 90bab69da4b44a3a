"""Each protocol as pure functions: a body to tasks, and deltas to JSON."""

import json
from dataclasses import replace
from unittest.mock import ANY

import pytest

from maskwright import JsonSchema
from maskwright.engine import Logprob, ReplyWarning
from maskwright.runtime import Chat, Delta, Finish, GuidedOptions, Reasoning, Text, Token, Tool, ToolCall, Tools, Usage
from maskwright.server.errors import ApiError
from maskwright.server.protocols.chat.body import ChatBody
from maskwright.server.protocols.chat.formatter import ChatFormatter
from maskwright.server.protocols.completions.body import CompletionBody
from maskwright.server.protocols.completions.formatter import CompletionFormatter
from maskwright.server.protocols.responses.body import ResponsesBody
from maskwright.server.protocols.responses.formatter import ResponsesFormatter
from maskwright.server.reading import validate

HI = [{"role": "user", "content": "Hi"}]
SCHEMA = {"type": "object", "properties": {"a": {"type": "integer"}}}
FUNCTION = {"name": "f", "parameters": SCHEMA}

STOP = Finish("stop", backend="native", warnings=(ReplyWarning("repetition", "it loops"),))
DIAGNOSTICS = {"backend": "native", "closed_early": False, "warnings": [{"code": "repetition", "message": "it loops"}]}
USAGE = Usage(prompt_tokens=5, cached_tokens=4, completion_tokens=3, reasoning_tokens=1)
THINKS_SAYS_CALLS = [
    Delta(0, reasoning="Hm"),
    Delta(0),
    Delta(0, content="So"),
    Delta(0, tool_calls=(ToolCall(0, "call_1", "f", "{"),)),
    Delta(0, tool_calls=(ToolCall(0, None, None, "}"),), finish=replace(STOP, reason="tool_calls")),
]


def tasks_of(kind, **fields):
    return validate(fields, kind).tasks(GuidedOptions())


def formatter_of(kind, formatter, **fields):
    return formatter("m", validate(fields, kind), [[1, 2], [3]], USAGE)


def stream(formatter, deltas):
    return [*formatter.start(), *(event for delta in deltas for event in formatter.feed(delta)), *formatter.finish()]


def test_a_chat_and_a_response_that_ask_for_the_same_give_the_same_task():
    shared = {"temperature": 0.5, "stop": "!", "top_logprobs": 0, "cache_salt": "s", "chat_template_kwargs": {"a": 1}}
    messages = [{"role": "system", "content": "Be brief."}, *HI]
    chat_param, [chat] = tasks_of(
        ChatBody,
        messages=messages,
        response_format={"type": "json_schema", "json_schema": {"schema": SCHEMA}},
        tools=[{"type": "function", "function": FUNCTION}],
        tool_choice={"type": "function", "function": {"name": "f"}},
        reasoning_effort="low",
        max_completion_tokens=9,
        **shared,
    )
    response_param, [response] = tasks_of(
        ResponsesBody,
        instructions="Be brief.",
        input="Hi",
        text={"format": {"type": "json_schema", "schema": SCHEMA}},
        tools=[{"type": "function", **FUNCTION}],
        tool_choice={"type": "function", "name": "f"},
        reasoning={"effort": "low"},
        max_output_tokens=9,
        **shared,
    )
    assert (chat_param, response_param) == ("response_format.json_schema.schema", "text.format.schema")
    for task in (chat, response):
        assert task.prompt == Chat(messages, variables={"a": 1}, documents=[])
        assert task.constraint.key == JsonSchema(SCHEMA, key_order="auto").key
        assert task.tools == Tools([Tool("f", None, SCHEMA)], False, "f", True)
        assert (task.reasoning, task.cache_salt) == (Reasoning("low"), "s")
        sampling = {"n": 1, "max_tokens": 9, "temperature": 0.5, "stop": ["!"], "logit_bias": {}, "logprobs": None}
        assert {"n": 1, **task.sampling} == sampling


def test_a_completion_has_a_task_for_each_prompt():
    param, tasks = tasks_of(CompletionBody, prompt=["a", [1, 2]], n=2, logit_bias={"7": 1}, add_special_tokens=False)
    assert (param, [task.prompt for task in tasks]) == ("", [Text("a", False), Text([1, 2], False)])
    assert all(task.sampling == {"n": 2, "max_tokens": 16, "logit_bias": {7: 1}} for task in tasks)


@pytest.mark.parametrize(
    ("kind", "param", "expected"),
    [
        (ChatBody, "prompt", "messages"),
        (ChatBody, "messages[1].role", "messages[1].role"),
        (CompletionBody, "prompt", "prompt"),
        (ResponsesBody, "prompt", "input"),
        (ResponsesBody, "messages[1].role", "input"),
        (ResponsesBody, "prompt_cache", "prompt_cache"),
    ],
)
def test_an_error_names_the_protocols_own_field(kind, param, expected):
    error = ApiError(f"{param} is wrong", param).renamed(kind.wire_names)
    assert (error.param, str(error)) == (expected, f"{expected} is wrong")


def test_a_whole_chat():
    reply = formatter_of(ChatBody, ChatFormatter, messages=HI).whole([Delta.join(THINKS_SAYS_CALLS)])
    call = {"id": "call_1", "type": "function", "function": {"name": "f", "arguments": "{}"}}
    message = {"role": "assistant", "content": "So", "refusal": None, "tool_calls": [call]}
    assert reply == {
        "id": ANY,
        "created": ANY,
        "model": "m",
        "object": "chat.completion",
        "choices": [
            {
                "index": 0,
                "logprobs": None,
                "finish_reason": "tool_calls",
                "stop_reason": None,
                "message": message | {"reasoning": "Hm", "reasoning_content": "Hm"},
                "diagnostics": DIAGNOSTICS,
            }
        ],
        "usage": {
            "prompt_tokens": 5,
            "completion_tokens": 3,
            "total_tokens": 8,
            "prompt_tokens_details": {"cached_tokens": 4},
            "completion_tokens_details": {"reasoning_tokens": 1},
        },
    }


def test_a_streamed_chat():
    formatter = formatter_of(ChatBody, ChatFormatter, messages=HI, stream_options={"include_usage": True})
    *chunks, last = stream(formatter, THINKS_SAYS_CALLS)
    assert [chunk["choices"][0]["delta"] for chunk in chunks] == [
        {"role": "assistant", "reasoning": "Hm", "reasoning_content": "Hm"},
        {"content": "So"},
        {"tool_calls": [{"index": 0, "id": "call_1", "type": "function", "function": {"name": "f", "arguments": "{"}}]},
        {"tool_calls": [{"index": 0, "function": {"arguments": "}"}}]},
    ]
    assert [chunk["choices"][0]["finish_reason"] for chunk in chunks] == [None, None, None, "tool_calls"]
    assert (last["choices"], last["usage"]["total_tokens"]) == ([], 8)


@pytest.mark.parametrize(("fields", "empty"), [({}, {"content": ""}), ({"tools": [{"function": FUNCTION}]}, {})])
def test_a_chats_choices_open_in_order(fields, empty):
    formatter = formatter_of(ChatBody, ChatFormatter, messages=HI, n=3, **fields)
    chunks = stream(formatter, [Delta(2, content="c"), Delta(0, content="a")])
    assert [(choice["index"], choice["delta"]) for chunk in chunks for choice in chunk["choices"]] == [
        (0, {"role": "assistant", **empty}),
        (1, {"role": "assistant", **empty}),
        (2, {"role": "assistant", "content": "c"}),
        (0, {"content": "a"}),
    ]


def test_a_streamed_completion_with_its_tokens():
    def token(number, piece, **more):
        return Token(number, piece, logprob=Logprob(number, piece, -float("inf")), **more)

    shown = {"logprobs": 0, "return_token_ids": True, "return_token_pieces": True, "include_reasoning": False}
    deltas = [
        Delta(1, tokens=(token(6, b"Hm", is_reasoning=True), token(7, b"\xc3"))),
        Delta(1, content="é!", tokens=(token(8, b"\xa9"), token(9, b"!", forced=True)), finish=STOP),
    ]
    formatter = formatter_of(CompletionBody, CompletionFormatter, prompt=["a", "b"], **shown)
    first, last = (chunk["choices"][0] for chunk in stream(formatter, deltas))
    assert (first["text"], first["token_ids"], first["prompt_token_ids"]) == ("", [7], [3])
    assert (last["text"], last["token_ids"], "prompt_token_ids" in last) == ("é!", [8, 9], False)
    assert [(piece["text"], piece["forced"]) for piece in last["token_pieces"]] == [("é", False), ("!", True)]
    assert (last["logprobs"]["text_offset"], last["logprobs"]["token_logprobs"]) == ([1, 1], [-9999.0] * 2)


def test_a_response_is_the_same_whole_and_at_the_end_of_its_stream():
    def new_formatter():
        return formatter_of(ResponsesBody, ResponsesFormatter, input="Hi", metadata={"a": "b"}, tools=[{"name": "f"}])

    events = stream(new_formatter(), THINKS_SAYS_CALLS)
    assert [event["sequence_number"] for event in events] == list(range(len(events)))
    assert [(event["type"], event["delta"]) for event in events if "delta" in event] == [
        ("response.reasoning_text.delta", "Hm"),
        ("response.output_text.delta", "So"),
        ("response.function_call_arguments.delta", "{"),
        ("response.function_call_arguments.delta", "}"),
    ]
    whole = new_formatter().whole([Delta.join(THINKS_SAYS_CALLS)])
    varying = dict.fromkeys(("id", "created_at", "completed_at"), ANY)
    assert events[-1]["response"] == whole | varying | {"output": [item | {"id": ANY} for item in whole["output"]]}
    assert [item["type"] for item in whole["output"]] == ["reasoning", "message", "function_call"]
    assert (whole["status"], whole["metadata"], whole["diagnostics"]) == ("completed", {"a": "b"}, DIAGNOSTICS)
    assert json.loads(json.dumps(whole))["usage"] == {
        "input_tokens": 5,
        "output_tokens": 3,
        "total_tokens": 8,
        "input_tokens_details": {"cache_write_tokens": 0, "cached_tokens": 4},
        "output_tokens_details": {"reasoning_tokens": 1},
    }
