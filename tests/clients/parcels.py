"""What every client asks for, and what the scripted model answers."""

import json
from datetime import date
from typing import Literal

from pydantic import BaseModel, Field


class Recipient(BaseModel):
    name: str = Field(max_length=20)
    phone: str | None = None


class Parcel(BaseModel):
    """A parcel on its way."""

    code: str = Field(pattern=r"^P-\d{3}$")
    status: Literal["delivered", "delayed"]
    due: date
    recipient: Recipient = Field(description="Who gets it")
    kilos: list[int] = Field(min_length=1, max_length=3)


class Track(BaseModel):
    """Finds a parcel."""

    code: str


QUESTION = "Where is parcel P-123?"
MESSAGES = [{"role": "user", "content": QUESTION}]
WHEREABOUTS = "It is held at customs."
PARCEL = Parcel(code="P-123", status="delayed", due=date(2031, 5, 4), recipient=Recipient(name="Zoë"), kilos=[2, 7])
FIELDS = PARCEL.model_dump(mode="json")
ANSWER = json.dumps(FIELDS, ensure_ascii=False)
