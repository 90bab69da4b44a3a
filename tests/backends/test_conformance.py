"""One suite for all five backends."""

import json
import random

import numpy as np
import pytest
from support.guides import allowed

import maskwright as mw
from maskwright.guided.backends.judge import judge
from maskwright.guided.protocol import Forces, RollsBack

ORDER = {
    "type": "object",
    "properties": {
        "name": {"type": "string", "maxLength": 8},
        "status": {"enum": ["delivered", "a, b: c"]},
        "items": {"type": "array", "items": {"type": "integer"}, "maxItems": 3},
        "done": {"type": "boolean"},
    },
    "required": ["name", "status", "items", "done"],
}
VALUE = {"name": "A, b", "status": "a, b: c", "items": [1, 20], "done": True}
SPACED, COMPACT = json.dumps(VALUE), json.dumps(VALUE, separators=(",", ":"))
INDENTED = json.dumps(VALUE, indent=2)
ENDLESS = "{" + " " * 200 + SPACED[1:]
NO_GRAMMARS = ("outlines", "lm-format-enforcer")


def spell(words, text):
    """Longest token first, so that tokens cross the seams of the constraint."""
    rest, tokens = text.encode(), []
    while rest:
        piece = max((piece for piece in words.tokens if piece and rest.startswith(piece)), key=len)
        tokens.append(words.tokens.index(piece))
        rest = rest[len(piece) :]
    return tokens


def accepts(guide, words, text):
    matcher = guide.matcher()
    return all(map(matcher.advance, spell(words, text))) and matcher.is_complete


def obj(**properties):
    return {"type": "object", "properties": properties, "required": list(properties)}


@pytest.mark.parametrize(
    ("constraint", "valid", "invalid"),
    [
        (mw.Choice(["a", "ab", "a.c", 'q"\\', "é\n"]), ["a", "ab", "a.c", 'q"\\', "é\n"], ["", "b", "abc", "a "]),
        (mw.Choice(["", "yes"]), ["", "yes"], ["y"]),
        (mw.Regex("a|ab"), ["a", "ab"], ["b"]),
        (mw.Regex(r"^\d{2}-\w+$"), ["12-a_1"], ["1-a", "12-", "12-é", "١٢-a"]),
        (mw.Regex(r"^a$|^[\d.]+/[^\s]$"), ["a", "1.5/x"], ["1/ ", "^a"]),
        (mw.Regex("(ab)*"), ["", "abab"], ["aba"]),
        (
            mw.JsonSchema(ORDER),
            [SPACED],
            [SPACED[:-1], "{}", SPACED.replace("20", "2, 3, 4"), SPACED[:-1] + ', "x": 1}'],
        ),
        (mw.JsonSchema({"type": "string"}), ['"a\\"é  b"', '""'], ['"a\ta"', '"\ta"', '"a\n"', "1"]),
        (mw.JsonSchema({"type": "array", "items": {"type": "null"}}), [json.dumps([None] * 30), "[]"], ["[null, ]"]),
        (mw.JsonSchema(obj(a={"type": "string", "pattern": "^(?:x|y+)$"})), ['{"a": "yy"}'], ['{"a": "xy"}']),
        (mw.JsonSchema(obj(a={"const": 5}, b={"const": "x"})), ['{"a": 5, "b": "x"}'], ['{"a": 6, "b": "x"}']),
        (mw.JsonSchema({"type": "object"}), ["{}", '{"a": 1, "b": ["c"]}'], ["[1.1]", '{"a": 1, }']),
        (mw.JsonSchema({"type": "string", "format": "colour"}), ['"red"'], ["1"]),
        (
            mw.JsonSchema(obj(a={"anyOf": [{"$ref": "#/$defs/b"}, {"type": "null"}]}) | {"$defs": {"b": ORDER}}),
            ['{"a": null}', f'{{"a": {SPACED}}}'],
            ['{"a": {}}'],
        ),
    ],
    ids=lambda value: repr(value)[:40],
)
def test_the_language(backend, words, constraint, valid, invalid):
    guide = backend.compile(constraint)
    assert [text for text in valid + invalid if accepts(guide, words, text)] == valid


@pytest.mark.parametrize("text", ['root ::= "(" root ")" | [0-9]+', 'start: "(" start ")" | /[0-9]+/'])
def test_grammars(name, backend, words, text):
    if name in NO_GRAMMARS:
        with pytest.raises(mw.ConstraintError, match="takes no grammars"):
            backend.compile(mw.Grammar(text))
    else:
        guide = backend.compile(mw.Grammar(text))
        assert [each for each in ("((12))", "(1", "()") if accepts(guide, words, each)] == ["((12))"]


@pytest.mark.parametrize(
    ("whitespace", "valid", "invalid"),
    [
        (None, [SPACED], [COMPACT, INDENTED, f" {SPACED}", f"{SPACED}\n", SPACED.replace("[", "[ ")]),
        ("compact", [COMPACT], [SPACED]),
        ("bounded", [SPACED, COMPACT, INDENTED], [ENDLESS, f" {SPACED}", f"{SPACED}\n"]),
        ("any", [SPACED, COMPACT, INDENTED, ENDLESS, f"\n\t {SPACED} \n"], []),
    ],
    ids=["spaced", "compact", "bounded", "any"],
)
def test_whitespace_is_the_same_everywhere(backend, words, whitespace, valid, invalid):
    guide = backend.compile(mw.JsonSchema(ORDER, whitespace))
    assert [text for text in valid + invalid if accepts(guide, words, text)] == valid


@pytest.mark.parametrize(
    "constraint", [mw.JsonSchema(ORDER), mw.Regex("[^b]{0,4}(yes|no)?"), mw.Choice(["a", "answer"])]
)
def test_the_protocol_holds_on_random_walks(backend, words, constraint):
    guide, rng = backend.compile(constraint), random.Random(0)
    specials = {token for token, piece in enumerate(words.tokens) if piece is None} - set(words.stop_ids)
    for _ in range(6):
        matcher, tokens = guide.matcher(), []
        while True:
            mask, options = matcher.mask().copy(), allowed(matcher)
            assert mask.dtype == np.int32 and mask.shape == (-(-words.size // 32),)
            assert options and options[-1] < words.size and specials.isdisjoint(options)
            assert [stop in options for stop in words.stop_ids] == [matcher.is_complete] * 2
            refused = sorted(set(range(words.size)) - set(options))
            assert not any(map(matcher.advance, [*rng.sample(refused, 10), min(specials), words.size + 64]))
            assert (matcher.mask() == mask).all()
            token = rng.choice(options)
            if isinstance(matcher, RollsBack):
                assert matcher.advance(rng.choice(options))
                matcher.rollback(1)
                assert (matcher.mask() == mask).all()
            assert matcher.advance(token)
            if token in words.stop_ids:
                break
            tokens.append(token)
        text = words.decode(tokens).decode()
        if not isinstance(constraint, mw.JsonSchema):
            judge(constraint, text)
        else:  # the libraries are lax about a string's characters and an integer's exponent
            assert list(json.loads(text, strict=False)) == list(VALUE)


def test_every_spelling_is_allowed(backend, words):
    matcher = backend.compile(mw.Choice(["answer"])).matcher()
    assert allowed(matcher) == [t for t, piece in enumerate(words.tokens) if piece and b"answer".startswith(piece)]


def test_matchers_do_not_share_their_progress(backend, words):
    guide = backend.compile(mw.JsonSchema(ORDER))
    first, second = guide.matcher(), guide.matcher()
    for token in spell(words, SPACED):
        assert first.advance(token) and not second.is_complete and second.advance(token)
    assert first.is_complete and second.is_complete


@pytest.mark.parametrize("constraint", [mw.Choice(["鱼🦙"]), mw.Regex("鱼🦙")])
def test_characters_split_between_tokens(name, backend, words, constraint):
    if name == "lm-format-enforcer":
        with pytest.raises(mw.ConstraintError, match="no single token spells"):
            backend.compile(constraint)
        return
    matcher = backend.compile(constraint).matcher()
    for index, token in enumerate(spell(words, "鱼🦙")):
        if isinstance(matcher, Forces):
            assert "鱼🦙".encode()[index:].startswith(matcher.forced_bytes())
        assert allowed(matcher) == [token] and matcher.advance(token)
    assert matcher.is_complete


def test_forced_bytes(name, backend, words):
    matcher = backend.compile(mw.Regex("status: (yes|no)(, more)?")).matcher()
    assert isinstance(matcher, Forces) == (name not in NO_GRAMMARS)
    if isinstance(matcher, Forces):
        assert matcher.forced_bytes() == b"status: "
        assert all(map(matcher.advance, spell(words, "status: no")))
        assert matcher.forced_bytes() == b""


@pytest.mark.parametrize(
    "constraint",
    [mw.Regex("(a"), mw.JsonSchema(False), mw.Grammar("root ::= missing"), mw.JsonSchema({"$ref": "#/$defs/none"})],
)
def test_bad_constraints_are_refused_and_harm_nothing(backend, words, constraint):
    with pytest.raises(mw.ConstraintError):
        backend.compile(constraint)
    assert accepts(backend.compile(mw.Regex("a")), words, "a")


KEYWORDS = [
    ({"type": "integer", "minimum": 5}, "minimum", "5", "4"),
    ({"type": "number", "exclusiveMaximum": 5}, "exclusiveMaximum", "4", "5"),
    ({"type": "integer", "multipleOf": 3}, "multipleOf", "6", "7"),
    ({"type": "string", "minLength": 2}, "minLength", '"ab"', '"a"'),
    ({"type": "string", "pattern": "^a+$", "maxLength": 2}, "pattern|maxLength", '"aa"', '"aaa"'),
    ({"type": "string", "pattern": "^a+$", "minLength": 1}, "pattern|minLength", '"aa"', '"b"'),
    ({"type": "string", "format": "date"}, "format", '"2020-01-02"', '"x"'),
    ({"type": "string", "format": "ipv4"}, "format", '"1.2.3.4"', '"x"'),
    ({"type": "string", "not": {"const": "a"}}, "not", '"b"', '"a"'),
    ({"type": "array", "items": {"enum": [1, 2]}, "uniqueItems": True}, "uniqueItems", "[1, 2]", "[1, 1]"),
    ({"type": "array", "items": {"enum": [1, 2]}, "contains": {"const": 1}}, "contains", "[1]", "[2]"),
    ({"type": "array", "items": {"type": "null"}, "minItems": 2}, "minItems", "[null, null]", "[null]"),
    ({"type": "array", "prefixItems": [{"type": "null"}]}, "prefixItems", "[null]", "[1]"),
    ({"type": "object", "required": ["k"]}, "required", '{"k": 1}', "{}"),
    ({"type": "object", "additionalProperties": False}, "additionalProperties", "{}", '{"k": 1}'),
    ({"type": "object", "properties": {"k": {"const": 1}}, "minProperties": 1}, "minProperties", '{"k": 1}', "{}"),
    ({"type": "object", "propertyNames": {"pattern": "^k$"}}, "propertyNames", '{"k": 1}', '{"j": 1}'),
    ({"allOf": [{"type": "integer"}, {"enum": [1, "x"]}]}, "allOf", "1", "2"),
    ({"enum": [1, 9], "maximum": 5}, "maximum", "1", "9"),
    ({"type": ["integer", "null"], "maximum": 5}, "maximum", "1", "9"),
    ({"type": "string", "enum": ["a", 1]}, "enum", '"a"', "1"),
    ({"type": "array", "items": {"type": "null"}, "maxItems": 0}, "maxItems", "[]", "[null]"),
    ({"minimum": 5}, "minimum", "5", "4"),
]


@pytest.mark.parametrize(("schema", "keywords", "valid", "invalid"), KEYWORDS, ids=[case[1] for case in KEYWORDS])
def test_a_keyword_is_enforced_or_refused_with_its_place(backend, words, schema, keywords, valid, invalid):
    try:
        guide = backend.compile(mw.JsonSchema(obj(**{"a~b": schema})))
    except mw.ConstraintError as error:
        place, _, keyword = error.path.rpartition("/")
        assert place == "/properties/a~0b" and keyword in keywords.split("|") and keyword in error.reason
    else:
        assert [text for text in (valid, invalid) if accepts(guide, words, f'{{"a~b": {text}}}')] == [valid]


@pytest.mark.parametrize(
    ("option", "value", "offered_by", "text"),
    [
        ("key_order", "any", ("native", "lm-format-enforcer"), '{"b": 2, "a": 1}'),
        ("extra_keys", True, ("native", "xgrammar", "guidance"), '{"a": 1, "b": 2, "c": 3}'),
    ],
)
def test_a_lacking_option_is_refused_only_if_asked_for(name, backend, words, option, value, offered_by, text):
    schema = obj(a={"const": 1}, b={"const": 2})
    assert not accepts(backend.compile(mw.JsonSchema(schema)), words, text)
    by_default = backend.compile(mw.JsonSchema(schema).with_defaults(**{option: value}))
    assert accepts(by_default, words, text) == (name in offered_by)
    asked = mw.JsonSchema(schema, **{option: value})
    if name in offered_by:
        assert accepts(backend.compile(asked), words, text)
    else:
        with pytest.raises(mw.ConstraintError, match=f"{name} lacks {option}"):
            backend.compile(asked)


def test_native_allows_undeclared_keys_where_nothing_else_is_valid(load, words):
    impossible = {"type": "string", "pattern": "^a$", "minLength": 2}
    guide = load("native").compile(
        mw.JsonSchema({"type": "object", "properties": {"a": impossible}, "minProperties": 1})
    )
    assert [text for text in ('{"b": 1}', "{}", '{"a": "a"}') if accepts(guide, words, text)] == ['{"b": 1}']
