import openai
import pytest
from clients.parcels import ANSWER, MESSAGES, PARCEL, QUESTION, WHEREABOUTS, Parcel, Track
from server.harness import call

TRACK = openai.pydantic_function_tool(Track)


@pytest.fixture(scope="module")
def client(server):
    return openai.OpenAI(base_url=server.api_url, api_key="unused", max_retries=0)


@pytest.fixture(params=["parse", "stream"])
def chat(request, client):
    def parse(**fields):
        return client.chat.completions.parse(model="first", **fields).choices[0].message

    def stream(**fields):
        with client.chat.completions.stream(model="first", **fields) as events:
            return events.get_final_completion().choices[0].message

    return {"parse": parse, "stream": stream}[request.param]


@pytest.fixture(params=["parse", "stream"])
def respond(request, client):
    def parse(**fields):
        return client.responses.parse(model="first", **fields)

    def stream(**fields):
        with client.responses.stream(model="first", **fields) as events:
            return events.get_final_response()

    return {"parse": parse, "stream": stream}[request.param]


def test_a_chat_is_parsed_even_where_the_model_would_break_the_schema(server, chat):
    server.says(ANSWER, chatty=True)
    assert chat(messages=MESSAGES, response_format=Parcel).parsed == PARCEL


def test_a_chat_calls_tools_and_then_answers(server, chat):
    server.says(call("Track", code="P-123") + "\n" + call("Track", code="P-456"), after={WHEREABOUTS: ANSWER})
    asking = chat(messages=MESSAGES, tools=[TRACK], response_format=Parcel)
    assert [each.function.parsed_arguments.code for each in asking.tool_calls] == ["P-123", "P-456"]
    results = [{"role": "tool", "tool_call_id": each.id, "content": WHEREABOUTS} for each in asking.tool_calls]
    assert chat(messages=[*MESSAGES, asking, *results], tools=[TRACK], response_format=Parcel).parsed == PARCEL


def test_a_response_is_parsed(server, respond):
    server.says(ANSWER, chatty=True)
    assert respond(input=QUESTION, text_format=Parcel).output_parsed == PARCEL


def test_a_response_calls_a_tool_and_then_answers(server, respond):
    server.says(call("Track", code="P-123"), after={WHEREABOUTS: ANSWER})
    [asking] = respond(input=MESSAGES, tools=[TRACK], text_format=Parcel).output
    assert asking.parsed_arguments == Track(code="P-123")
    result = {"type": "function_call_output", "call_id": asking.call_id, "output": WHEREABOUTS}
    assert respond(input=[*MESSAGES, asking, result], tools=[TRACK], text_format=Parcel).output_parsed == PARCEL


def test_a_fault_is_raised_with_its_message(server, chat, respond):
    server.model.script = lambda tokens: {0: float("nan")}
    with pytest.raises(openai.APIError, match="logits"):
        chat(messages=MESSAGES)
    with pytest.raises(openai.APIError, match="logits"):
        respond(input=QUESTION)
