import random
from itertools import pairwise

import pytest
from cli.extract.stub import completion, perfect_reader

from maskwright import JsonSchema
from maskwright.cli.extract.merging import merge
from maskwright.cli.extract.parts import split
from maskwright.cli.extract.records import Leaf, Record, Span, data_of, locate, tree_of
from maskwright.cli.extract.values import as_json
from maskwright.guided.validation import InvalidText, check

TAGS = [f"t{number}" for number in range(60)]
LONG = "Name: Ada\n" + "".join(f"{'Nothing of note. ' * 15}#{tag} is next.\n" for tag in TAGS) + "Age: 36"


@pytest.mark.parametrize("card", [{"max_model_len": 2048}, {"meta": {"n_ctx": 2048}}, {}, {"max_model_len": 10**6}])
def test_all_of_a_long_document_is_read_whatever_the_server_tells_of_its_context(extract, files, stub, card):
    refusal = 400, {"error": {"message": "the request exceeds the available context size"}}
    stub.card, stub.reply = {"id": "m", **card}, lambda text: refusal if len(text) > 4000 else perfect_reader(text)
    files({"a.txt": LONG})
    [row] = extract("a.txt")
    assert (row["name"], row["age"], row["tags"], row["status"]) == ("Ada", 36, TAGS, "whole")
    assert row["warnings"].startswith("read_in_parts") and ("does not tell its context" in extract.errors) == (not card)
    assert (max(map(len, stub.prompts)) <= 4000) == (card.get("max_model_len", 0) < 10**6)


@pytest.mark.parametrize(
    ("answer", "status", "age"),
    [((400, {"error": "no"}), "failed", None), (completion('{"name": "A', "length"), "cut", 36)],
)
def test_a_part_that_goes_wrong_marks_the_whole_document(extract, files, stub, answer, status, age):
    stub.reply = lambda text: answer if "Name:" in text else perfect_reader(text)
    files({"a.txt": LONG, "b.txt": "Hi"})
    row, _ = extract("a.txt", "b.txt")
    assert (row["status"], row["age"]) == (status, age) and "in part 1, " in row["warnings"]


def test_a_server_that_calls_every_text_too_long_is_not_asked_for_ever(extract, files, stub):
    stub.reply = lambda _: (400, {"error": "context length exceeded"})
    files({"a.txt": LONG[:1000]})
    [row] = extract("a.txt", status=1)
    assert "context length exceeded" in row["warnings"] and len(stub.bodies) < 200


@pytest.mark.parametrize("seed", range(30))
def test_parts_cover_the_text_overlap_and_are_shorter(seed):
    rng = random.Random(seed)
    text = "".join(
        rng.choices(["word", "語", " ", ". ", "\n"], [9, 9, *rng.choices([0, 1], k=3)], k=rng.randrange(100, 3000))
    )
    span, load = Span(rng.randrange(20), len(text) - rng.randrange(20)), rng.uniform(1, 5)
    parts, length = split(text, span, load), span.end - span.start
    assert (parts[0].start, parts[-1].end) == span
    assert all(a.start < b.start <= a.end - length // len(parts) // 10 for a, b in pairwise(parts))
    assert all(part.end - part.start <= length / load + 1 for part in parts)


def merged(*parts, schema=True):
    """A scalar of a part may be a `Leaf`."""

    def fits(tree):
        try:
            return check(JsonSchema(schema), as_json(data_of(tree))) is None
        except InvalidText:
            return False

    trees = [tree_of(part, lambda _, value: value if isinstance(value, Leaf) else Leaf(value)) for part in parts]
    record = merge([Record("whole", (), tree) for tree in trees], "", fits)
    assert fits(record.tree)
    return data_of(record.tree), record.status, [warning.code for warning in record.warnings[1:]]


FOUND = {"span": Span(0, 1)}


@pytest.mark.parametrize(
    ("parts", "value", "disagree"),
    [
        ([None, "", Leaf("a", 0.1), None], "a", False),
        ([None, Leaf("", 1)], None, False),
        ([Leaf("guess", 0.9), Leaf("found", 0.2, **FOUND)], "found", False),
        ([Leaf(1, 0.5, **FOUND), Leaf(2, 0.6, **FOUND)], 2, True),
        (["first", "second"], "first", True),
        ([Leaf(False, 1), Leaf(True, 0.6), False], True, False),
        ([None, 0], 0, False),
        ([[1, 1, 2], [], [2, 3], [1, {"a": 1, "b": 2}], [{"b": 2, "a": 1}]], [1, 1, 2, 3, {"a": 1, "b": 2}], False),
        ([{"a": {"x": 1, "y": None}}, None, {"a": {"y": 2}, "b": [3]}], {"a": {"x": 1, "y": 2}, "b": [3]}, False),
    ],
)
def test_the_rule_for_merging(parts, value, disagree):
    assert merged(*parts) == (value, "whole", ["parts_disagree"] * disagree)


def test_a_value_under_its_keys_name_wins_and_is_less_certain_for_its_rival():
    text = "A ticket is 18 pounds. " + "So it goes. " * 9 + "The annual fees are 48,500 pounds."
    leaves = [
        Leaf(value, chance, span=locate(value, text, Span(0, 999))) for value, chance in ((18, 0.9), (48500, 0.6))
    ]
    for key, value, probability in (("totalFee", 48500, 0.6 * 0.4), ("price", 18, 0.9 * 0.6)):
        leaf = merge([Record("whole", (), {key: each}) for each in leaves], text, lambda _: True).tree[key]
        assert (leaf.value, leaf.probability) == (value, pytest.approx(probability))


def test_a_merge_that_would_break_the_schema_keeps_the_best_that_fits():
    short = {"properties": {"list": {"maxItems": 3}}}
    first, second = {"list": [Leaf(1, 0.9), Leaf(2, 0.1)], "a": 1}, {"list": [Leaf(3, 0.5), Leaf(4, 1)], "b": 2}
    assert merged(first, second, schema=short) == ({"list": [1, 3, 4], "a": 1, "b": 2}, "cut", ["merge_narrowed"])
    either = {"oneOf": [{"required": ["cat"]}, {"required": ["dog"]}]}
    assert merged({"cat": 1, "x": 1}, {"dog": Leaf(1, 1)}, schema=either)[0] == {"dog": 1, "x": 1}


@pytest.mark.parametrize(
    ("value", "text", "marked"),
    [
        ("new york", "In NEW\n York.", "NEW\n York"),
        ("Ada", "Canada and Ada's", "Ada"),
        ("Ada", "Adam", None),
        ("東京", "私は東京に", "東京"),
        ("$5 (net)", "a$5 (net)b", "$5 (net)"),
        (1170.0, "21,170 or 1,170.00.", "1,170.00"),
        (1234.5, "1.234,50 €", "1.234,50"),
        (5, "15, 5.2, 0.5 or 5,000", None),
        (True, "True 1", None),
    ],
)
def test_a_value_is_found_as_people_write_it(value, text, marked):
    span = locate(value, text, Span(0, len(text)))
    assert (span and text[span.start : span.end]) == marked
