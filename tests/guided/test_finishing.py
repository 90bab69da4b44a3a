"""The text that a matcher knows ahead: what is forced, and how to finish."""

import random

import pytest
from support.constraints import CONSTRAINTS, COUNTED, CROSSING
from support.guides import BYTES, WORDY, accepts, allowed, compile_guide, set_bits

import maskwright as mw

[STOP] = CROSSING.stop_ids


def fits(matcher, token, budget):
    matcher.advance(token)
    possible = matcher.can_finish_in(budget - 1)
    matcher.rollback(1)
    return possible


@pytest.mark.parametrize("constraint", CONSTRAINTS, ids=repr)
def test_a_text_that_wanders_as_long_as_it_can_still_ends_in_its_budget(constraint):
    rng, guide = random.Random(5), compile_guide(constraint, CROSSING)
    least = next(budget for budget in range(40) if guide.matcher().can_finish_in(budget))
    for budget in (least, least + 1, least + 4, least + 20):
        matcher, tokens = guide.matcher(), []
        assert matcher.can_finish_in(budget)
        while len(tokens) < budget and (options := [token for token in allowed(matcher) if token != STOP]):
            fitting = [token for token in rng.choices(options, k=4) if fits(matcher, token, budget - len(tokens))]
            if not (choices := fitting or matcher.finishing_tokens()):
                break
            tokens.append(choices[0])
            assert matcher.advance(choices[0])
        assert matcher.is_complete
        assert accepts(compile_guide(constraint), CROSSING.decode(tokens))


def check_masks_within(guide, vocabulary, rng, steps):
    """Takes random tokens, and compares masks for budgets on both sides of the least with a token-by-token check."""
    matcher, tokens, stops = guide.matcher(), [], vocabulary.stop_ids
    for _ in range(steps):
        options = allowed(matcher)
        for spare in (0, rng.randint(1, 4), rng.choice([8, 20, 60])):
            budget = len(matcher.finishing_tokens()) + spare
            fitting = set_bits(matcher.mask_within(budget))
            expected = [token for token in options if token in stops or fits(matcher, token, budget)]
            assert fitting == expected, (vocabulary.decode(tokens), budget)
        longer = [token for token in options if token >= BYTES.size]
        tokens.append(rng.choice(rng.choice([options, longer or options, matcher.finishing_tokens()[:1] or options])))
        if tokens[-1] in stops:
            return
        assert matcher.advance(tokens[-1])


@pytest.mark.parametrize("constraint", CONSTRAINTS, ids=repr)
def test_a_mask_within_a_budget_has_exactly_the_tokens_that_fit(constraint):
    rng, guide = random.Random(7), compile_guide(constraint, CROSSING)
    for _ in range(3):
        check_masks_within(guide, CROSSING, rng, steps=12)


@pytest.mark.parametrize("constraint", COUNTED, ids=repr)
def test_so_has_one_that_skips_large_subtrees(constraint):
    check_masks_within(compile_guide(constraint, WORDY), WORDY, random.Random(7), steps=5)


def test_a_budget_that_nothing_fits_leaves_the_mask_as_it_is():
    matcher = compile_guide(mw.Regex("[ab]{3}")).matcher()
    assert set_bits(matcher.mask_within(2)) == set_bits(matcher.mask_within(-1)) == list(b"ab")


def test_a_key_that_the_completion_needs_itself_costs_more():
    schema = {"type": "array", "items": {"enum": ["a", "b", "long"]}, "uniqueItems": True, "minItems": 2}
    matcher = compile_guide(mw.JsonSchema(schema, "compact")).matcher()
    assert all(map(matcher.advance, b'["'))
    assert set_bits(matcher.mask_within(len('a","b"]'))) == list(b"ab")
    assert set_bits(matcher.mask_within(len('long","a"]'))) == list(b"abl")


@pytest.mark.parametrize(
    ("constraint", "shortest"),
    [
        (mw.Regex(r"x{9}|[a-c]{3,}!"), "aaa!"),
        (mw.Choice(["maybe", "no", "yes"]), "no"),
        (mw.Grammar('root ::= "(" root ")" root | "long" | "[" "]"'), "[]"),
        (
            mw.JsonSchema({"type": "object", "properties": {"a": {}, "b": {"type": "array"}}, "required": ["b"]}),
            '{"b": []}',
        ),
        (mw.JsonSchema({"type": "array", "items": {"enum": [10, 2, 3]}, "uniqueItems": True, "minItems": 2}), "[2, 3]"),
    ],
)
def test_the_way_to_finish_is_the_shortest(constraint, shortest):
    matcher = compile_guide(constraint).matcher()
    assert BYTES.decode(matcher.finishing_tokens()).decode() == shortest
    assert matcher.can_finish_in(len(shortest)) and not matcher.can_finish_in(len(shortest) - 1)


def test_more_bytes_may_be_fewer_tokens():
    vocabulary = mw.Vocabulary([*BYTES.tokens, b"certainly"], BYTES.stop_ids)
    matcher = compile_guide(mw.Choice(["no", "certainly"]), vocabulary).matcher()
    assert matcher.can_finish_in(1) and matcher.finishing_tokens() == [257]


@pytest.mark.parametrize("kind", ["array", "string", ["array", "string"]])
@pytest.mark.parametrize("pattern", ["", "^(ab)+$"])
def test_a_text_far_longer_than_the_budget_is_not_written_out(kind, pattern):
    schema = {"type": kind, "minItems": 10**9, "minLength": 10**9, "pattern": pattern}
    assert not compile_guide(mw.JsonSchema(schema)).matcher().can_finish_in(1000)


def test_a_grammar_whose_only_text_is_astronomically_long_fits_no_budget():
    rules = [f"r{level} ::= r{level + 1} r{level + 1}" for level in range(100)]
    grammar = mw.Grammar("\n".join(["root ::= r0", *rules, 'r100 ::= "b"']))
    assert not compile_guide(grammar).matcher().can_finish_in(100)


@pytest.mark.parametrize("constraint", CONSTRAINTS, ids=repr)
def test_forced_bytes_are_those_that_the_masks_leave_no_choice_about(constraint):
    rng, matcher = random.Random(6), compile_guide(constraint).matcher()
    for _ in range(40):
        expected = bytearray()
        while len(options := allowed(matcher)) == 1 and options != [STOP]:
            expected += bytes(options)
            matcher.advance(options[0])
        matcher.rollback(len(expected))
        assert matcher.forced_bytes() == expected
        matcher.advance(rng.choice(allowed(matcher)))


def test_forced_bytes_may_end_inside_a_character():
    options = ["say 鱼", "say 鱿"]
    assert compile_guide(mw.Choice(options)).matcher().forced_bytes() == b"say \xe9\xb1"
