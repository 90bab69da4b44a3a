import instructor
import pytest
from clients.parcels import ANSWER, FIELDS, MESSAGES, PARCEL, Parcel, Recipient
from instructor import Mode
from server.harness import call


@pytest.mark.parametrize("mode", [Mode.TOOLS, Mode.JSON, Mode.JSON_SCHEMA, Mode.RESPONSES_TOOLS])
def test_create(server, mode):
    server.says(call("Parcel", **FIELDS) if "TOOLS" in mode.name else ANSWER, chatty=True)
    client = instructor.from_provider("openai/first", mode=mode)
    assert (
        client.create(messages=list(MESSAGES), response_model=Parcel, max_retries=0).model_dump() == PARCEL.model_dump()
    )


def test_create_partial(server):
    server.says(call("PartialRecipient", name="Zoë", phone="555"), chatty=True)
    stream = instructor.from_provider("openai/first").create_partial(messages=list(MESSAGES), response_model=Recipient)
    steps = [step.model_dump() for step in stream]
    assert {"name": "Zoë", "phone": None} in steps and steps[-1] == {"name": "Zoë", "phone": "555"}
