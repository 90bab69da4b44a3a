import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from maskwright import Choice, JsonSchema, Regex
from maskwright.guided.validation import InvalidText, Unchecked, check

DRAFT4 = "http://json-schema.org/draft-04/schema#"
DRAFT7 = "http://json-schema.org/draft-07/schema#"


def assert_judges(constraint, valid, invalid):
    check(constraint, valid)
    with pytest.raises(InvalidText):
        check(constraint, invalid)


@pytest.mark.parametrize(
    ("schema", "valid", "invalid"),
    [
        ({"type": "object"}, "{}", "[1.1]"),
        (True, '{"a": 1}', '{"a": 1'),
        (True, '[{"a": 1}, {"a": 2}]', '[{"a": 1, "\\u0061": 2}]'),
        (True, "1e308", "1e309"),
        (True, '"NaN"', "NaN"),
        ({"type": "integer"}, "2.0", "2.5"),
        ({"type": "integer"}, "2", "true"),
        ({"$schema": DRAFT4, "type": "integer"}, "2", "2.0"),
        ({"multipleOf": 0.01}, "0.07", "0.075"),
        ({"multipleOf": 3}, "3e30", "1e30"),
        ({"minimum": 0.1}, "0.1", "0.09999999999999999999"),
        ({"exclusiveMaximum": 0.3}, "0.29999999999999999999", "0.3"),
        ({"enum": [0.1, 2]}, "0.10", "0.2"),
        ({"minimum": 1, "exclusiveMinimum": True}, "2", "1"),
        ({"maximum": 5, "exclusiveMaximum": False}, "5", "6"),
        ({"$schema": DRAFT4, "maximum": 5, "exclusiveMaximum": True}, "4", "5"),
        ({"items": [{"type": "string"}], "additionalItems": False}, '["a"]', '["a", 1]'),
        ({"items": [{"type": "string"}]}, '["a", 1]', "[1]"),
        ({"items": True, "additionalItems": False, "maxItems": 1}, "[1]", "[1, 2]"),
        ({"prefixItems": [{"type": "string"}], "items": {"type": "null"}}, '["a", null]', '["a", "b"]'),
        ({"dependencies": {"a": ["b"]}}, '{"a": 1, "b": 2}', '{"a": 1}'),
        ({"definitions": {"s": {"id": "#s", "type": "string"}}, "items": {"$ref": "#s"}}, '["a"]', "[1]"),
        ({"items": [{"$id": "#s", "type": "string"}, {"$ref": "#s"}]}, '["a", "b"]', '["a", 1]'),
        ({"items": [{"type": "string"}, {"$ref": "#/items/0"}]}, '["a", "b"]', '["a", 1]'),
        ({"$ref": "#/$defs/n", "maximum": 1, "$defs": {"n": {"type": "number"}}}, "1", "2"),
        ({"$schema": DRAFT7, "$ref": "#/definitions/n", "maximum": 1, "definitions": {"n": {"minimum": 0}}}, "2", "-1"),
        ({"$schema": DRAFT7, "items": {"$ref": "#"}, "multipleOf": 0.01, "pattern": "^\\p{Lu}$"}, '["É"]', '["é"]'),
        ({"patternProperties": {"^\\d$": {"type": "null"}}}, '{"٣": 1}', '{"3": 1}'),
        ({"patternProperties": {"^\\p{L}$": True}, "additionalProperties": False}, '{"é": 1}', '{"é\\n": 1}'),
        (
            {
                "$ref": "#/$defs/letters",
                "$defs": {"letters": {"patternProperties": {"^\\p{L}$": True}}},
                "anyOf": [{"properties": {"1": {"type": "null"}}}, True],
                "unevaluatedProperties": False,
            },
            '{"é": 1, "1": null}',
            '{"é": 1, "1": 1}',
        ),
        ({"oneOf": [{"format": "date"}, {"format": "date-time"}]}, '"2024-02-29"', '"yesterday"'),
        ({"format": "colour", "type": "string"}, '"anything"', "1"),
    ],
)
def test_json(schema, valid, invalid):
    assert_judges(JsonSchema(schema), valid, invalid)


@pytest.mark.parametrize(
    ("pattern", "valid", "invalid"),
    [
        ("b", "abc", "ac"),
        (r"^\d$", "3", "٣"),
        (r"^[\D]$", "٣", "3"),
        (r"^[^\W\d]$", "a", "é"),
        (r"^\s$", "\ufeff", "\x1c"),
        (r"^\S$", "\x85", "\xa0"),
        ("^.$", "🦙", "\u2028"),
        ("^a$", "a", "a\n"),
        (r"a\b", "aé", "ab"),
        (r"a\B", "ab", "aé"),
        (r"^[\p{Lu}\d]+$", "É1", "é"),
        (r"^(?<x>.)\k<x>\1$", "aaa", "aab"),
        (r"^\u{1F999}\ud83e\udd99\u00e9\x41\cJ$", "🦙🦙éA\n", "🦙"),
        (r"^[\w-.]+$", "a-.", "a/"),
        ("^[^][+--]$", "\n,", "\n."),
        ("^[a&&b[]+$", "a&[", "c"),
        ("^(a|[])$", "a", ""),
        ("^x{e}a{2}$", "x{e}aa", "yaa"),
        (r"^(?!^[-+.]*$)[+-]?0*\d*\.?\d*$", "-1.5", "-."),
    ],
)
def test_patterns_are_read_as_ecma_262(pattern, valid, invalid):
    assert_judges(JsonSchema({"pattern": pattern}), json.dumps(valid), json.dumps(invalid))


@pytest.mark.parametrize(
    ("constraint", "valid", "invalid"),
    [
        (Regex(r"\d+"), "12", "12\n"),
        (Regex(r"\w"), "a", "é"),
        (Regex("a{,2}b{s}"), "ab{s}", "ac"),
        (Regex("[[:alpha:]]"), ":]", "b"),
        (Choice(["a", "ab"]), "ab", "b"),
    ],
)
def test_regex_and_choice(constraint, valid, invalid):
    assert_judges(constraint, valid, invalid)


def test_the_message_names_the_place():
    with pytest.raises(InvalidText, match=r"\$\.a\[1\]: 2 is not of type 'string'"):
        check(JsonSchema({"properties": {"a": {"items": {"type": "string"}}}}), '{"a": ["x", 2]}')


@pytest.mark.parametrize(
    ("constraint", "text"),
    [
        (JsonSchema({"pattern": "^(a|aa)+\\1$"}), '"' + "a" * 200 + '!"'),
        (JsonSchema({"allOf": [{"items": {"$ref": "#"}}] * 4}), "[" * 40 + "]" * 40),
        (Regex("((a{1000}){1000}){1000}|b"), "b"),
        (JsonSchema({"multipleOf": 3}), "1e-999999999"),
        (JsonSchema({"pattern": "("}), '"a"'),
        (JsonSchema({"$ref": "#"}), "1"),
    ],
)
def test_a_check_that_cannot_run_is_no_verdict(constraint, text):
    with pytest.raises(Unchecked):
        check(constraint, text, timeout_s=0.2)


def test_a_remote_reference_is_not_fetched():
    fetched = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            fetched.append(self.path)
            self.send_error(404)

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        with pytest.raises(Unchecked):
            check(JsonSchema({"$ref": f"http://127.0.0.1:{server.server_port}/schema.json"}), "1")
        server.shutdown()
    assert not fetched
