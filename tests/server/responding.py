"""Sends requests to `/v1/responses`, and holds every reply and event against the types of the openai package."""

import json

from openai.types.responses import Response, ResponseStreamEvent
from pydantic import TypeAdapter

EVENT = TypeAdapter(ResponseStreamEvent)


def post(server, **fields):
    return server.client.post("/v1/responses", json={"input": "Hi", "temperature": 0, **fields})


def whole(server, **fields):
    response = post(server, **fields)
    assert response.status_code == 200, response.text
    Response.model_validate_json(response.text, strict=True)
    return response.json()


def events_of(server, **fields):
    *frames, end = post(server, stream=True, **fields).text.split("\n\n")
    events = []
    for number, frame in enumerate(frames):
        name, data = frame.removeprefix("event: ").split("\ndata: ")
        event = EVENT.validate_json(data, strict=True)
        assert (event.type, event.sequence_number) == (name, number)
        events.append(json.loads(data))
    assert end == ""
    return events


def streamed(server, **fields):
    """The last event's response, whose items the events before it must have built."""
    *events, last = events_of(server, **fields)
    response = last["response"]
    assert last["type"] == f"response.{response['status']}"
    assert [event["item"] for event in events if event["type"] == "response.output_item.done"] == response["output"]
    for index, item in enumerate(response["output"]):
        deltas = [event for event in events if "delta" in event and event["item_id"] == item["id"]]
        assert "".join(event["delta"] for event in deltas if event["output_index"] == index) == text_of(item)
    return response


def text_of(item):
    return item["content"][0]["text"] if "content" in item else item.get("input", item.get("arguments"))


def output_of(response):
    return [(item.get("name", item["type"]), text_of(item), item["status"]) for item in response["output"]]
