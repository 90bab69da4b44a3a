"""What single keywords and options allow, by example."""

import calendar
import json
import random

import pytest
from support.guides import accepts
from support.schemas import DRAFTS, checked_texts, judge, schema_guide

from maskwright.guided.compiler.formats import FORMATS

STRING, NULL = {"type": "string"}, {"type": "null"}
PAIR = {"type": "object", "properties": {"b": {}, "a": {}}, "required": ["a"]}


def assert_allows(schema, valid, invalid, **options):
    guide = schema_guide(schema, **options)
    assert [text for text in valid + invalid if accepts(guide, text)] == valid


@pytest.mark.parametrize(
    ("options", "valid", "invalid"),
    [
        ({}, ['{"b": 1, "a": 2}', '{"a": 2}'], ['{"a": 2, "b": 1}', '{"a": 2, "z": 1}', '{"a":2}', r'{"\u0061": 2}']),
        ({"key_order": "any"}, ['{"a": 2, "b": 1}'], ['{"b": 1}', '{"a": 2, "b": 1, "a": 2}']),
        (
            {"extra_keys": True},
            ['{"a": 2, "z": 1, "y": 1}'],
            ['{"z": 1, "a": 2}', r'{"a": 2, "\u0061": 1}', r'{"a": 2, "é": 1, "\u00E9": 1}'],
        ),
        ({"whitespace": "compact"}, ['{"a":[1,2]}'], ['{"a": 2}']),
        (
            {"whitespace": "bounded"},
            ['{"a":2}', "{\n" + " " * 32 + '"a": 2\r\n}'],
            ["{\n" + " " * 33 + '"a": 2}', '{\n\n"a": 2}', ' {"a": 2}'],
        ),
        ({"whitespace": "any"}, [' {\n\n"a"\t:  2 } '], ['{\f"a": 2}']),
    ],
)
def test_options(options, valid, invalid):
    assert_allows(PAIR, valid, invalid, **options)


@pytest.mark.parametrize(
    ("schema", "valid", "invalid"),
    [
        (
            {"allOf": [{"required": ["c"], "properties": {"b": {}}}], "properties": {"a": {}}},
            ['{"b": 1, "a": 1, "c": 1}'],
            ['{"a": 1, "b": 1, "c": 1}', '{"c": 1, "a": 1}'],
        ),
        ({"properties": {"a": {}}, "patternProperties": {"^x": NULL}}, ['{"xy": null}'], ['{"xy": 1}', '{"y": 1}']),
        ({"properties": {"a": {}}, "additionalProperties": True}, ['{"a": 1, "z": 1}'], ['{"z": 1, "z": 1}']),
        ({"properties": {"a": {}, "b": {"not": {}}}, "minProperties": 2}, ['{"a": 1, "z": 1}'], ['{"a": 1}']),
        ({"patternProperties": {"a": STRING, "b": {"maxLength": 1}}}, ['{"ab": "x"}'], ['{"ab": "xy"}', '{"ab": 1}']),
        ({"dependentRequired": {"a": ["b"]}}, ["{}", '{"a": 1, "b": 1}'], ['{"a": 1}']),
        ({"oneOf": [{"required": ["a"]}, {"required": ["b"]}]}, ['{"b": 1}'], ['{"a": 1, "b": 1}', "{}", "1"]),
        ({"if": STRING, "then": {"minLength": 1}, "else": NULL}, ['"a"', "null"], ['""', "1"]),
        ({"enum": [[1, {"a": None}], "é\n"]}, ['[1, {"a": null}]', r'"é\n"'], ["[1, {}]", r'"\u00e9\n"']),
        ({"contains": NULL, "minContains": 2, "maxContains": 2}, ["[null, 1, null]"], ["[null]", "[null, null, null]"]),
        ({"contains": NULL, "maxContains": 10**6}, ["[null, 1, null]"], ["[1]"]),
        ({"uniqueItems": True}, ['[1, "2", true]'], ["[1, 1.0]", "[0, -0.0]", r'["a", "\u0061"]', "[[], []]"]),
        ({"uniqueItems": True, "items": PAIR}, ['[{"b": 1, "a": 0}, {"b": 2, "a": 0}]'], ['[{"a": 0}, {"a": 0}]']),
        ({"uniqueItems": True, "items": {"type": "array"}}, ["[[1, 2], [2, 1], []]"], ["[[1], [1]]", "[[1], [1.0]]"]),
        (
            {"uniqueItems": True, "items": {"anyOf": [PAIR, {"required": ["a", "b"]}]}},
            ['[{"b": 1, "a": 0}, {"b": 1, "a": 2}, null]'],
            ['[{"b": 1, "a": 0}, {"a": 0, "b": 1}]'],
        ),
        ({"uniqueItems": True, "prefixItems": [STRING, NULL], "items": False}, ['["a", null]'], ['["a", "b"]']),
        ({"uniqueItems": True, "contains": NULL, "minContains": 0, "maxContains": 0}, ["[1, 2]"], ["[1, null]"]),
        ({"uniqueItems": True, "items": False, "contains": True, "maxContains": 2}, ["null"], ["[1, 2]", "[1]"]),
        (
            {"anyOf": [{"properties": {"a": NULL}}, {"properties": {"b": NULL}}], "unevaluatedProperties": False},
            ['{"a": null, "b": null}'],
            ['{"a": null, "b": 1}'],
        ),
        ({"prefixItems": [NULL], "contains": STRING, "unevaluatedItems": False}, ['[null, "a"]'], ['[null, "a", 1]']),
    ],
)
def test_objects_arrays_and_combinations(schema, valid, invalid):
    assert_allows(schema, valid, invalid)


def test_a_character_counts_once_in_any_spelling():
    valid = ['"é"', '"🦙"', r'"\n"', r'"\""', r'"\u00e9"', r'"\ud83e\uDD99"']
    invalid = ['""', '"ab"', r'"\n\n"', '"\n"', r'"\x41"', r'"\ud83e"', r'"\udd99"', r'"\udd99\ud83e"', b'"\xc3"']
    assert_allows({"type": "string", "minLength": 1, "maxLength": 1}, valid, invalid)


def test_a_pattern_sees_characters_and_not_their_escapes():
    assert_allows({"pattern": '^"[^n]🦙'}, [r'"\"\n\ud83e\udd99 and on"'], [r'"\"\u006e🦙"', r'"x\"a🦙"'])


def test_a_lone_surrogate_in_a_schema_is_never_written():
    schema = {"properties": {"\ud83e": {}, "a": {"enum": ["\udd99", "b"]}}}
    assert_allows(schema, ['{"a": "b"}'], [r'{"\ud83e": 1}', r'{"a": "\udd99"}', b'{"a": "\xed\xb6\x99"}'])


@pytest.mark.parametrize("year", [1, 1900, 2000, 2023, 2024, 2100])
def test_dates_follow_the_calendar(year):
    guide = schema_guide({"format": "date"})
    for month in range(14):
        days = calendar.monthrange(year, month)[1] if 1 <= month <= 12 else 0
        accepted = [day for day in range(33) if accepts(guide, f'"{year:04}-{month:02}-{day:02}"')]
        assert accepted == list(range(1, days + 1))


@pytest.mark.parametrize(
    ("name", "valid", "invalid"),
    [
        ("date-time", '"2031-05-06T07:08:09.5+02:00"', '"2031-05-06T07:08:09"'),
        ("time", '"23:59:59Z"', '"23:59:60Z"'),
        ("date", '"2031-05-06"', r'"2031\u002d05-06"'),
        ("duration", '"P1DT2H"', '"P1H"'),
        ("email", '"kim@mail.example"', '"kim@localhost"'),
        ("hostname", '"a-1.example"', '"-a.example"'),
        ("ipv4", '"192.0.2.255"', '"192.0.2.256"'),
        ("ipv6", '"2001:db8::1"', '"2001::db8::1"'),
        ("uri", '"https://example.org/a%20b?c#d"', '"/a"'),
        ("json-pointer", '"/a~1b"', '"/a~2"'),
        ("shoe-size", '"anything"', "44"),
    ],
)
def test_formats(name, valid, invalid):
    assert_allows({"type": "string", "format": name}, [valid], [invalid])


@pytest.mark.parametrize("name", FORMATS)
def test_walks_through_a_format_pass_the_checkers_of_jsonschema(name):
    schema = {"type": "string", "format": name}
    for text in checked_texts(schema, random.Random(0), 15):
        assert judge(schema).is_valid(json.loads(text))


@pytest.mark.parametrize(
    ("draft", "schema", "valid", "invalid"),
    [
        (7, {"$ref": "#/definitions/s", "maxLength": 1, "definitions": {"s": STRING}}, ['"ab"'], ["1"]),
        (2019, {"$ref": "#/$defs/s", "maxLength": 1, "$defs": {"s": STRING}}, ['"a"'], ['"ab"', "1"]),
        (4, {"const": 1}, ["1"], ["2"]),
        (4, {"type": "number", "not": {"const": 1, "minimum": 0}}, ["-1"], ["2"]),
        (2019, {"prefixItems": [NULL], "unevaluatedItems": False}, ["[]"], ["[null]"]),
        (
            2020,
            {"dependencies": {"a": {"properties": {"a": {}}}}, "unevaluatedProperties": False},
            ["{}"],
            ['{"a": 1}'],
        ),
    ],
)
def test_drafts(draft, schema, valid, invalid):
    assert_allows({"$schema": DRAFTS[draft], **schema}, valid, invalid)


@pytest.mark.parametrize(
    "schema",
    [
        {"items": {"$ref": "#/$defs/a~1b%20c"}, "$defs": {"a/b c": NULL}},
        {"items": {"$ref": "#leaf"}, "$defs": {"a": {"$anchor": "leaf", **NULL}}},
        {"$schema": DRAFTS[4], "items": {"$ref": "#leaf"}, "definitions": {"a": {"id": "#leaf", **NULL}}},
        {
            "$id": "https://example.org/list",
            "items": {"$ref": "parts/item"},
            "$defs": {"a": {"$id": "parts/item", "$ref": "#/$defs/b", "$defs": {"b": NULL}}, "b": STRING},
        },
        {
            "$id": "https://example.org/nulls",
            "$ref": "list",
            "$defs": {
                "item": {"$dynamicAnchor": "item", **NULL},
                "list": {"$id": "list", "items": {"$dynamicRef": "#item"}, "$defs": {"a": {"$dynamicAnchor": "item"}}},
            },
        },
        {
            "$schema": DRAFTS[2019],
            "$id": "https://example.org/nulls",
            "$recursiveAnchor": True,
            "$ref": "tree",
            "type": ["array", "null"],
            "$defs": {"tree": {"$id": "tree", "$recursiveAnchor": True, "items": {"$recursiveRef": "#"}}},
        },
        {"type": ["array", "null"], "items": {"$ref": "#", "maxItems": 0}},
    ],
)
def test_references(schema):
    assert_allows(schema, ["[null, null]"], ['[null, "a"]', '[["a"]]'])


@pytest.mark.parametrize(
    ("subschema", "reason"),
    [
        ({"uniqueItems": True}, "have to be shallow"),
        ({"uniqueItems": True, "items": {**PAIR, "required": ["b"]}}, "differ in their first value"),
        ({"uniqueItems": True, "items": STRING, "contains": {"minLength": 1}}, "every item has to satisfy"),
        ({"not": {"uniqueItems": True, "type": "array"}}, "left out"),
        ({"allOf": [{"anyOf": [{"required": [f"a{n}"]}, {"required": [f"b{n}"]}]} for n in range(7)]}, "left out"),
    ],
)
def test_a_narrowing_is_reported_with_its_place(subschema, reason):
    [note] = schema_guide({"properties": {"field": subschema}}).notes
    assert reason in note
    assert "(at /properties/field" in note


def test_under_a_fixed_layout_a_pattern_is_not_spelled_in_escapes():
    schema = {"type": "string", "pattern": "^INV-.$"}
    guide = schema_guide(schema)
    assert guide.matcher().forced_bytes() == b'"INV-'
    assert all(accepts(guide, text) for text in (r'"INV-\u00e9"', r'"INV-\""', r'"INV-\t"'))
    assert not accepts(guide, r'"INV-\u0041"')
    assert accepts(schema_guide(schema, whitespace="bounded"), r'"\u0049NV-\u0041"')
