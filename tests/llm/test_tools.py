import pytest
from pydantic import BaseModel
from support.loading import load_instead
from support.models import MockModel, answers

HI = [{"role": "user", "content": "Hi"}]
CALL = '<tool_call>\n{"name": "%s", "arguments": {"city": "Oslo"}}\n</tool_call>'


def weather(city: str, days: int = 1) -> str:
    """The forecast."""


class Trip(BaseModel):
    """Books a trip."""

    city: str


FLAT = {"name": "map", "parameters": {"properties": {"city": {"type": "string"}}, "required": ["city"]}}
TOOLS = [weather, Trip, {"type": "function", "function": FLAT}, FLAT | {"name": "flat"}]


@pytest.fixture
def model(monkeypatch, tokenizer):
    model = MockModel(len(tokenizer), context=4096)
    load_instead(monkeypatch, model, tokenizer)
    return model


@pytest.mark.parametrize("name", ["weather", "Trip", "map", "flat"])
def test_each_kind_of_tool_is_called_and_parsed(llm, model, vocabulary, name):
    model.script = answers(vocabulary, CALL % name)
    result = llm.chat(HI, tools=TOOLS, temperature=0, fields=True)
    [call] = result.tool_calls
    assert (result.finish_reason, result.text, result.parsed, call.name) == ("tool_calls", "", None, name)
    assert call.parsed == (Trip(city="Oslo") if name == "Trip" else {"city": "Oslo"})
    assert call.fields == result.fields and call.fields.keys() == {"/city"}


@pytest.mark.parametrize("choice", ["Trip", Trip, {"type": "function", "function": {"name": "Trip"}}])
def test_a_tool_can_be_forced(llm, model, vocabulary, choice):
    model.script = answers(vocabulary, '{"city": "Oslo"}', CALL % "Trip", "No")
    [call] = llm.chat(HI, tools=TOOLS, tool_choice=choice, temperature=0).tool_calls
    assert call.parsed == Trip(city="Oslo")
    with pytest.raises(ValueError, match="not among the tools"):
        llm.chat(HI, tools=[weather], tool_choice=choice)


def test_a_loop_shows_the_model_its_call_and_ends_with_a_typed_answer(llm, model, vocabulary):
    model.script = answers(vocabulary, CALL % "weather")
    first = llm.chat(HI, list[int], tools=[weather], temperature=0)
    assert first.parsed is None
    prompts, script = [], answers(vocabulary, "[7]")
    model.script = lambda tokens: prompts.append(vocabulary.decode(tokens).decode()) or script(tokens)
    messages = [*HI, first.message, {"role": "tool", "tool_call_id": first.tool_calls[0].id, "content": "7 degrees"}]
    assert llm.chat(messages, list[int], tools=[weather], temperature=0).parsed == [7]
    assert all(text in prompts[0] for text in ("The forecast.", '"Oslo"', "7 degrees"))
    llm.chat(HI, tools=[weather], tool_choice="none")
    assert "forecast" not in prompts[-1]
