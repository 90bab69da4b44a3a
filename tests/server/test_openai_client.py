"""The official client, unmodified, against a real model."""

from typing import Literal

import openai
import pytest
from pydantic import BaseModel, Field
from server.harness import serving

pytestmark = pytest.mark.model


class Address(BaseModel):
    city: str
    country: str


class Person(BaseModel):
    name: str
    age: int = Field(ge=0, le=130)
    address: Address
    pets: list[Literal["cat", "dog"]] = Field(max_length=2)


REQUEST = {
    "model": "first",
    "messages": [{"role": "user", "content": "Maria is 34. She lives in Lisbon, Portugal, with a cat. Describe her."}],
    "response_format": Person,
    "temperature": 0,
}


@pytest.fixture(scope="module")
def client(real_model, real_tokenizer):
    with serving(real_model, real_tokenizer) as server:
        yield openai.OpenAI(base_url=str(server.client.base_url.join("/v1")), api_key="unused", max_retries=0)


def test_parse_and_stream_return_the_same_nested_object(client):
    person = client.chat.completions.parse(**REQUEST).choices[0].message.parsed
    assert isinstance(person.address, Address) and (person.age, person.address.city) == (34, "Lisbon")
    with client.chat.completions.stream(**REQUEST, stream_options={"include_usage": True}) as stream:
        deltas = [event.delta for event in stream if event.type == "content.delta"]
        final = stream.get_final_completion()
    assert final.choices[0].message.parsed == person == Person.model_validate_json("".join(deltas))
    assert len(deltas) > 3 and final.usage.completion_tokens > len(deltas)


def test_free_chat_stops_at_the_end_of_turn(client):
    messages = [{"role": "user", "content": "What is the capital of France?"}]
    [choice] = client.chat.completions.create(model="first", messages=messages, temperature=0, max_tokens=60).choices
    assert choice.finish_reason == "stop" and "Paris" in choice.message.content and "<|" not in choice.message.content


def test_the_client_reads_our_errors(client):
    with pytest.raises(openai.BadRequestError) as caught:
        client.chat.completions.create(model="first", messages=REQUEST["messages"], extra_body={"guided_regex": "(a"})
    assert (caught.value.code, caught.value.param) == ("invalid_constraint", "guided_regex")
