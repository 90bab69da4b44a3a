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
