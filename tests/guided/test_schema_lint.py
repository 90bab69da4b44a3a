from datetime import date
from typing import Annotated, Literal

import pytest
from pydantic import BaseModel, Field

from maskwright.guided.compiler.schema.lint import MAX_MISTAKES, find_mistakes

CITY = {"type": "object", "properties": {"city": {"type": "string"}}}


@pytest.mark.parametrize(
    ("schema", "told"),
    [
        ({"type": "object", "propertes": {}}, '(at /propertes): did you mean "properties"?'),
        ({"items": {"type": "string", "max_length": 3}}, '(at /items/max_length): did you mean "maxLength"?'),
        ({"$defs": {"a/b": {"Type": "string"}}}, '(at /$defs/a~1b/Type): did you mean "type"?'),
        ({"anyOf": [{"type": "integer", "max": 3}]}, '(at /anyOf/0/max): did you mean "maximum"?'),
        ({"name": "city", "strict": True, "schema": CITY}, "(at /schema): this looks like a wrapper"),
        ({"type": "json_schema", "json_schema": {"schema": CITY}}, "(at /json_schema): this looks like a wrapper"),
        ({"city": "Oslo", "people": 700000}, "(at /city): this looks like a sample record"),
        ({"type": "object", "city": {"type": "string"}}, '(at /city): declare it under "properties"'),
    ],
)
def test_a_mistake_is_named_with_its_place(schema, told):
    [message] = find_mistakes(schema)
    assert told in message


class Cat(BaseModel):
    kind: Literal["cat"]
    born: date = Field(examples=["2020-01-02"], deprecated=True)


class Dog(BaseModel):
    kind: Literal["dog"]


class Home(BaseModel):
    pet: Annotated[Cat | Dog, Field(discriminator="kind")]


@pytest.mark.parametrize(
    "schema",
    [
        True,
        Home.model_json_schema(),
        {"properties": {"propertes": {}, "schema": {}, "max": {}}},
        {"const": {"propertes": 1}, "default": {"tipe": 1}, "examples": [{"city": "Oslo"}]},
        {**CITY, "x-order": 1, "note": "ours", "unit": "kg", "nullable": True, "_maximum": 3},
    ],
)
def test_names_data_and_extensions_are_no_mistakes(schema):
    assert find_mistakes(schema) == []


def test_a_schema_full_of_mistakes_gives_a_few():
    assert len(find_mistakes({"properties": {str(n): {"tpye": "string"} for n in range(20_000)}})) == MAX_MISTAKES
