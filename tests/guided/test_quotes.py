import json
import random
import re
from contextlib import closing
from itertools import product
from typing import Annotated

import pydantic
import pytest
from support.guides import BYTES, accepts, allowed, compile_guide, random_text

import maskwright as mw
from maskwright.guided.boundaries import ENDS, STARTS, boundaries
from maskwright.guided.quotes import QuoteFrom, find_quote
from maskwright.guided.validation import InvalidText, check


def quoting(*passages, unit=None, **keywords):
    return {"type": "string", "x-quote-from": list(passages), **({"x-quote-unit": unit} if unit else {}), **keywords}


def every_quote(passages, unit):
    return {
        passage[start : end + 1]
        for passage in passages
        for (start, first), (end, last) in product(enumerate(boundaries(passage, unit)), repeat=2)
        if start <= end and first & STARTS and last & ENDS
    }


def random_passages(rng):
    """Few pieces, so that one string recurs with different boundaries."""
    pieces = ["a", "ab", "B", "Ba", "é", " ", " ", ". ", ". B", ",", "(", "-", "。"]
    return ["".join(rng.choices(pieces, k=size)) + "a" for size in (rng.randint(3, 14), rng.randint(0, 5))]


def test_exactly_the_spans_of_the_right_length_are_allowed():
    rng, letters = random.Random(0), 'a"é🦙'
    texts = ["".join(each) for length in range(5) for each in product(letters, repeat=length)]
    for _ in range(40):
        passages = [
            "".join(rng.choices(letters, [5, 2, 1, 1], k=size)) for size in (rng.randint(3, 14), rng.randint(0, 5))
        ]
        least, most = rng.randint(0, 3), rng.choice([3, 4, 99])
        guide = compile_guide(mw.JsonSchema(quoting(*passages, minLength=least, maxLength=most)))

        def is_valid(text):
            return max(least, 1) <= len(text) <= most and any(text in passage for passage in passages)  # noqa: B023

        for text in texts:
            assert accepts(guide, json.dumps(text, ensure_ascii=rng.random() < 0.5)) == is_valid(text), (passages, text)
        assert all(is_valid(json.loads(random_text(guide, rng))) for _ in range(5))


@pytest.mark.parametrize("unit", ["word", "sentence"])
@pytest.mark.parametrize("seed", range(40))
def test_a_mask_has_exactly_the_tokens_that_lead_to_whole_units(unit, seed):
    rng = random.Random(seed)
    passages, others = random_passages(rng), random_passages(rng)
    least, most, pattern = rng.choice([0, 0, 3, 6]), rng.choice([4, 9, 99]), rng.choice(["", "", "B", "a$"])
    schema = quoting(*passages, unit=unit, minLength=least, maxLength=most, **({"pattern": pattern} if pattern else {}))
    quotes = {each for each in every_quote(passages, unit) if least <= len(each) <= most and re.search(pattern, each)}
    if seed % 3 == 0:
        schema["not"] = quoting(*others, unit="word")
        quotes -= every_quote(others, "word")
    if not quotes:
        with pytest.raises(mw.ConstraintError, match="no text satisfies"):
            compile_guide(mw.JsonSchema(schema))
        return
    texts = [json.dumps(each, ensure_ascii=False).encode() for each in sorted(quotes)]
    pieces = {text[start : start + size] for text in texts for start in range(len(text)) for size in (2, 3, 5)}
    vocabulary = mw.Vocabulary([*BYTES.tokens, *sorted(each for each in pieces if len(each) > 1)], BYTES.stop_ids)
    guide = mw.load_backend("native", vocabulary).compile(mw.JsonSchema(schema))
    for text in rng.sample(texts, min(len(texts), 6)):
        matcher = guide.matcher()
        for size, byte in enumerate(text):
            rests = [each[size:] for each in texts if each.startswith(text[:size])]
            tokens = {vocabulary.tokens[token] for token in allowed(matcher)} - {b"\\"}
            assert tokens == {rest[:end] for rest in rests for end in range(6)} & set(vocabulary.tokens), text[:size]
            assert vocabulary.decode(matcher.finishing_tokens()) in rests
            assert matcher.advance(byte)
        assert matcher.is_complete


@pytest.mark.parametrize("unit", ["character", "word", "sentence"])
def test_the_check_finds_exactly_the_runs_of_whole_units(unit):
    rng = random.Random(0)
    for passages in (random_passages(rng) for _ in range(40)):
        found = {each for each in every_quote(passages, "character") | {"", "x"} if find_quote(each, passages, unit)}
        assert found == every_quote(passages, unit)


@pytest.mark.parametrize(
    ("schema", "valid", "invalid"),
    [
        (quoting("It rained. We left. It was late.", unit="sentence"), "We left. It was late.", "We left. It"),
        (quoting("It rained.", "We left.", unit="sentence"), "We left.", "It rained.We left."),
        (quoting("one two", unit="word", enum=["two", "on"]), "two", "on"),
        ({"anyOf": [quoting("red fox", unit="word"), quoting("A dog. A cat.", unit="sentence")]}, "fox", "dog"),
        ({"allOf": [quoting("a cat sat", unit="word"), quoting("a cattle", unit="word")]}, "a", "a cat"),
        (
            {"type": "array", "items": quoting("A b. C d.", unit="sentence"), "uniqueItems": True},
            ["C d."],
            ["C d."] * 2,
        ),
        (quoting("Go\ud800 on. Stop.", unit="sentence"), "Stop.", "Go"),
        (quoting("It rained. We left.", pattern=r"^[A-Z].*\.$"), "We left.", "We left"),
        (quoting("one two", enum=["two", "three"]), "two", "three"),
        ({"type": "string", "not": quoting("secret")}, "secrets", "ecre"),
        ({"type": "array", "items": quoting("abc"), "uniqueItems": True}, ["ab", "a"], ["ab", "ab"]),
        ({"allOf": [quoting("xabcx"), quoting("yabcy")]}, "abc", "xa"),
        (quoting("a\ud800b"), "b", "ab"),
    ],
)
def test_quotes_combine_with_other_keywords(schema, valid, invalid):
    constraint = mw.JsonSchema(schema)
    guide = compile_guide(constraint)
    assert accepts(guide, json.dumps(valid)) and not accepts(guide, json.dumps(invalid))
    check(constraint, json.dumps(valid))
    with pytest.raises(InvalidText):
        check(constraint, json.dumps(invalid))


@pytest.mark.parametrize(
    ("passages", "reason"),
    [
        ("text", "an array"),
        (["a", 1], "each a string"),
        ([], "no text"),
        ([""], "no text"),
        (["a" * 10**6, "b"], "limit"),
    ],
    ids=range(5),
)
def test_bad_passages_are_refused_with_their_place(passages, reason):
    with pytest.raises(mw.ConstraintError, match=reason) as refusal:
        compile_guide(mw.JsonSchema({"properties": {"q": {"x-quote-from": passages}}}))
    assert refusal.value.path == "/properties/q/x-quote-from"


@pytest.mark.parametrize(
    ("schema", "reason", "keyword"),
    [
        (quoting("text", unit="words"), "one of character, word, sentence", "x-quote-unit"),
        (quoting("text", unit=["word"]), "one of character, word, sentence", "x-quote-unit"),
        ({"x-quote-unit": "word"}, "needs x-quote-from", "x-quote-unit"),
        ({"type": "array", "items": quoting("text"), "x-quote-unit": "word"}, "needs x-quote-from", "x-quote-unit"),
        (quoting(" ... ", unit="word"), "no word", "x-quote-from"),
    ],
)
def test_a_bad_unit_is_refused_with_its_place(schema, reason, keyword):
    with pytest.raises(mw.ConstraintError, match=reason) as refusal:
        compile_guide(mw.JsonSchema({"properties": {"q": schema}}))
    assert refusal.value.path == f"/properties/q/{keyword}"


def test_a_quote_longer_than_any_passage_is_unsatisfiable():
    with pytest.raises(mw.ConstraintError, match="no text satisfies"):
        compile_guide(mw.JsonSchema(quoting("short", "brief", minLength=6)))


def test_the_pydantic_annotation_constrains_and_validates():
    class Answer(pydantic.BaseModel):
        quote: Annotated[str, QuoteFrom(["The tide turns at noon."]), pydantic.Field(min_length=4)]
        more: Annotated[str | None, QuoteFrom("Bring boots.")]

    guide = compile_guide(mw.JsonSchema(Answer))
    for quote, more, valid in [
        ("tide turns", None, True),
        ("noon", "boots", True),
        ("at", None, False),
        ("moon", None, False),
        ("noon", "hat", False),
    ]:
        text = json.dumps({"quote": quote, "more": more})
        assert accepts(guide, text) == valid
        if not valid:
            with pytest.raises(pydantic.ValidationError):
                Answer.model_validate_json(text)


def test_the_pydantic_annotation_takes_a_unit():
    adapter = pydantic.TypeAdapter(Annotated[str, QuoteFrom("It rained. We left.", unit="sentence")])
    assert adapter.json_schema() == quoting("It rained. We left.", unit="sentence")
    assert adapter.validate_python("We left.") == "We left."
    with pytest.raises(pydantic.ValidationError, match="whole sentences"):
        adapter.validate_python("We left")
    with pytest.raises(ValueError, match="not a unit"):
        QuoteFrom("text", unit="line")


@pytest.mark.parametrize("name", ["outlines", "lm-format-enforcer", "xgrammar", "guidance"])
def test_other_backends_refuse_quotes(name, vocabulary):
    with closing(mw.load_backend(name, vocabulary)) as backend:
        for keyword, value in (("x-quote-from", ["text"]), ("x-quote-unit", "word")):
            with pytest.raises(mw.ConstraintError) as refusal:
                backend.compile(mw.JsonSchema({"type": "array", "items": {"type": "string", keyword: value}}))
            assert refusal.value.path == f"/items/{keyword}"


def test_a_quote_has_no_needless_escapes_of_ascii():
    passage = 'a/"\\\x01\n\x7fé~'
    guide = compile_guide(mw.JsonSchema(quoting(passage)))
    assert all(accepts(guide, json.dumps(passage, ensure_ascii=escaped)) for escaped in (False, True))
    assert not any(accepts(guide, text) for text in (r'"\u0061"', r'"\/"', r'"\u0022"', r'"\u007e"'))
    rng = random.Random(0)
    assert all(json.loads(random_text(guide, rng)) in passage for _ in range(200))
    matcher = compile_guide(mw.JsonSchema(quoting("cliff", minLength=5))).matcher()
    assert matcher.forced_bytes() == b'"cliff"'
