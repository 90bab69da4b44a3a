"""Texts that a guide rightly writes, and that the final check must not call invalid."""

import pytest
from support.schemas import DRAFTS

from maskwright import JsonSchema, Regex
from maskwright.guided.validation import InvalidText, Unchecked, check

CLOSED_TUPLE = {"allOf": [{"items": [{}]}], "contains": {}, "unevaluatedItems": False}


@pytest.mark.parametrize(
    ("constraint", "valid", "invalid"),
    [
        (Regex(r"\p{L}[\p{Lu}_]\pL\w"), "éÉéa", "éÉéé"),
        (JsonSchema({"pattern": r"^\012$"}), r'"\n"', r'"\u000012"'),
        (JsonSchema({"$schema": DRAFTS[2019], **CLOSED_TUPLE}), "[1]", "[1, 2]"),
        (JsonSchema({"contains": {"type": "null"}, "unevaluatedItems": False}), "[null, null]", "[null, 1]"),
        (
            JsonSchema({"dependencies": {"a": {"properties": {"a": {}}}}, "unevaluatedProperties": False}),
            '{"a": 1}',
            '{"b": 1}',
        ),
    ],
)
def test_verdicts(constraint, valid, invalid):
    check(constraint, valid)
    with pytest.raises(InvalidText):
        check(constraint, invalid)


def test_a_pattern_with_flags_for_lines_gets_no_verdict():
    with pytest.raises(Unchecked):
        check(JsonSchema({"pattern": "(?m)^a$"}), r'"a\nb"')
