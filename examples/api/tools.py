"""A tool call whose arguments always fit, and a typed answer from its result."""

import os
from typing import Literal

from openai import OpenAI, pydantic_function_tool
from pydantic import BaseModel

TEMPERATURES = {"Lima": 19, "Oslo": 4, "Cairo": 31}


class Weather(BaseModel):
    """Gets the temperature in a city."""

    city: Literal["Lima", "Oslo", "Cairo"]


class Answer(BaseModel):
    degrees: int


client = OpenAI(base_url=os.environ.get("OPENAI_BASE_URL", "http://127.0.0.1:8000/v1"), api_key="unused")
model = client.models.list().data[0].id
messages = [{"role": "user", "content": "How warm is it in Oslo?"}]
request = {"model": model, "tools": [pydantic_function_tool(Weather)], "max_tokens": 40, "temperature": 0}

reply = client.chat.completions.create(messages=messages, tool_choice="required", parallel_tool_calls=False, **request)
[call] = reply.choices[0].message.tool_calls
print(call.function.name, call.function.arguments)

city = Weather.model_validate_json(call.function.arguments).city
result = {"role": "tool", "tool_call_id": call.id, "content": f"It is {TEMPERATURES[city]} degrees in {city}."}
messages += [reply.choices[0].message, result]
reply = client.chat.completions.parse(messages=messages, tool_choice="none", response_format=Answer, **request)
print(repr(reply.choices[0].message.parsed))
