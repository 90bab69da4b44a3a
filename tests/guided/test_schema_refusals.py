"""Schemas that are malformed, unsatisfiable or past a limit."""

import socket
from functools import reduce

import pytest
from support.guides import accepts
from support.schemas import schema_guide

from maskwright import ConstraintError
from maskwright.guided.compiler.limits import quickly

STRING = {"type": "string"}


def refusal(schema):
    with pytest.raises(ConstraintError) as caught:
        schema_guide(schema)
    return caught.value


def holding(subschema):
    return {"type": "object", "properties": {"a/b": subschema}, "required": ["a/b"]}


@pytest.mark.parametrize(
    ("subschema", "place"),
    [
        (3, ""),
        ({"type": "text"}, "/type"),
        ({"type": [["string"]]}, "/type"),
        ({"enum": "a"}, "/enum"),
        ({"const": float("nan")}, "/const"),
        ({"minimum": "1"}, "/minimum"),
        ({"maximum": 10**400}, "/maximum"),
        ({"multipleOf": 0}, "/multipleOf"),
        ({"minLength": -1}, "/minLength"),
        ({"maxItems": 1.5}, "/maxItems"),
        ({"pattern": "(a"}, "/pattern"),
        ({"pattern": r"(a+)\1"}, "/pattern"),
        ({"format": 1}, "/format"),
        ({"uniqueItems": "yes"}, "/uniqueItems"),
        ({"prefixItems": [{}, None]}, "/prefixItems/1"),
        ({"properties": []}, "/properties"),
        ({"required": True}, "/required"),
        ({"patternProperties": {"[": {}}}, "/patternProperties/["),
        ({"dependentRequired": {"a": [1]}}, "/dependentRequired/a"),
        ({"anyOf": {}}, "/anyOf"),
        ({"oneOf": [{"not": "a"}]}, "/oneOf/0/not"),
        ({"$ref": 1}, "/$ref"),
        ({"$ref": "#/$defs/missing"}, "/$ref"),
        ({"$ref": "#missing"}, "/$ref"),
        ({"$ref": "#/properties/a~1b"}, ""),
        ({"not": {"$ref": "#/properties/a~1b"}}, ""),
    ],
)
def test_a_malformed_keyword_is_refused_at_its_pointer(subschema, place):
    assert refusal(holding(subschema)).path == f"/properties/a~1b{place}"


def test_draft_3_is_refused():
    assert refusal({"$schema": "http://json-schema.org/draft-03/schema#"}).path == "/$schema"


def test_a_remote_reference_is_refused_and_never_fetched(tmp_path):
    (tmp_path / "other.json").write_text("{}")
    with socket.create_server(("127.0.0.1", 0)) as server:
        for uri in (f"http://127.0.0.1:{server.getsockname()[1]}/other.json", (tmp_path / "other.json").as_uri()):
            error = refusal({"items": {"$ref": uri}})
            assert "never fetched" in error.reason
            assert error.path == "/items/$ref"
        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.accept()


@pytest.mark.parametrize(
    ("subschema", "reason"),
    [
        ({"enum": []}, "no value"),
        ({"type": "string", "enum": [1]}, "no value"),
        ({"type": "integer", "minimum": 0.2, "maximum": 0.8}, "no value"),
        ({"oneOf": [STRING, STRING]}, "no value"),
        ({"type": "integer", "minimum": 8, "maximum": 13, "multipleOf": 7}, "no number"),
        ({"type": "string", "pattern": "^a{3}$", "maxLength": 2}, "no string"),
        ({"type": "array", "minItems": 1, "items": False}, "a required item"),
        ({"type": "object", "required": ["x"], "additionalProperties": False}, "no value"),
        ({"type": "array", "minItems": 1, "items": {"$ref": "#/properties/a~1b"}}, "without end"),
        ({"type": "array", "minItems": 3, "uniqueItems": True, "items": {"type": "boolean"}}, "no array"),
        ({"type": "object", "minProperties": 2, "propertyNames": {"const": "x"}}, "no object"),
    ],
)
def test_an_unsatisfiable_schema_is_refused_as_such(subschema, reason):
    error = refusal(holding(subschema))
    assert error.reason.startswith("no text satisfies the constraint")
    assert reason in error.reason
    assert error.path == "/properties/a~1b"
    assert accepts(schema_guide({**holding(subschema), "required": []}), "{}")


def test_a_schema_that_narrowing_would_empty_is_not_called_unsatisfiable():
    assert refusal({"type": "array", "not": {"uniqueItems": True}}).reason.startswith("cannot be enforced")


def fan_out(keyword):
    levels = {str(n): {keyword: [{"$ref": f"#/$defs/{n + 1}", "minLength": m} for m in (0, n)]} for n in range(40)}
    return {"$ref": "#/$defs/0", "$defs": {**levels, "40": STRING}}


def nested(wrap, depth):
    return reduce(lambda inner, _: wrap(inner), range(depth), STRING)


TOO_LARGE = {
    "strings": lambda: {"enum": list(map(str, range(1_000_000)))},
    "numbers": lambda: {"enum": [n / 2 for n in range(300_000)]},
    "objects": lambda: {"enum": [{"a": n} for n in range(100_000)]},
    "excluded numbers": lambda: {"not": {"enum": list(range(20_000))}},
    "constant": lambda: {"const": "x" * 5_000_000},
    "properties": lambda: {"properties": {str(n): {"minimum": 1} for n in range(100_000)}},
    "patterns": lambda: {"properties": {str(n): {"pattern": rf"^\p{{L}}{n}"} for n in range(20_000)}},
    "key patterns": lambda: {
        "properties": {str(n): {} for n in range(5000)},
        "patternProperties": {f"x{n}": STRING for n in range(3000)},
    },
    "depth": lambda: nested(lambda inner: {"allOf": [inner]}, 5000),
    "fan-out": lambda: fan_out("anyOf"),
    "overlaps": lambda: {"not": {"oneOf": [{"required": [str(n)]} for n in range(3000)]}},
    "negated tuple": lambda: {"not": {"prefixItems": [{"minimum": 1}] * 20_000}},
    "minItems": lambda: {"type": "array", "minItems": 2**32},
}


@pytest.mark.parametrize("name", TOO_LARGE)
def test_a_schema_past_a_limit_is_refused(name):
    assert "the limit" in refusal(TOO_LARGE[name]()).reason


def test_an_object_with_too_many_properties_is_refused_without_a_full_compile():
    with quickly():
        error = refusal({"items": {"properties": dict.fromkeys(map(str, range(190_000)), True)}})
    assert str(error) == "190,000 properties need more work than the limit (at /items/properties)"


@pytest.mark.parametrize(
    ("schema", "text"),
    [
        (fan_out("allOf"), '"' + "x" * 40 + '"'),
        (nested(lambda inner: {"not": inner}, 60), '"x"'),
        (nested(lambda inner: {"type": "array", "items": inner}, 500), "[" * 500 + '"x"' + "]" * 500),
        ({"maxItems": 10**30, "items": {"maxLength": 10**9}}, '["x"]'),
        ({"enum": list(map(str, range(20_000)))}, '"19999"'),
    ],
    ids=["fan-out", "negations", "depth", "maxima", "enum"],
)
def test_a_large_schema_that_is_cheap_is_enforced(schema, text):
    assert accepts(schema_guide(schema), text)
