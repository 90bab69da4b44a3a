"""Whole replies in formats with tagged arguments, headers, and delimiters of several tokens."""

import json

import pytest
from server.chatting import answer, named, record, tool
from server.harness import codes_of

from maskwright.guided.backends import installed_backends

TOOLS = [tool("book", record(city={"type": "string"}, nights={"type": "integer", "maximum": 9})), tool("now")]
BOOK, NOW = ("book", '{"city": "007 \\"x\\"", "nights": 3}'), ("now", "{}")
SCHEMA, OK = record(ok={"type": "boolean"}), '{"ok": true}'
CODER = (
    '<tool_call>\n<function=book>\n<parameter=city>\n007 "x"\n</parameter>\n'
    "<parameter=nights>\n3\n</parameter>\n</function>\n</tool_call>"
)
ANALYSIS = "<|channel|>analysis<|message|>Hm.<|im_end|><|im_start|>assistant"
THOUGHTS = {
    # With reasoning, and without.
    "harmony": (ANALYSIS + "<|channel|>final<|message|>%s<|return|>", "<|channel|>final<|message|>%s<|return|>"),
    "gemma4": ("<|channel>thought\nHm.<channel|>%s<|im_end|>", "%s<|im_end|>"),
    "nested": (
        "<|open|>think|Hm.<|close|>think|<|open|>reply|%s<|close|>reply|<|im_end|>",
        "<|open|>reply|%s<|close|>reply|<|im_end|>",
    ),
    "prose": (" [My thoughts] Hm. [My answer]%s<|im_end|>", "%s<|im_end|>"),
}
CALLS = {
    "coder": (
        f"So.\n\n{CODER}\n<tool_call>\n<function=now>\n</function>\n</tool_call><|im_end|>",
        "",
        "So.",
        [BOOK, NOW],
    ),
    "gemma4": (
        '<|channel>thought\nHm.<channel|><|call>book{city:<|q|>007 "x"<|q|>,nights:3}<call|>'
        "<|call>now{}<call|><|result>",
        "Hm.",
        "",
        [BOOK, NOW],
    ),
    "harmony": (
        f"{ANALYSIS} to=functions.book<|channel|>commentary json<|message|>{BOOK[1]}<|call|>",
        "Hm.",
        "",
        [BOOK],
    ),
    "nested": ("<|open|>reply|So.<|close|>reply|<|open|>call now|<|close|>call|<|im_end|>", "", "So.", [NOW]),
}


@pytest.mark.parametrize("family", CALLS)
def test_calls_follow_reasoning_and_content(served, family):
    server, (text, reasoning, content, calls) = served(family), CALLS[family]
    server.writes(text)
    assert answer(server, tools=TOOLS) == (reasoning, content, calls, "tool_calls")


def test_the_recipient_may_follow_the_channel(served):
    server = served("harmony")
    server.writes("<|channel|>commentary to=functions.now json<|message|>{}<|call|>")
    assert answer(server, tools=TOOLS) == ("", "", [NOW], "tool_calls")


@pytest.mark.parametrize("family", [*CALLS, "glm", "typed", "cdata", "pythonic", "numbered"])
@pytest.mark.parametrize("choice", ["required", named("book")])
def test_a_model_with_no_preference_makes_a_valid_call_within_the_budget(served, family, choice):
    server = served(family)
    server.prefers()
    fields = {"max_tokens": 200, "temperature": 1, "seed": 0, "guided_options": {"on_length": "close_as_stop"}}
    *_, calls, reason = answer(server, tools=TOOLS[:1], tool_choice=choice, **fields)
    assert reason == "tool_calls" and all(json.loads(arguments)["nights"] <= 9 for _, arguments in calls)


@pytest.mark.parametrize("family", THOUGHTS)
@pytest.mark.parametrize(
    "fields", [{}, {"guided_json": SCHEMA}, {"tools": TOOLS}, {"tools": TOOLS, "guided_json": SCHEMA}]
)
def test_the_model_chooses_whether_to_think_and_no_markup_shows(served, family, fields):
    server = served(family)
    for text, reasoning in zip(THOUGHTS[family], ("Hm.", ""), strict=True):
        server.writes(text % OK)
        assert answer(server, **fields) == (reasoning, OK, [], "stop")


@pytest.mark.parametrize("backend", installed_backends())
def test_the_header_is_written_for_any_backend(served, backend):
    server = served("harmony")
    server.prefers("t")
    choice = server.choice(
        guided_json=SCHEMA, guided_decoding_backend=backend, reasoning_effort="none", return_token_ids=True
    )
    assert server.runtime.inputs.tokenizer.decode(choice["token_ids"]).startswith("<|channel|>final<|message|>{")
    assert json.loads(choice["message"]["content"]) == {"ok": True}


@pytest.mark.parametrize("fields", [{}, {"guided_regex": ".*"}, {"tools": TOOLS}])
def test_an_answer_may_start_like_the_opening(served, fields):
    server = served("prose")
    server.writes(" [My turn] now<|im_end|>")
    assert answer(server, **fields) == ("", " [My turn] now", [], "stop")


@pytest.mark.parametrize("family", THOUGHTS)
def test_every_budget_is_kept_and_a_cut_thought_is_closed(served, family):
    server = served(family)
    server.writes(THOUGHTS[family][0].partition("Hm.")[0] + " ".join(map(str, range(200))))
    for budget in (*range(1, 12), 40, 120):
        reply = server.reply(guided_regex="[a-z]{3}", max_tokens=budget)
        assert reply["usage"]["completion_tokens"] <= budget
    [choice] = reply["choices"]
    assert len(choice["message"]["content"]) == 3 and "reasoning_cut" in codes_of(choice)
    assert choice["message"]["reasoning"].startswith("0 1 2") and "[" not in choice["message"]["reasoning"]


def test_fields_describe_tagged_arguments(served):
    server = served("coder")
    server.writes(CODER.replace("\n3\n", "\n35\n"))
    choice = server.choice(tools=TOOLS, tool_choice=named("book"), guided_options={"fields": True})
    assert {place: field["overruled"] for place, field in choice["fields"].items()} == {"/city": False, "/nights": True}
    assert choice["fields"]["/city"]["probability"] > 0.9


def test_a_reply_says_when_the_format_is_not_the_templates(served):
    assert "foreign_tool_format" in codes_of(served("xml").choice(tools=TOOLS, tool_choice=named("now")))
    assert not codes_of(served("plain").choice(tools=TOOLS, tool_choice=named("now")))
