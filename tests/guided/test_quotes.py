import json
import random
from contextlib import closing
from itertools import product
from typing import Annotated

import pydantic
import pytest
from support.guides import accepts, compile_guide, random_text

import maskwright as mw
from maskwright.guided.quotes import QuoteFrom
from maskwright.guided.validation import InvalidText, check


def quoting(*passages, **keywords):
    return {"type": "string", "x-quote-from": list(passages), **keywords}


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


@pytest.mark.parametrize(
    ("schema", "valid", "invalid"),
    [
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


@pytest.mark.parametrize("name", ["outlines", "lm-format-enforcer", "xgrammar", "guidance"])
def test_other_backends_refuse_quotes(name, vocabulary):
    with closing(mw.load_backend(name, vocabulary)) as backend, pytest.raises(mw.ConstraintError) as refusal:
        backend.compile(mw.JsonSchema({"type": "array", "items": quoting("text")}))
    assert refusal.value.path == "/items/x-quote-from"


def test_a_quote_has_no_needless_escapes_of_ascii():
    passage = 'a/"\\\x01\n\x7fé~'
    guide = compile_guide(mw.JsonSchema(quoting(passage)))
    assert all(accepts(guide, json.dumps(passage, ensure_ascii=escaped)) for escaped in (False, True))
    assert not any(accepts(guide, text) for text in (r'"\u0061"', r'"\/"', r'"\u0022"', r'"\u007e"'))
    rng = random.Random(0)
    assert all(json.loads(random_text(guide, rng)) in passage for _ in range(200))
    matcher = compile_guide(mw.JsonSchema(quoting("cliff", minLength=5))).matcher()
    assert matcher.forced_bytes() == b'"cliff"'
