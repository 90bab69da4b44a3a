import pytest
from clients.parcels import ANSWER, FIELDS, PARCEL, QUESTION, Parcel
from llama_index.core import PromptTemplate
from llama_index.llms.openai_like import OpenAILike
from server.harness import call


@pytest.mark.parametrize(
    ("settings", "reply"),
    [
        ({}, ANSWER),
        ({"should_use_structured_outputs": True}, ANSWER),
        ({"is_function_calling_model": True}, call("Parcel", **FIELDS)),
    ],
    ids=["prompt", "schema", "tool"],
)
def test_structured_predict(server, settings, reply):
    server.says(reply)
    llm = OpenAILike(model="first", api_base=server.api_url, is_chat_model=True, max_retries=0, **settings)
    prompt = PromptTemplate(QUESTION)
    assert llm.structured_predict(Parcel, prompt) == list(llm.stream_structured_predict(Parcel, prompt))[-1] == PARCEL
