"""A number has to be valid both as the decimal that it spells and as the float that it is parsed to."""

import json
import math
import random
import sys
from decimal import Decimal

import pytest
from support.guides import accepts
from support.schemas import checked_texts, judge, schema_guide

from maskwright import ConstraintError, JsonSchema
from maskwright.guided.validation import check

EDGES = [0, 1, 0.1, 1 / 3, 99.99, 2**53 + 1, 2.0**53, 2**63, 1e23, 10**23, 10**24 - 1, 1e300, 1e-25, 5e-324]


def random_number(rng):
    number = rng.choice([*EDGES, sys.float_info.max, rng.random() * 10 ** rng.randint(-30, 30), rng.randrange(1000)])
    return rng.choice([number, -number, math.nextafter(number, 0)])


def neighbours(number):
    floats = [math.nextafter(number, -math.inf), float(number), math.nextafter(number, math.inf)]
    return [*filter(math.isfinite, floats), *(int(number) + step for step in (-1, 0, 1))]


@pytest.mark.parametrize("seed", range(3))
def test_numbers_near_their_bounds_are_valid_in_both_readings(seed):
    rng, accepted = random.Random(seed), 0
    for _ in range(120):
        low, high = sorted([random_number(rng), random_number(rng)])
        schema = {
            "type": rng.choice(["number", "integer"]),
            rng.choice(["minimum", "exclusiveMinimum"]): low,
            rng.choice(["maximum", "exclusiveMaximum"]): high,
            **rng.choice([{}, {}, {"multipleOf": 7}, {"enum": [low, high]}, {"not": {"const": low}}]),
        }
        try:
            guide = schema_guide(schema)
        except ConstraintError:
            continue
        near = [text for text in map(json.dumps, neighbours(low) + neighbours(high)) if accepts(guide, text)]
        for text in [*near, *checked_texts(schema, rng, 3)]:
            check(JsonSchema(schema), text)
            assert judge(schema).is_valid(json.loads(text)), (schema, text)
        accepted += len(near)
    assert accepted > 100


def test_floats_are_accepted_exactly_inside_their_bounds():
    rng = random.Random(0)
    for _ in range(150):
        low, high = sorted(rng.uniform(-10, 10) * 10 ** rng.randint(-40, 40) for _ in range(2))
        guide = schema_guide({"exclusiveMinimum": low, "maximum": high})
        for number in neighbours(low)[:3] + neighbours(high)[:3]:
            assert accepts(guide, repr(number)) == (low < number <= high), (low, high, number)


@pytest.mark.parametrize(
    ("keywords", "valid", "invalid"),
    [
        ({}, "0 -0.0 1e5 2.5E-3 1e+308 5e-324", "-0 01 1. .5 +1 1e309 1e-999 NaN 12e3"),
        ({}, f"{'9' * 24} 0.{'1' * 24}", f"{'9' * 25} 0.{'1' * 25}"),
        ({"type": "integer"}, "0 -12", "1.0 1e2 -0"),
        ({"type": "integer", "minimum": 10**30}, str(10**30), str(10**30 - 1)),
        ({"type": "integer", "exclusiveMinimum": 0.5, "exclusiveMaximum": 3}, "1 2", "0 3"),
        ({"exclusiveMinimum": 0}, "1e-300 0.001", "0 0.0 -0.0 1e-400"),
        ({"exclusiveMaximum": 0}, "-1e-300", "0 -0.0"),
        ({"exclusiveMaximum": 1}, "0.9999999999999999", "0.99999999999999999 1e0"),
        ({"minimum": 2, "exclusiveMinimum": True}, "2.5", "2 2.0"),
        ({"multipleOf": 0.01}, "0.07 19.99 -3 1.100", "0.075 1e-3"),
        ({"multipleOf": 0.1, "maximum": 1}, "0.3 1.0", "0.35 1.1"),
        ({"multipleOf": 250}, "0 750 -1000.0", "25 800"),
        ({"allOf": [{"multipleOf": 4}, {"multipleOf": 6}]}, "12 -24", "4 6"),
        ({"not": {"type": "integer"}}, "1.5", "1 1.0 1e0 1.00000000000000000001"),
        ({"not": {"enum": [1, 0.5]}}, "2 0.51", "1 1.0 0.50 5e-1"),
        ({"enum": [2.0**53]}, "9007199254740992.0", "9007199254740992.0.0"),
        ({"enum": [1, 10**23 - 1], "maximum": 1e23}, "1", str(10**23 - 1)),
        ({"minimum": 1.5, "maximum": 1.5, "not": {"type": "integer"}}, "1.5", "1 2"),
        ({"enum": [2**53]}, "9007199254740992 9007199254740992.0", "9007199254740993"),
        ({"enum": [2, 0.5]}, "2 2.0 0.5", "3 0.55"),
    ],
)
def test_spellings(keywords, valid, invalid):
    guide = schema_guide({"type": "number", **keywords})
    assert [text for text in f"{valid} {invalid}".split() if accepts(guide, text)] == valid.split()


@pytest.mark.parametrize("step", ["1", "3", "20", "250", "600", "1000", "0.01", "0.08", "0.125", "1.5", "12.5"])
def test_multiples_are_those_of_exact_arithmetic(step):
    multiple = {"multipleOf": json.loads(step)}
    guide, opposite = schema_guide(multiple), schema_guide({"not": multiple})
    for number in (Decimal(digits).scaleb(scale) for digits in range(-10, 130) for scale in range(-3, 3) if digits):
        assert accepts(guide, f"{number:f}") == (number % Decimal(step) == 0) != accepts(opposite, f"{number:f}")


def test_equal_bounds_that_parse_differently_are_kept_apart():
    above_the_float = str(int(1e23) + 1)
    assert accepts(schema_guide({"maximum": 10**23}), above_the_float)
    assert not accepts(schema_guide({"maximum": 1e23}), above_the_float)


@pytest.mark.parametrize(
    "keywords",
    [
        {"multipleOf": 12347},
        {"multipleOf": 0.123456},
        {"multipleOf": 7, "minimum": 10**20},
        {"multipleOf": 10**30, "minimum": 1, "type": "integer"},
        {"multipleOf": 1e-20, "exclusiveMinimum": 0, "maximum": 1e-19},
    ],
)
def test_multiples_that_cannot_be_followed_are_narrowed(keywords):
    schema = {"type": "number", **keywords}
    assert schema_guide(schema).notes
    assert len(set(checked_texts(schema, random.Random(0), 10))) > 1
