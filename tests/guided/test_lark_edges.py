"""Terminals that look past their edges, against a search of all splits, and schemas inside a grammar."""

import itertools
import random
import re
from functools import cache

import pytest
from support.guides import accepts, compile_guide, random_text
from support.languages import assert_refused

import maskwright as mw

TERMINALS = [r"a\b", r"\bab?\b", r"(?<!a)b", r"b(?!a)", r"a(?= *b)", r"a+(?!ba)", r"b(?= |$)", r"a\B|b", "a", " "]
SHAPES = {
    "(A | B | C)+": "[ABC]+",
    "A B? C~1..2": "AB?C{1,2}",
    "A start B | C*": "C*|AC*B|AAC*BB|AAAC*BBB|AAAAC*BBBB",
}
TEXTS = ["".join(chars) for size in range(5) for chars in itertools.product("ab ", repeat=size)]


def splits(text, patterns):
    """The names of the terminals in each split of `text`, which Python's `re` matches in place."""

    @cache
    def after(start):
        found = {""} if start == len(text) else set()
        for (name, pattern), end in itertools.product(patterns.items(), range(start + 1, len(text) + 1)):
            if re.compile(rf"(?:{pattern})(?=.{{{len(text) - end}}}\Z)").match(text, start):
                found |= {name + rest for rest in after(end)}
        return found

    return after(0)


@pytest.mark.parametrize("seed", range(30))
def test_a_terminal_sees_its_neighbours(seed):
    rng = random.Random(seed)
    patterns = dict(zip("ABC", rng.sample(TERMINALS, 3), strict=True))
    start, shape = rng.choice(list(SHAPES.items()))
    grammar = f"start: {start}\n" + "".join(f"{name}: /{pattern}/\n" for name, pattern in patterns.items())
    valid = [text for text in TEXTS if any(re.fullmatch(shape, names) for names in splits(text, patterns))]
    try:
        guide = compile_guide(mw.Grammar(grammar))
    except mw.ConstraintError as error:
        assert "no text" in str(error) and not valid
    else:
        assert [text for text in TEXTS if accepts(guide, text)] == valid
        random_text(guide, rng)


def test_ignored_text_parts_a_keyword_from_a_name():
    guide = compile_guide(mw.Grammar('start: (/\\blet\\b/i NAME ";")+\nNAME: /[a-z]+/\n%ignore " "'))
    assert [accepts(guide, text) for text in ("let x;LET  y ;", "letx;", "let x; let;")] == [True, False, False]


def test_a_schema_may_stand_in_a_rule():
    grammar = (
        'start: "%json " item ("," item)* // %json\nitem: %json {"type": "array",\n  "items": {"$ref": "#"}} | /%json/'
    )
    guide = compile_guide(mw.Grammar(grammar))
    assert [accepts(guide, f"%json {text}") for text in ("[[], [[]]],%json,[]", "[1]", "")] == [True, False, False]


@pytest.mark.parametrize(
    ("text", "reason", "place"),
    [
        ('start: %json {\n"const": 1} other', "'other' is not defined", "2:13"),
        ("start: %json {", "must be followed by JSON", "1:8"),
        ("start: A\nA: %json {}", "a terminal cannot hold %json", "2:4"),
    ],
)
def test_mistakes_around_a_schema_are_placed(text, reason, place):
    assert_refused(mw.Grammar(text), reason, place)
