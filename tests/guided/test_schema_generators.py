"""The schemas that Pydantic and Zod emit."""

import datetime
import enum
import random
from decimal import Decimal
from ipaddress import IPv4Address, IPv6Address
from typing import Annotated, Any, Literal, NamedTuple
from uuid import UUID

import pytest
from pydantic import UUID4, BaseModel, ConfigDict, Field, StringConstraints, TypeAdapter, WithJsonSchema
from support.guides import accepts, compile_guide
from support.schemas import DRAFTS, checked_texts, schema_guide

from maskwright import JsonSchema


class Size(enum.IntEnum):
    SMALL = 1
    LARGE = 3


class Letter(BaseModel):
    kind: Literal["letter"]
    grams: Annotated[float, Field(gt=0, le=50)]


class Parcel(BaseModel):
    model_config = ConfigDict(extra="forbid")
    kind: Literal["parcel"]
    size: Size = Size.SMALL
    holds: list["Letter | Parcel"] = []


class Point(NamedTuple):
    x: int
    label: str = ""


@pytest.mark.parametrize(
    "annotation",
    [
        datetime.datetime,
        datetime.date,
        datetime.time,
        datetime.timedelta,
        UUID,
        UUID4,
        IPv4Address,
        IPv6Address,
        Annotated[Decimal, WithJsonSchema({"type": ["number", "string"], "pattern": r"^(?![-.]*$)-?\d*\.?\d*$"})],
        Annotated[set[tuple[bool, Size]], Field(min_length=4)],
        Annotated[Letter | Parcel, Field(discriminator="kind")],
        Annotated[set[Size], Field(min_length=2)],
        Annotated[set[str], Field(min_length=3)],
        Annotated[frozenset[float], Field(min_length=3)],
        tuple[int, str, bool | None],
        tuple[float, ...],
        Point,
        dict[str, list[Any]],
        dict[Literal["in", "out"], int],
        dict[UUID, bool],
        Annotated[str, StringConstraints(min_length=2, max_length=5, pattern="^[a-zé]+$")],
        Annotated[float, Field(multiple_of=0.01, ge=0, lt=100)],
        Annotated[int, Field(multiple_of=5, gt=-20)] | None,
    ],
    ids=str,
)
def test_pydantic_reads_every_walk(annotation):
    adapter = TypeAdapter(annotation)
    values = [adapter.validate_json(text) for text in checked_texts(adapter.json_schema(), random.Random(0), 40)]
    assert len(values) == 40


def test_what_pydantic_writes_is_accepted():
    parcel = Parcel(kind="parcel", holds=[Letter(kind="letter", grams=1e-7), Parcel(kind="parcel", size=Size.LARGE)])
    constraint = JsonSchema(Parcel, whitespace="compact")
    assert accepts(compile_guide(constraint), parcel.model_dump_json())
    assert constraint.parse(parcel.model_dump_json()) == parcel


@pytest.mark.parametrize(
    ("schema", "valid", "invalid"),
    [
        pytest.param({"anyOf": [{"not": {}}, {"type": "string"}]}, '"a"', "null", id="optional"),
        pytest.param({"type": ["number", "null"]}, "null", '"1"', id="nullable"),
        pytest.param({"type": "integer", "maximum": 2**53 - 1}, str(2**53 - 1), str(2**53), id="safe integer"),
        pytest.param(
            {"type": "array", "items": [{"type": "string"}], "additionalItems": {"type": "null"}, "minItems": 1},
            '["a", null]',
            '["a", "b"]',
            id="tuple with a rest",
        ),
        pytest.param(
            {"type": "object", "propertyNames": {"enum": ["on", "off"]}, "additionalProperties": {"type": "number"}},
            '{"off": 1, "on": 2}',
            '{"up": 1}',
            id="record",
        ),
        pytest.param(
            {"allOf": [{"properties": {key: {"type": "null"}}, "required": [key]} for key in "ab"]},
            '{"a": null, "b": null}',
            '{"a": null}',
            id="intersection",
        ),
        pytest.param(
            {"properties": {"from": {"type": "string", "minLength": 2}, "to": {"$ref": "#/properties/from"}}},
            '{"to": "ab"}',
            '{"to": "a"}',
            id="shared field",
        ),
        pytest.param(
            {"type": "string", "format": "email", "pattern": r"^(?!\.)(?!.*\.\.)[\w.]+@[a-z.]+$"},
            '"a.b@c.org"',
            '"a+b@c.org"',
            id="format with look-aheads",
        ),
    ],
)
def test_the_shapes_of_zod(schema, valid, invalid):
    guide = schema_guide({"$schema": DRAFTS[7], **schema})
    assert accepts(guide, valid)
    assert not accepts(guide, invalid)
