"""Tool calls and structural tags, in each family's format."""

import json

import pytest
from server.chatting import answer, named, record, tool
from server.harness import codes_of

WEATHER = tool("weather", record(city={"type": "string"}))
TOOLS = [WEATHER, tool("now")]
OSLO = '{"city": "Oslo \\"}\\\\ é"}'
CALLS = [("weather", OSLO), ("now", "{}")]
HERMES = '<tool_call>\n{"name": "weather", "arguments": %s}\n</tool_call>'
BOTH_IN_HERMES = HERMES % OSLO + '\n<tool_call>\n{"name": "now", "arguments": {}}\n</tool_call>'
BOTH = {
    "plain": BOTH_IN_HERMES,
    "qwen": BOTH_IN_HERMES,
    "xml": BOTH_IN_HERMES,
    "gemma": BOTH_IN_HERMES,
    "mistral": f'[TOOL_CALLS] [{{"name": "weather", "arguments": {OSLO}}}, {{"name": "now", "arguments": {{}}}}]',
    "devstral": f"[TOOL_CALLS]weather[ARGS]{OSLO}[TOOL_CALLS]now[ARGS]{{}}",
}
IN_LLAMA = f'{{"name": "weather", "parameters": {OSLO}}}'


def as_schema(schema):
    return {"type": "json_schema", "json_schema": {"name": "answer", "schema": schema}}


@pytest.mark.parametrize("choice", ["auto", "required"])
@pytest.mark.parametrize("family", BOTH)
def test_parallel_calls_in_the_models_own_format(served, family, choice):
    server = served(family)
    server.says(BOTH[family])
    assert answer(server, tools=TOOLS, tool_choice=choice) == ("", "", CALLS, "tool_calls")


@pytest.mark.parametrize("fields", [{"parallel_tool_calls": False}, {"tool_choice": named("weather")}])
def test_one_call_where_no_more_are_wanted(served, fields):
    server = served("qwen")
    server.says(BOTH_IN_HERMES)
    assert answer(server, tools=TOOLS, **fields) == ("", "", CALLS[:1], "tool_calls")
    assert server.choice(tools=TOOLS, **fields)["message"]["content"] is None


@pytest.mark.parametrize("family", ["plain", "llama", "mistral"])
def test_a_named_tool_is_called_once_whatever_the_model_wants(served, family):
    server = served(family)
    server.says("Hello world")
    assert answer(server, tools=TOOLS, tool_choice=named("now")) == ("", "", [("now", "{}")], "tool_calls")


def test_a_marker_that_is_a_special_token_is_written_as_that_token(served):
    server = served("devstral")
    server.says("Hello world")
    tokens = server.choice(tools=TOOLS, tool_choice=named("now"), return_token_ids=True)["token_ids"]
    names = server.runtime.inputs.tokenizer.convert_ids_to_tokens(tokens)
    assert names[0] == "[TOOL_CALLS]" and "[ARGS]" in names


@pytest.mark.parametrize(
    ("family", "text", "content", "calls"),
    [
        ("plain", "No <tool here \n", "No <tool here \n", []),
        ("plain", "Ends in <tool_", "Ends in <tool_", []),
        ("plain", "I look. <\n" + HERMES % OSLO, "I look. <", CALLS[:1]),
        ("llama", IN_LLAMA, "", CALLS[:1]),
        ("llama", '{"nam": 1}', '{"nam": 1}', []),
        ("llama", f"As in {IN_LLAMA}", f"As in {IN_LLAMA}", []),
    ],
)
def test_auto_leaves_text_free(served, family, text, content, calls):
    server = served(family)
    server.says(text)
    assert answer(server, tools=TOOLS) == ("", content, calls, "tool_calls" if calls else "stop")


def test_once_a_call_is_begun_its_name_and_arguments_are_constrained(served):
    server = served("qwen")
    server.says('<tool_call>\n{"name": "other", "arguments": {"level": "loud"}}\n</tool_call>')
    fields = {"tools": [tool("set", record(level={"const": "low"}))], "parallel_tool_calls": False}
    assert answer(server, **fields)[2] == [("set", '{"level": "low"}')]


def test_each_tools_references_are_its_own(served):
    def using(item):
        return {**record(item={"$ref": "#/$defs/Item"}), "$defs": {"Item": item}}

    server = served("devstral")
    tools = [tool("a", using(record(x={"const": 1}))), tool("b", using({"type": "array", "items": {"$ref": "#"}}))]
    calls = [("b", '{"item": [{"item": []}]}'), ("a", '{"item": {"x": 1}}')]
    server.says("".join(f"[TOOL_CALLS]{name}[ARGS]{arguments}" for name, arguments in calls))
    assert answer(server, tools=tools, tool_choice="required")[2] == calls


@pytest.mark.parametrize(("family", "call"), [("qwen", HERMES % OSLO), ("llama", IN_LLAMA)])
def test_tools_beside_a_response_format(served, family, call):
    server = served(family)
    fields = {"tools": TOOLS, "response_format": as_schema(record(name={"enum": ["weather"]}))}
    server.says(call)
    assert answer(server, **fields) == ("", "", CALLS[:1], "tool_calls")
    server.says('{"name": "weather"}')
    assert answer(server, **fields) == ("", '{"name": "weather"}', [], "stop")
    assert answer(server, **fields, tool_choice=named("now"))[1:3] == ("", CALLS[1:])


def test_none_and_allowed_tools_keep_tools_from_the_model(served):
    server = served("qwen")
    assert server.prompt_for(tools=TOOLS, tool_choice="none") == server.prompt_for()
    allowed = {"type": "allowed_tools", "allowed_tools": {"mode": "required", "tools": [named("now")]}}
    assert answer(server, tools=TOOLS, tool_choice=allowed)[2] == CALLS[1:]


def test_a_call_is_closed_in_time_or_reported_as_cut(served):
    server = served("devstral")
    server.says('[TOOL_CALLS]weather[ARGS]{"city": "' + " ".join(map(str, range(99))))
    fields = {"tools": [WEATHER], "tool_choice": "required"}
    for budget in (1, 9, 12, 30):
        _, content, calls, reason = answer(
            server, **fields, max_tokens=budget, guided_options={"on_length": "truncate"}
        )
        assert (content, reason) == ("", "length") and not any(arguments.endswith("}") for _, arguments in calls)
    for on_length, expected in (("close", "length"), ("close_as_stop", "tool_calls")):
        *_, [(_, arguments)], reason = answer(server, **fields, max_tokens=30, guided_options={"on_length": on_length})
        assert json.loads(arguments)["city"].startswith("0 1") and reason == expected


def test_a_stop_string_ends_text_but_not_a_call(served):
    server = served("plain")
    server.says(HERMES % OSLO)
    assert answer(server, tools=TOOLS, stop="Oslo")[2] == CALLS[:1]
    assert codes_of(server.choice(tools=TOOLS, stop="Oslo")) == ["stop_string_ignored"]
    server.says("In Oslo")
    assert answer(server, tools=TOOLS, stop="Oslo") == ("", "In ", [], "stop")


def test_each_choice_has_calls_of_its_own(served):
    server = served("devstral")
    server.prefers()
    tools = [tool("pick", record(n={"type": "integer", "minimum": 0, "maximum": 999}))]
    choices = server.reply(tools=tools, tool_choice=named("pick"), n=4, temperature=1, seed=0)["choices"]
    assert len({json.loads(each["message"]["tool_calls"][0]["function"]["arguments"])["n"] for each in choices}) > 1


def test_another_backend_takes_one_tool_as_a_schema(served):
    server = served("plain")
    server.says('{"on": true}')
    switch, backend = tool("set", record(on={"type": "boolean"})), {"guided_decoding_backend": "outlines"}
    for fields in (
        {"tools": [switch], "tool_choice": "required"},
        {"tools": [switch, *TOOLS], "tool_choice": named("set")},
    ):
        assert answer(server, **fields, **backend) == ("", "", [("set", '{"on": true}')], "tool_calls")
    for choice in ("auto", "required"):
        assert "use native" in server.error(tools=TOOLS, tool_choice=choice, **backend)["message"]
    unique = tool("tags", record(all={"type": "array", "uniqueItems": True}))
    assert "'tags'" in server.error(tools=[unique], tool_choice="required", **backend)["message"]
    assert "structural_tag" in server.error(response_format=TAGS, **backend)["message"]


@pytest.mark.parametrize(
    ("fields", "param", "words"),
    [
        ({"tools": [tool("f", record(a={"type": "strnig"}))]}, "tools", ["'f'", "/properties/a/type"]),
        ({"tools": [tool("f", record(a={"$ref": "#/$defs/x"}))]}, "tools", ["'f'", "/properties/a/$ref"]),
        ({"tools": [tool("f", record(a={"enum": []}))]}, "tools", ["'f'", "no text"]),
        ({"tools": [tool("f", {"type": "array"})]}, "tools", ["'f'", "object"]),
        ({"tools": [WEATHER, WEATHER]}, "tools", ["two", "'weather'"]),
        ({"tools": [tool('a"b')]}, "tools", ["quote"]),
        ({"tools": [{"type": "web_search"}]}, "tools[0].type", ["function"]),
        ({"tools": TOOLS, "tool_choice": named("f")}, "tool_choice", ["'f'"]),
        ({"tool_choice": named("f")}, "tool_choice", ["'f'"]),
        ({"tools": TOOLS, "tool_choice": "any"}, "tool_choice", ["'required'"]),
        ({"tools": TOOLS, "tool_choice": {"type": "function"}}, "tool_choice.function", ["required"]),
        ({"tools": TOOLS, "tool_choice": "auto", "guided_json": {"type": "strnig"}}, "guided_json", ["/type"]),
        ({"tools": TOOLS, "tool_choice": "auto", "guided_grammar": 'root ::= "a"'}, "tools", ["beside"]),
        ({"tools": TOOLS, "prompt": "Hi"}, "tools", ["messages"]),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_fault_names_the_tool_and_the_place(served, fields, param, words):
    error = served("plain").error(**{"tool_choice": "required"} | fields, stream=True)
    assert error["param"] == param and all(word in error["message"] for word in words)


TAGS = {
    "type": "structural_tag",
    "structures": [
        {"begin": "<f=a>", "schema": record(x={"const": 1}), "end": "</f>"},
        {"begin": "<f=b>", "schema": {"type": "integer"}, "end": "</f>"},
        {"begin": "@@", "schema": {"const": "c"}, "end": ""},
    ],
    "triggers": ["<f=", "@@"],
}


@pytest.mark.parametrize(
    "fields",
    [{"response_format": TAGS}, {"structured_outputs": {"structural_tag": json.dumps(TAGS)}}, {"structural_tag": TAGS}],
    ids=lambda fields: next(iter(fields)),
)
def test_a_structural_tag_frees_text_and_binds_what_a_trigger_begins(served, fields):
    server = served("plain")
    text = 'One <f <f=b>12</f> @ <f=a>{"x": 1}</f>@@"c" done'
    server.says(text)
    assert answer(server, **fields) == ("", text, [], "stop")
    server.says("So @@wrong")
    assert server.text(**fields, max_tokens=12).startswith('So @@"c"')


@pytest.mark.parametrize(
    ("change", "place"),
    [
        ({"triggers": ["<f="]}, "/structures/2/begin"),
        ({"triggers": ["<f=", "@@", "#"]}, "/triggers/2"),
        ({"triggers": ["<f=", "<f", "@@"]}, "/triggers/0"),
        ({"structures": []}, "/structures"),
        ({"structures": [{"begin": "@@", "schema": {"type": 1}, "end": ""}], "triggers": ["@"]}, "/0/schema/type"),
        ({"structures": [{"begin": "@@"}]}, "response_format.structures[0].schema"),
        ({"format": {"type": "any_text"}}, "either format, or structures"),
    ],
)
def test_a_bad_structural_tag_is_refused_with_its_place(served, change, place):
    assert place in served("plain").error(response_format=TAGS | change)["message"]
