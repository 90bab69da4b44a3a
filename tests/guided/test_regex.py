import json
import random
import re

import interegular
import pytest
from support.guides import accepts, compile_guide, random_text
from support.languages import assert_language, assert_refused, guide_unless_empty
from support.patterns import PLAIN_ATOMS, mutated, random_pattern, random_python_pattern, short_texts

import maskwright as mw
from maskwright.guided import validation
from maskwright.guided.compiler import charsets

KELVIN, LONG_S = "\u212a", "\u017f"
SHORT_TEXTS = [*short_texts("ab \n", 2), *f"AkK{KELVIN}éÉ😀1-\r\xa0"]


def assert_agrees(pattern, judge, rng):
    guide = guide_unless_empty(mw.Regex(pattern))
    walks = [random_text(guide, rng, budget=8) for _ in range(4)] if guide else []
    for text in walks:
        validation.check(mw.Regex(pattern), text)
    for text in [*SHORT_TEXTS, *walks, *(mutated(text, rng) for text in walks * 3)]:
        if text or r"\B" not in pattern:  # before Python 3.14, \B never matches in an empty text
            assert (bool(guide) and accepts(guide, text)) == bool(judge(text)), (pattern, text)


@pytest.mark.parametrize("seed", range(4))
def test_random_patterns_agree_with_re(seed):
    rng, judged = random.Random(seed), 0
    for _ in range(150):
        pattern = random_python_pattern(rng)
        try:
            assert_agrees(pattern, re.compile(pattern, re.ASCII).fullmatch, rng)
            judged += 1
        except mw.ConstraintError as error:
            assert re.search("(inside|not supported).* (look-behind|repeat)", error.reason), pattern
        except re.error:
            continue
    assert judged > 125


def test_random_patterns_agree_with_interegular():
    rng = random.Random(0)
    atoms = [atom for atom in PLAIN_ATOMS if atom != "[à-😀]"]  # interegular lists each member of a class
    for _ in range(100):
        pattern = random_pattern(rng, atoms, depth=1)
        assert_agrees(pattern, interegular.parse_pattern(pattern).to_fsm().accepts, rng)


@pytest.mark.parametrize(
    ("pattern", "valid", "invalid"),
    [
        (r"\d\w\s", ["1a\x0b"], ["٣a ", "1é ", "1a\xa0", "1a\x1c"]),
        (r"(?u)\d\w\s", ["٣é\xa0"], ["aaa"]),
        (r"(?i)ské", ["SKé"], [f"{LONG_S}ké", f"s{KELVIN}é", "skÉ"]),
        (r"(?i)[^a-z]", [KELVIN, LONG_S, "1"], ["K"]),
        (r"(?iu)ské", [f"{LONG_S}{KELVIN}É"], ["ske"]),
        (r"a$\n?", ["a", "a\n"], ["a\n\n"]),
        (r"a(?!$)\s+", ["a ", "a\n\n"], ["a\n"]),
        (r"a$", ["a"], ["a\n"]),
        (r"ab(?#note)+", ["abb"], ["abab"]),
        ("(?x) a + \xa0 # note\n [ ]", ["aa\xa0 "], ["aa "]),
        (r"a{,2}b{x}{}", ["b{x}{}", "aab{x}{}"], ["aaab{x}{}"]),
        (r"(?P<year>\d{4})-\p{Lu}", ["2024-É"], ["2024-é"]),
        (r"(?=.*\d)(?!.*00)\w{3,}", ["ab1", "010"], ["abc", "a00", "a1"]),
        (r".*\bcat\b.*", ["a cat.", "cat"], ["cats", "scat"]),
        (r"[a-z]+(?<!ing)", ["sign"], ["sing"]),
        (r"a{3,2000000000}", ["a" * 500], ["aa"]),
        (r".", ["😀", "\r"], ["\n", b"\xed\xa0\x80", b"\xc0\x80", b"\xf0\x9f"]),
    ],
)
def test_python_syntax(pattern, valid, invalid):
    assert_language(mw.Regex(pattern), valid, invalid)


@pytest.mark.parametrize("flags", ["(?i)", "(?ai)", "(?iu)"])
@pytest.mark.parametrize("atom", ["k", "s", "i", "[a-z]", "[^a-z]", r"\W", r"[^\W]", "é", "[^é]", "ß", KELVIN, "[^ς]"])
def test_ignoring_case_allows_nothing_that_the_final_check_rejects(flags, atom):
    constraint = mw.Regex(flags + atom)
    guide = compile_guide(constraint)
    allowed = [char for char in f"kK{KELVIN}sS{LONG_S}iIİıéÉßẞσςΣ-" if accepts(guide, char)]
    assert allowed
    for char in allowed:
        try:
            validation.check(constraint, char)
        except validation.Unchecked:
            assert re.fullmatch(flags + atom, char)


def test_unicode_cases_are_those_of_re():
    cased = "".join(char for char in map(chr, range(0x1F000)) if char.lower() != char.upper())
    for char in cased:
        ours = {chr(first) for first, _ in charsets.with_other_cases([(ord(char), ord(char))], ascii_only=False)}
        assert ours == set(re.findall(f"(?i){char}", cased))


@pytest.mark.parametrize(
    ("pattern", "valid", "invalid"),
    [
        ("b+", ["abc", "\nb\n"], ["", "ac"]),
        ("^a|b$", ["ax", "xb"], ["xa", "bx", "b\n"]),
        (r"^\s$", ["\xa0", "\ufeff", "\u2028"], ["\x1c", "\x85"]),
        ("^.$", ["😀", "\x85"], ["\r", "\n", "\u2029"]),
        (r"^\p{Lu}\P{L}\p{Script=Greek}$", ["É1λ"], ["é1λ", "Éaλ", "É1l"]),
        (r"^\u{1F600}\ud83d\ude00\cJ$", ["😀😀\n"], ["😀\n"]),
        (r"^[^]a{,2}$|[]", ["\na{,2}"], ["\na"]),
        (r"^[\w-.]+$", ["a-b.c"], ["a,b", "é"]),
        (r"\bid\b", ["an id", "éid"], ["idle"]),
        (r"(?<![0-9])5", ["5", "a5"], ["15"]),
        (r"(?i)^é\W$", ["É-"], [f"é{KELVIN}"]),
    ],
)
def test_ecma_syntax(pattern, valid, invalid):
    texts = ([json.dumps(text, ensure_ascii=False) for text in group] for group in (valid, invalid))
    assert_language(mw.JsonSchema({"type": "string", "pattern": pattern}), *texts)


@pytest.mark.parametrize(
    ("pattern", "reason", "offset"),
    [
        ("a(b", "never closed", 1),
        ("ab)", "never opened", 2),
        ("a[b", "never closed", 1),
        ("a[z-b]", "out of order", 2),
        ("a{3,2}", "out of order", 1),
        ("a|*", "nothing to repeat", 2),
        ("a**", "nothing to repeat", 2),
        ("a*+", "possessive", 2),
        (r"(a)\1", "back-references", 3),
        ("(?>a)", "group", 0),
        (r"a(?u:\w)", "flag u", 1),
        ("a(?#b", "group", 1),
        ("a\\", "backslash", 1),
        (r"\q", "escape", 0),
        (r"\p{Nope}", "property", 0),
        (r"\N{NOPE}", "name", 0),
        (r"\U00110000", "beyond Unicode", 0),
    ],
)
def test_mistakes_are_named_and_placed(pattern, reason, offset):
    assert_refused(mw.Regex(pattern), reason, str(offset))


@pytest.mark.parametrize("pattern", [r"[^\s\S]", "(?=a)b", "a^b", r"\ud800", r"a\bb"])
def test_a_pattern_without_a_match_is_refused(pattern):
    assert_refused(mw.Regex(pattern), "no text")


HOSTILE = {
    "long": "a" * 100_001,
    "deep": "(" * 5000 + ")" * 5000,
    "count": "a{99999999999}",
    "classes": "(?u)" + r"\W" * 40_000,
    "cases": "(?iu)" + "[ -😀]" * 15_000,
    "properties": "".join(rf"\p{{L{'_' * (n % 50)}{' ' * (n // 50)}u}}" for n in range(200)),
    "boundaries": r"(a|\b)" * 10_000,
    "unrolled": r"(((a?\b){16}){16}){16}",
    "intersection": "".join(f"(?=(a{{{n}}})+$)" for n in (101, 103, 107, 109, 113)) + "a+",
}


@pytest.mark.parametrize("name", HOSTILE)
def test_limits(name):
    assert_refused(mw.Regex(HOSTILE[name]), "limit")
