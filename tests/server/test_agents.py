"""Tools and histories as coding agents and MCP servers send them."""

import json
import re

import pytest
from server.chatting import answer, named, record, tool
from server.harness import call, codes_of, error_of
from server.responding import output_of, post, streamed, whole

NOW = tool("now")
BAD = {
    "dangling": tool("dangling", record(a={"$ref": "#/$defs/Gone"})),
    "empty": tool("empty", record(a={"enum": []})),
    "misplaced": tool("misplaced", {"properties": {"required": ["a"]}}),
    "string": tool("string", {"type": "string"}),
    "shapeless": {"type": "function", "function": {"name": "shapeless", "parameters": "none"}},
    "web_search": {"type": "web_search"},
}
PATCH = 'start: "Begin" LF line+ "End" LF?\nline: "+" /[^\\n]*/ LF\n%import common.LF'
EDIT = {"type": "custom", "name": "edit", "format": {"type": "grammar", "syntax": "lark", "definition": PATCH}}
GROUP = {
    "type": "namespace",
    "name": "mcp__db__",
    "description": "",
    "tools": [{"type": "function", "name": "now"}, EDIT],
}


def warnings_of(reply):
    return [warning["message"] for warning in reply["diagnostics"]["warnings"] if warning["code"] == "tool_left_out"]


def test_faulty_tools_are_left_out_of_the_prompt_and_reported(served):
    server, tools = served("qwen"), [*BAD.values(), NOW]
    assert server.prompt_for(tools=tools) == server.prompt_for(tools=[NOW])
    server.says("Hello world")
    choice = server.choice(tools=tools, tool_choice="required", parallel_tool_calls=False)
    assert choice["message"]["tool_calls"][0]["function"]["name"] == "now"
    assert sorted(re.search("'(.*?)'", message)[1] for message in warnings_of(choice)) == sorted(BAD)


@pytest.mark.parametrize("name", BAD)
def test_a_faulty_tool_is_an_error_only_if_it_is_demanded(server, name):
    choice = server.choice(tools=[BAD[name]])
    assert (choice["message"]["content"], codes_of(choice)) == ("Hello world", ["tool_left_out"])
    assert not codes_of(server.choice(tools=[BAD[name]], tool_choice="none"))
    for fields in (
        {"tools": [BAD[name]], "tool_choice": "required"},
        {"tools": [NOW, BAD[name]], "tool_choice": named(name)},
    ):
        assert server.error(**fields)["param"].startswith("tools")


def test_type_names_of_other_languages_are_read(server):
    types = {"a": "INT", "b": "varchar(9)", "c": ["Bool", "None"], "d": "List[str]", "e": "any", "type": "float64"}
    arguments = {"a": 1, "b": "x", "c": None, "d": [], "e": {}, "type": 0.5}
    server.says(call("f", **arguments))
    parameters = record(**{key: {"type": name} for key, name in types.items()}) | {"type": "dict"}
    assert answer(server, tools=[tool("f", parameters)])[2] == [("f", json.dumps(arguments))]


@pytest.mark.parametrize("respond", [whole, streamed])
@pytest.mark.parametrize("family", ["plain", "coder", "gemma4", "pythonic"])
def test_a_custom_tool_takes_text_in_its_grammar(served, family, respond):
    server, patch = served(family), "Begin\n+print(\"e\\n\", 'x')\t\nEnd\n"
    server.writes(server.runtime.inputs.renderer.turn.calls.write([("edit", {"input": patch})]))
    fields = {"tools": [EDIT], "tool_choice": {"type": "custom", "name": "edit"}}
    assert output_of(respond(server, **fields)) == [("edit", patch, "completed")]
    server.prefers()
    for seed in range(3):
        *_, item = respond(server, **fields, temperature=1, seed=seed, max_output_tokens=120)["output"]
        assert item["type"] == "custom_tool_call" and re.fullmatch(r"Begin\n(\+[^\n]*\n)+End\n?", item["input"])


def test_a_custom_tool_may_take_a_regex_or_any_text(server):
    server.says(call("edit", input='a "b" \U0001f600').replace("\U0001f600", r"\ud83d\ude00"))
    assert output_of(streamed(server, tools=[{"type": "custom", "name": "edit"}]))[0][1] == 'a "b" \U0001f600'
    quoted = EDIT | {"format": {"type": "grammar", "syntax": "regex", "definition": r'a "[^a-z\W]"'}}
    assert re.fullmatch(r'a "[0-9A-Z_]"', output_of(whole(server, tools=[quoted], parallel_tool_calls=False))[0][1])


def test_a_call_in_a_namespace_has_its_own_name_there_and_back(server):
    server.says(call("mcp__db__now"))
    [item] = streamed(server, tools=[GROUP, {"type": "function", "name": "now"}])["output"]
    assert (item["type"], item["namespace"], item["name"]) == ("function_call", "mcp__db__", "now")
    seen = []
    server.model.script = lambda tokens: seen.append(tokens) or {}
    whole(
        server,
        input=[item, {"type": "function_call_output", "call_id": item["call_id"], "output": "9"}],
        max_output_tokens=1,
    )
    assert b"mcp__db__now returned: 9" in server.runtime.vocabulary.decode(seen[0])


def test_a_search_loads_more_tools(server):
    search = {"type": "tool_search", "execution": "client", "parameters": record(query={"type": "string"})}
    server.says(call("tool_search", query="db"), after={"can now be called: mcp__db__now": call("mcp__db__now")})
    [item] = whole(server, tools=[search])["output"]
    assert (item["type"], item["arguments"]) == ("tool_search_call", {"query": "db"})
    found = {"type": "tool_search_output", "call_id": item["call_id"], "tools": [GROUP | {"tools": GROUP["tools"][:1]}]}
    assert whole(server, tools=[search], input=[item, found])["output"][0]["namespace"] == "mcp__db__"


def test_hints_hosted_tools_and_their_history_do_not_end_a_turn(server):
    history = [
        {"type": "web_search_call", "id": "ws_1", "action": {"query": "herons"}},
        {"type": "custom_tool_call", "call_id": "1", "name": "edit", "input": "Begin"},
        {"type": "custom_tool_call_output", "call_id": "1", "output": "Done"},
        {"type": "shell_call_output", "call_id": "2", "output": [{"stdout": "ok"}]},
    ]
    fields = {"input": history, "tools": [{"type": "web_search"}], "truncation": "auto", "text": {"verbosity": "low"}}
    reply = whole(server, **fields)
    assert output_of(reply) == [("message", "Hello world", "completed")] and "web_search" in warnings_of(reply)[0]
    assert "web_search" in error_of(post(server, **fields, tool_choice={"type": "web_search"}), 400)["message"]
