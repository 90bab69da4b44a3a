import pytest
from clients.parcels import ANSWER, FIELDS, PARCEL, QUESTION, WHEREABOUTS, Parcel, Track
from langchain_core.messages import HumanMessage, ToolMessage
from langchain_openai import ChatOpenAI
from server.harness import call

pytestmark = pytest.mark.parametrize("route", [{}, {"use_responses_api": True}], ids=["chat", "responses"])


@pytest.mark.filterwarnings("ignore:Pydantic serializer warnings")  # LangChain's, about an object of its own
@pytest.mark.parametrize("method", ["json_schema", "function_calling"])
def test_with_structured_output(server, route, method):
    server.says(ANSWER if method == "json_schema" else call("Parcel", **FIELDS), chatty=True)
    model = ChatOpenAI(model="first", **route).with_structured_output(Parcel, method=method)
    assert model.invoke(QUESTION) == list(model.stream(QUESTION))[-1] == PARCEL


def test_a_tools_result_goes_back(server, route):
    server.says(call("Track", code="P-123"), after={WHEREABOUTS: "Delayed."})
    model = ChatOpenAI(model="first", **route).bind_tools([Track])
    asking = model.invoke(QUESTION)
    [tracking] = asking.tool_calls
    assert (tracking["name"], tracking["args"]) == ("Track", {"code": "P-123"})
    result = ToolMessage(WHEREABOUTS, tool_call_id=tracking["id"])
    assert model.invoke([HumanMessage(QUESTION), asking, result]).text == "Delayed."
