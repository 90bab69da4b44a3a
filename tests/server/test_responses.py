"""`/v1/responses`."""

import json
from itertools import groupby

import pytest
from server.harness import call, codes_of, error_of, serving
from server.responding import events_of, output_of, post, streamed, whole
from support.models import MockModel
from support.tokenizers import byte_level_tokenizer

SCHEMA = {"type": "object", "properties": {"name": {"type": "string"}}, "required": ["name"]}
FORMAT = {"format": {"type": "json_schema", "name": "person", "schema": SCHEMA}}
TOOLS = [{"type": "function", "name": name, "parameters": SCHEMA} for name in ("greet", "thank")]


def kinds_of(events):
    return [kind.removeprefix("response.") for kind, _ in groupby(event["type"] for event in events)]


@pytest.fixture(params=[whole, streamed])
def respond(request):
    return request.param


@pytest.fixture(scope="module")
def thinker():
    tokenizer = byte_level_tokenizer()
    tokenizer.add_tokens(["<think>", "</think>"])
    with serving(MockModel(len(tokenizer)), tokenizer) as server:
        yield server


def test_a_response_has_the_text_usage_and_diagnostics_of_the_same_chat(server, respond):
    response, chat = respond(server, metadata={"a": "b"}, store=True), server.reply()
    assert output_of(response) == [("message", "Hello world", "completed")]
    assert response.items() >= {"status": "completed", "model": "first", "metadata": {"a": "b"}, "store": False}.items()
    usage = [response["usage"][f"{name}_tokens"] for name in ("input", "output", "total")]
    assert usage == [chat["usage"][f"{name}_tokens"] for name in ("prompt", "completion", "total")]
    assert response["diagnostics"] == chat["choices"][0]["diagnostics"]


@pytest.mark.parametrize(
    ("fields", "text"),
    [
        ({"text": FORMAT}, '{"name": "Zoë"}'),
        ({"text": {"format": {"type": "json_object"}}}, '{"a": 1}'),
        ({"structured_outputs": {"regex": "[a-z]+"}, "text": {"format": {"type": "text"}}}, "fox"),
        ({"guided_choice": ["yes", "no"], "guided_decoding_backend": "guidance"}, "no"),
    ],
)
def test_a_constraint_is_enforced(server, respond, fields, text):
    server.says(text, chatty=True)
    assert output_of(respond(server, **fields)) == [("message", text, "completed")]


def test_a_response_that_runs_out_of_tokens_is_incomplete(server, respond):
    server.says('{"name": "' + "Ada and " * 20)
    response = respond(server, text=FORMAT, max_output_tokens=12)
    [(_, text, status)] = output_of(response)
    assert (response["status"], status) == ("incomplete", "incomplete") and json.loads(text)["name"].startswith("Ada")
    assert response["incomplete_details"] == {"reason": "max_output_tokens"} and response["diagnostics"]["closed_early"]


def test_an_empty_answer_is_an_empty_message(server, respond):
    server.says("")
    response = respond(server)
    assert (output_of(response), codes_of(response)) == ([("message", "", "completed")], ["empty_output"])


def test_logprobs_are_the_chats(server, respond):
    server.says("Hello é")
    [message] = respond(server, include=["message.output_text.logprobs"], top_logprobs=2)["output"]
    assert message["content"][0]["logprobs"] == server.choice(logprobs=True, top_logprobs=2)["logprobs"]["content"]


def test_the_probabilities_of_a_choice_are_the_chats(server, respond):
    fields = {"guided_choice": ["Hello world", "no"], "guided_options": {"probabilities": True}}
    assert respond(server, **fields)["probabilities"] == server.choice(**fields)["probabilities"]


def test_words_and_parallel_calls_are_items_of_their_own(server, respond):
    server.says("Hello." + call("greet", name="Ada") + "\n" + call("thank", name="Bob"))
    response = respond(server, tools=TOOLS)
    texts = [("message", "Hello."), ("greet", '{"name": "Ada"}'), ("thank", '{"name": "Bob"}')]
    assert output_of(response) == [(*item, "completed") for item in texts]
    assert len({item["call_id"] for item in response["output"][1:]}) == 2
    assert len(respond(server, tools=TOOLS, parallel_tool_calls=False)["output"]) == 2


@pytest.mark.parametrize(
    ("choice", "kind"),
    [
        ("none", "message"),
        ("required", "greet"),
        ({"type": "function", "name": "thank"}, "thank"),
        ({"type": "allowed_tools", "mode": "required", "tools": [{"type": "function", "name": "thank"}]}, "thank"),
    ],
)
def test_tool_choice_is_obeyed(server, choice, kind):
    server.says(call("greet", name="Ada"), chatty=True)
    assert output_of(whole(server, tools=TOOLS, tool_choice=choice, max_output_tokens=100))[0][0] == kind


def test_reasoning_comes_first_and_apart(thinker, respond):
    thinker.says('<think>the quick fox</think>{"name": "Ada"}')
    response = respond(thinker, text=FORMAT, reasoning={"effort": "low", "summary": "auto"}, top_logprobs=1)
    assert [item[:2] for item in output_of(response)] == [
        ("reasoning", "the quick fox"),
        ("message", '{"name": "Ada"}'),
    ]
    assert 0 < response["usage"]["output_tokens_details"]["reasoning_tokens"] < response["usage"]["output_tokens"]
    assert response["output"][1]["content"][0]["logprobs"][0]["token"].startswith("{")
    quiet = respond(thinker, text=FORMAT, reasoning={"effort": "none"}, max_output_tokens=20)
    assert [item["type"] for item in quiet["output"]] == ["message"]


def test_the_events_come_in_the_apis_order(thinker):
    def item(*kinds):
        return ["output_item.added", *kinds, "output_item.done"]

    def part(kind):
        return item("content_part.added", f"{kind}.delta", f"{kind}.done", "content_part.done")

    thinker.says("<think>fox</think>Hello." + call("greet", name="Ada"))
    calling = item("function_call_arguments.delta", "function_call_arguments.done")
    expected = ["created", "in_progress", *part("reasoning_text"), *part("output_text"), *calling, "completed"]
    assert kinds_of(events_of(thinker, tools=TOOLS)) == expected


def test_a_fault_is_never_a_completed_response(server):
    server.model.script = lambda tokens: {0: float("nan")}
    assert error_of(post(server), 500)["code"] == "non_finite_logits"
    *_, error, failed = events_of(server)
    assert (error["code"], failed["response"]["status"]) == ("non_finite_logits", "failed")


def test_items_give_the_prompt_of_the_same_chat(tokenizer):
    def parts(kind, *texts):
        return [{"type": kind, "text": text} for text in texts]

    functions = [{"name": name, "arguments": '{"name": "Ada"}'} for name in ("greet", "thank")]
    items = [
        {"role": "user", "content": parts("input_text", "Hi", "there")},
        {"type": "reasoning", "id": "rs_1", "summary": [], "content": parts("reasoning_text", "Hmm.")},
        {"type": "message", "role": "assistant", "status": "completed", "content": parts("output_text", "Wait.")},
        *({"type": "function_call", "call_id": each["name"], **each} for each in functions),
        {"type": "function_call_output", "call_id": "greet", "output": "Greeted."},
        {"type": "function_call_output", "call_id": "thank", "output": parts("input_text", "Thanked.")},
        {"type": "reasoning", "id": "rs_2", "summary": parts("summary_text", "Well."), "encrypted_content": None},
        {"role": "assistant", "content": "Done."},
        {"role": "assistant", "content": "Really."},
        {"role": "developer", "content": "Go on."},
    ]
    calls = [{"id": each["name"], "type": "function", "function": each} for each in functions]
    messages = [
        {"role": "system", "content": "Be brief."},
        {"role": "user", "content": "Hi\nthere"},
        {"role": "assistant", "reasoning": "Hmm.", "content": "Wait.", "tool_calls": calls},
        {"role": "tool", "tool_call_id": "greet", "content": "Greeted."},
        {"role": "tool", "tool_call_id": "thank", "content": "Thanked."},
        {"role": "assistant", "reasoning": "Well.", "content": "Done."},
        {"role": "assistant", "content": "Really."},
        {"role": "developer", "content": "Go on."},
    ]
    template = tokenizer.chat_template.replace("{{ message.content }}", "{{ message.reasoning }}{{ message.content }}")
    with serving(MockModel(len(tokenizer)), tokenizer, chat_template=template) as server:
        expected, seen = server.prompt_for(messages=messages), []
        server.model.script = lambda tokens: seen.append(tokens) or {}
        whole(server, instructions="Be brief.", input=items, max_output_tokens=1)
    assert tokenizer.decode(seen[0]) == tokenizer.decode(expected) and "Hmm.Wait." in tokenizer.decode(expected)


@pytest.mark.parametrize(
    ("fields", "param"),
    [
        ({"previous_response_id": "resp_1"}, "previous_response_id"),
        ({"conversation": {"id": "conv_1"}}, "conversation"),
        ({"background": True}, "background"),
        ({"prompt": {"id": "pmpt_1"}}, "prompt"),
        ({"tools": [{"type": "web_search"}], "tool_choice": "required"}, "tools[0]"),
        ({"tools": TOOLS, "tool_choice": {"type": "file_search"}}, "tool_choice"),
        ({"input": [{"type": "item_reference", "id": "msg_1"}]}, "input[0]"),
        ({"input": [{"role": "user", "content": [{"type": "input_image", "file_id": "1"}]}]}, "input[0].content[0]"),
        ({"response_format": {"type": "json_object"}}, "response_format"),
        ({"max_tokens": 5}, "max_tokens"),
        ({"n": 2}, "n"),
        ({"tools": TOOLS, "include": ["message.output_text.logprobs"]}, "include"),
        ({"guided_jsno": {}}, "guided_jsno"),
    ],
)
def test_what_is_not_supported_is_refused(server, fields, param):
    error = error_of(post(server, stream=True, **fields), 400)
    assert (error["code"], error["param"]) == ("unsupported_parameter", param)


@pytest.mark.parametrize(
    ("fields", "param"),
    [
        ({"input": None}, "input"),
        ({"input": []}, "input"),
        ({"input": ["Hi"]}, "input[0]"),
        ({"input": [{"role": "robot", "content": "Hi"}]}, "input[0].role"),
        ({"input": [{"role": "user", "content": 1}]}, "input[0].content"),
        ({"input": [{"role": "user", "content": [{"type": "input_text"}]}]}, "input[0].content[0].text"),
        ({"input": [{"type": "function_call", "name": "greet", "arguments": "{}"}]}, "input[0].call_id"),
        ({"input": "long " * 2000}, "input"),
        ({"max_output_tokens": 0}, "max_output_tokens"),
        ({"temperature": -1}, "temperature"),
        ({"reasoning": {"effort": "heroic"}}, "reasoning.effort"),
        ({"text": {"format": {"type": "json_schema"}}}, "text.format.schema"),
        ({"text": {"format": {"type": "json_schema", "schema": {"type": "wrong"}}}}, "text.format.schema"),
        ({"text": FORMAT, "guided_regex": "a"}, "guided_regex"),
        ({"tools": [{"type": "function", "function": {"name": "greet"}}], "tool_choice": "required"}, "tools[0].name"),
        ({"tools": TOOLS, "tool_choice": {"type": "function", "name": "other"}}, "tool_choice"),
        ({"tools": TOOLS, "tool_choice": {"type": "allowed_tools", "mode": "auto", "tools": []}}, "tool_choice.tools"),
        ({"tools": TOOLS, "tool_choice": "always"}, "tool_choice"),
    ],
)
def test_a_bad_request_names_its_field_as_the_client_wrote_it(server, fields, param):
    error = error_of(post(server, stream=True, **fields), 400)
    assert error["param"] == param and "response_format" not in error["message"]
