"""A typed reply through the OpenAI SDK."""

import os
from typing import Literal

from openai import OpenAI
from pydantic import BaseModel, Field


class Order(BaseModel):
    drink: Literal["coffee", "tea", "juice"]
    cups: int = Field(ge=1, le=10)


client = OpenAI(base_url=os.environ.get("OPENAI_BASE_URL", "http://127.0.0.1:8000/v1"), api_key="unused")
model = client.models.list().data[0].id
reply = client.chat.completions.parse(
    model=model,
    messages=[{"role": "user", "content": "Write this order as JSON: 2 cups of tea, please."}],
    response_format=Order,
    temperature=0,
)
print(repr(reply.choices[0].message.parsed))
