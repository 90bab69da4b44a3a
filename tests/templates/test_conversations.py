"""Tools, results, documents and system messages, on templates that have a place for them and on those that do not."""

import pytest
from support.chat_models import family_tokenizer

from maskwright.templates import PromptError, PromptRenderer
from maskwright.templates.tools import Tool, Tools

HI = {"role": "user", "content": "Hi"}
TOOLS = Tools([Tool("weather", "Tells the weather.", {"properties": {"city": {"type": "string"}}})])
HISTORY = [
    HI,
    {
        "role": "assistant",
        "content": None,
        "tool_calls": [
            {"id": f"call_{city}_1", "type": "function", "function": {"name": "weather", "arguments": arguments}}
            for city, arguments in (("a", '{"city":"Åre"}'), ("b", {"city": "Oslo"}))
        ],
    },
    {"role": "tool", "tool_call_id": "call_a_1", "content": "Snow"},
    {"role": "tool", "tool_call_id": "call_b_1", "content": [{"type": "text", "text": "Rain"}]},
]


def prompt(family, messages, template=None, **options):
    tokenizer = family_tokenizer(family)
    return tokenizer.decode(PromptRenderer(tokenizer, template).chat(messages, **options))


@pytest.mark.parametrize("tools", [TOOLS, None])
@pytest.mark.parametrize("family", ["plain", "qwen", "llama", "mistral", "devstral", "xml", "gemma"])
def test_calls_and_results_reach_the_model_in_order(family, tools):
    text = prompt(family, HISTORY, tools=tools)
    places = [text.index(words) for words in ("Hi", '{"city": "Åre"}', '{"city": "Oslo"}', "Snow", "Rain")]
    assert places == sorted(places) and text.count("Tells the weather.") == bool(tools)


@pytest.mark.parametrize(("family", "is_own"), [("qwen", True), ("mistral", True), ("plain", False), ("xml", False)])
def test_the_template_describes_tools_if_it_writes_calls_with_json(family, is_own):
    text = prompt(family, [HI], tools=TOOLS)
    assert ("Tools: [" in text, "You have these tools" in text) == (is_own, not is_own)


def test_a_model_that_knows_no_tools_is_asked_to_answer_from_the_last_result():
    assert "weather returned: Rain\nIf that is enough" in prompt("plain", HISTORY, tools=TOOLS)
    assert "enough" not in prompt("plain", HISTORY, tools=Tools(TOOLS.offered, required=True))
    assert "enough" not in prompt("plain", [*HISTORY, HI], tools=TOOLS) + prompt("qwen", HISTORY, tools=TOOLS)


@pytest.mark.parametrize("family", ["plain", "qwen"])
def test_the_model_is_told_what_form_its_answer_must_have(family):
    text = prompt(family, HISTORY, tools=Tools(TOOLS.offered, answer="JSON."))
    assert "reply with only JSON." in text and "plain words" not in text


def test_a_call_that_was_cut_may_be_sent_back():
    cut = {"role": "assistant", "tool_calls": [{"function": {"name": "weather", "arguments": '{"city": "Os'}}]}
    assert "Os" in prompt("qwen", [HI, cut, HI], tools=TOOLS)


@pytest.mark.parametrize("template", [None, "{% for m in messages if m.role != 'system' %}{{ m.content }}{% endfor %}"])
def test_a_system_message_that_the_template_refuses_or_drops_goes_to_the_user(template):
    messages = [{"role": "system", "content": "Be brief."}, {"role": "developer", "content": "Be kind."}, HI]
    joined = [{"role": "user", "content": "Be brief.\n\nBe kind.\n\nHi"}]
    assert prompt("gemma", messages, template) == prompt("gemma", joined, template)


def test_messages_are_joined_only_for_a_template_that_wants_turns_to_alternate():
    assert "Hi\n\nHi" in prompt("gemma", [HI, HI])
    assert prompt("plain", [HI, HI]).count("user") == 2


def test_names_and_earlier_reasoning_are_the_templates_to_use():
    messages = [{**HI, "name": "ada"}, {"role": "assistant", "content": [{"type": "output_text", "text": "Yo"}]}]
    messages[1]["reasoning"] = "Hm"
    template = "{% for m in messages %}{{ m.name }}{{ m.reasoning_content }}:{{ m.content }} {% endfor %}"
    assert prompt("plain", messages, template) == "ada:Hi Hm:Yo "


def test_documents_are_never_dropped():
    documents = [{"title": "Fjords", "text": "They are deep."}]
    assert "title: Fjords\ntext: They are deep." in prompt("gemma", [HI], documents=documents)
    template = "{% for d in documents or [] %}[{{ d.text }}]{% endfor %}{{ messages[0].content }}"
    assert prompt("plain", [HI], template, documents=documents) == "[They are deep.]Hi"


@pytest.mark.parametrize("message", [{**HI, "tool_calls": [{}]}, {"role": "assistant", "tool_calls": "weather"}])
def test_calls_in_the_wrong_place_or_shape_are_refused(message):
    with pytest.raises(PromptError, match=r"messages\[0\].tool_calls"):
        prompt("plain", [message])


def _refusing(condition):
    return (
        "{% set last = loop.previtem.role if loop.previtem else '' %}{% if "
        + condition
        + " %}{{ raise_exception('No') }}{% endif %}"
    )


HABITS = {
    "drops later system messages": ("{% if m.role == 'system' and not loop.first %}{% continue %}{% endif %}"),
    "needs the user first": _refusing("last in ('', 'system') and m.role not in ('user', 'system')"),
    "needs an answer after a result": _refusing("last == 'tool' and m.role == 'user'"),
    "needs a call before a result": _refusing("m.role == 'tool' and last not in ('assistant', 'tool')"),
    "drops results": "{% if m.role == 'tool' %}{% continue %}{% endif %}",
}
CUT = {"role": "assistant", "tool_calls": [{"id": "1", "function": {"name": "weather", "arguments": '{"city": "Cut'}}]}
RULES = [{"role": "system", "content": "First"}, {"role": "developer", "content": "Second"}]


@pytest.mark.parametrize("habit", HABITS)
@pytest.mark.parametrize("family", ["qwen", "coder", "harmony"])
@pytest.mark.parametrize(
    ("messages", "words"),
    [
        ([*RULES, HI], "First Second Hi"),
        ([RULES[0], HI, {"role": "assistant", "content": "Yo"}, RULES[1], HI], "First Yo Second"),
        ([{"role": "assistant", "content": "Yo"}, HI], "Yo Hi"),
        ([*HISTORY, {"role": "user", "content": "More"}], "Åre Oslo Snow Rain More"),
        ([RULES[0], *HISTORY[1:]], "First Oslo Rain"),
        ([HI, CUT, HISTORY[2]], "Cut Snow"),
        ([HI, HISTORY[2]], "Hi Snow"),
    ],
)
def test_an_ordinary_history_gets_in_whole_and_in_order(habit, family, messages, words):
    loop = "{% for m in messages %}"
    template = family_tokenizer(family).chat_template.replace(loop, loop + HABITS[habit])
    text = prompt(family, messages, template, tools=TOOLS)
    places = [text.index(word) for word in words.split()]
    assert places == sorted(places) and "Tells the weather." in text


def test_a_template_that_lists_no_tools_keeps_its_call_format():
    template = family_tokenizer("glm").chat_template.replace("{% if tools %}", "{% if false %}")
    assert "like this:\n<tool_call>tool_name<key>parameter</key>" in prompt("glm", [HI], template, tools=TOOLS)


def test_the_reasoning_before_a_call_goes_under_the_key_that_the_template_reads():
    template = family_tokenizer("harmony").chat_template.replace("reasoning_content", "thinking")
    assert "analysis<|message|>Hm" in prompt("harmony", [HI, CUT | {"reasoning": "Hm"}, HISTORY[2]], template)
