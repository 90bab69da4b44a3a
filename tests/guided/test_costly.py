"""Constraints whose masks could be slow are either made fast or refused when they are compiled."""

import re
from itertools import product

import pytest
from support.guides import WORDY, accepts, allowed, compile_guide

import maskwright as mw
from maskwright.guided.backends.native import NativeBackend
from maskwright.guided.compiler.limits import NotQuick, quickly

EVER_NEW = ".*[a-m]" + "." * 300 + "#"
"""Its state records where each of the last 300 characters was in `[a-m]`."""


@pytest.mark.parametrize(
    ("constraint", "name", "path"),
    [
        (mw.Regex(EVER_NEW), "the regex", ""),
        (mw.Grammar("root ::= root root root | [a-z ]"), "the grammar", ""),
        (mw.JsonSchema({"properties": {"a": {"pattern": f"^{EVER_NEW}$"}}}), "this pattern", "/properties/a"),
        (mw.JsonSchema({"items": {"patternProperties": {f"^{EVER_NEW}$": False}}}), "this pattern", "/items"),
        (mw.JsonSchema({"items": {"uniqueItems": True, "minItems": 5000}}), "this minimum count", "/items"),
    ],
    ids=repr,
)
def test_slow_masks_are_refused_each_time_with_their_cause(constraint, name, path):
    for _ in range(2):
        with pytest.raises(mw.ConstraintError, match=f"the masks of {name} need more work than the limit: ") as refusal:
            compile_guide(constraint, WORDY)
        assert refusal.value.path == path


def test_a_probe_leaves_other_guides_and_their_tables_alone():
    backend = NativeBackend(WORDY)
    matcher = backend.compile(mw.Grammar('root ::= "<" [a-z]+ [0-9]+')).matcher()
    assert matcher.advance(ord("<"))
    before = allowed(matcher), matcher.mask_id()
    with pytest.raises(mw.ConstraintError):
        backend.compile(mw.Regex(EVER_NEW))
    assert (allowed(matcher), matcher.mask_id()) == before and backend.nbytes < 2_000_000


def test_a_long_probe_is_left_to_the_worker():
    with pytest.raises(NotQuick), quickly():
        compile_guide(mw.Regex(EVER_NEW), WORDY)


def test_an_operator_can_allow_slow_masks(monkeypatch):
    monkeypatch.setenv("MASKWRIGHT_ALLOW_SLOW_MASKS", "1")
    assert allowed(compile_guide(mw.Regex(EVER_NEW), WORDY).matcher())


def test_a_pattern_that_matches_nothing_rules_out_only_its_branch():
    assert accepts(compile_guide(mw.JsonSchema({"pattern": "^a{3}$", "maxLength": 2})), "1")


@pytest.mark.parametrize(
    ("constraint", "text"),
    [
        (mw.Regex(r"(.{1,200}\n?){1,50}"), "word " * 2000),
        (mw.JsonSchema({"pattern": r"^(\S+\s*){1,120}$", "maxLength": 900}), f'"{"word " * 120}"'),
        (mw.Grammar('root ::= (word " "?){1,500}\nword ::= [^ ]{1,20}'), "sentence" * 1000),
        (mw.Grammar('root ::= root "+" root | "-" root | root "!" | "1"'), "-1!+" * 2000 + "1"),
    ],
    ids=lambda value: repr(value)[:60],
)
def test_overlapping_repeats_take_a_long_text_within_the_work_limit(constraint, text):
    assert accepts(compile_guide(constraint), text)


@pytest.mark.parametrize(
    ("rule", "pattern"),
    [
        ('root "+" root | "-" root | root "!" | "1"', r"-*1!*(\+-*1!*)*"),
        ('root ("+" | "-")? root | "1" | ""', r"[-+1]*"),
        ('(root "+")? "-" root | "1"', r"-*1(\+-+1)*"),
    ],
)
def test_a_rule_that_recurses_at_both_ends_keeps_its_language(rule, pattern):
    guide = compile_guide(mw.Grammar(f"root ::= {rule}"))
    for text in ("".join(letters) for length in range(7) for letters in product("+-!1", repeat=length)):
        assert accepts(guide, text) == bool(re.fullmatch(pattern, text)), text
