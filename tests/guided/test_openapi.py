"""Schemas as OpenAPI, Pydantic and MCP servers write them. The guide and the final check must agree."""

import json

import pytest
from support.guides import accepts, compile_guide

from maskwright.guided import JsonSchema
from maskwright.guided.validation import InvalidText, check


def pets(tag, mapping, union="oneOf"):
    defined = {
        name: {"type": "object", "properties": {"is": tag, key: {}}, "required": [key]}
        for name, key in (("Cat", "lives"), ("Dog", "tricks"))
    }
    branches = [{"$ref": f"#/$defs/{name}"} for name in defined]
    return {union: branches, "discriminator": {"propertyName": "is", "mapping": mapping}, "$defs": defined}


@pytest.mark.parametrize(
    ("schema", "valid", "invalid"),
    [
        ({"type": "string", "nullable": True}, ["a", None], [1]),
        ({"type": "string", "nullable": False}, ["a"], [None]),
        ({"type": ["boolean"], "nullable": True}, [True, None], [1]),
        ({"type": "integer", "enum": [1], "nullable": True}, [1], [None]),
        ({"not": {"type": "string", "nullable": True}}, [1], [None]),
        (pets({}, {}), [{"is": "x", "lives": 9}], [{"lives": 9}]),
        (pets({}, {"cat": "#/$defs/Cat", "dog": "Dog"}), [{"is": "dog", "tricks": 1}], [{"is": "cat", "tricks": 1}]),
        (
            pets({"type": "integer"}, {"1": "Cat", "2": "Dog"}, "anyOf"),
            [{"is": 1, "lives": 9}],
            [{"is": 2, "lives": 9}],
        ),
        ({"properties": {"query": {"type": "object", "properties": {}}}}, [{"query": {"page": 2}}], [{"query": 2}]),
    ],
)
def test_the_guide_and_the_check_agree(schema, valid, invalid):
    constraint = JsonSchema(schema)
    guide = compile_guide(constraint)
    for text in map(json.dumps, valid):
        assert accepts(guide, text)
        check(constraint, text)
    for text in map(json.dumps, invalid):
        assert not accepts(guide, text)
        with pytest.raises(InvalidText):
            check(constraint, text)


def test_empty_properties_at_the_top_take_no_keys():
    assert not accepts(compile_guide(JsonSchema({"type": "object", "properties": {}})), '{"a": 1}')
