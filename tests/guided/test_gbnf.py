import pytest
from support.guides import accepts, compile_guide
from support.languages import assert_language, assert_refused

import maskwright as mw
from maskwright.guided.compiler.gbnf import read_gbnf

LISTS = """\
# Nested lists
root ::=
    list   # a comment after a rule
list ::= "[" (
    item ("," item)*
)? "]"
item ::= [0-9]+ |
    list
    | "#"
"""


@pytest.mark.parametrize("text", [LISTS, "\ufeff" + LISTS, LISTS.replace("\n", "\r\n"), LISTS.replace("\n", "\n\n")])
def test_layout(text):
    assert_language(mw.Grammar(text), ["[]", "[12,[#,[]]]"], ["", "[1,]", "[[1]", "[ ]"])


@pytest.mark.parametrize(
    ("body", "valid", "invalid"),
    [
        ('"ab"{2}', ["abab"], ["ab", "abb"]),
        ('"a"{ 1 , 2 } "b"{2,} "c"{,1}', ["abb", "aabbbc"], ["aaabb", "ab", "abbcc"]),
        ('"a"{2, -1}', ["aaaa"], ["a"]),
        ('"a"{2}+', ["aa", "aaaa"], ["", "aaa"]),
        (".", ["\n", "😀"], ["", "ab"]),
        (r'"\x41\u00e9\U0001F600\t\r\n\\\"\[\]"', ['Aé😀\t\r\n\\"[]'], []),
        (r"[-+] [a-] [\]\-^] [^\x00-\x7f]", ["--]é", "+a^😀"], ["+b]é", "+a]e"]),
        ("[ぁ-ゟ#]+ [^]", ["ひ#\n"], ["カa"]),
        ('| "a" | ""', ["", "a"], ["aa"]),
        ('"a" () ( | "b")', ["a", "ab"], ["b"]),
        ('word "." word ::= [a-z]+ (= ".")', ["ab."], ["ab", "ab.."]),
        ('-a_b.1 2nd\n-a_b.1 ::= "a"\n2nd ::= "b"', ["ab"], ["a"]),
        ('x\nx ::= "a"\nx ::= "b"', ["b"], ["a"]),
        ('root "a" | "b"', ["b", "baa"], ["a"]),
        ('root | root root | "(" root ")" | ""', ["", "(())()"], ["(()", ")("]),
        ('"a" | "b" stuck\nstuck ::= "c" stuck', ["a"], ["b", "bc"]),
        ('[a-z]* "end" [a-z]{0,5} "."', ["endend.", "theendabcde."], ["endabcdef."]),
    ],
)
def test_syntax(body, valid, invalid):
    assert_language(mw.Grammar(f"root ::= {body}"), valid, invalid)


@pytest.mark.parametrize(
    ("text", "reason", "place"),
    [
        ('root ::= "a"\r\n  | b', "'b' is not defined", "2:5"),
        ("\ufeffroot ::= b", "'b' is not defined", "1:10"),
        ('main ::= "a"', "'root' is not defined", "1:1"),
        ('root ::= "a', "never closed", "1:10"),
        ("root ::= [a", "never closed", "1:10"),
        ('root ::= ("a"\nb ::= "b"', "never closed", "1:10"),
        ('root ::= "a")', "unexpected ')'", "1:13"),
        ("root ::= 'a'", "unexpected", "1:10"),
        ('root ::= "a"{x}', "expected {n}", "1:13"),
        ('root ::= "a"{3,2}', "out of order", "1:13"),
        ("root ::= [z-a]", "out of order", "1:11"),
        (r"root ::= [\d]", "not a known escape", "1:11"),
        (r'root ::= "\U00110000"', "beyond Unicode", "1:11"),
        ("root ::= <think>", "tokens cannot be named", "1:10"),
        ("root ::= !<[7]>", "tokens cannot be named", "1:10"),
        ('root ::= "a" root', "no text", ""),
    ],
)
def test_mistakes_are_named_and_placed(text, reason, place):
    assert_refused(mw.Grammar(text), reason, place)


def chain(body, length):
    rules = "".join(f"r{n} ::= {body.replace('next', f'r{n + 1}')}\n" for n in range(length))
    return mw.Grammar(f'root ::= r0\n{rules}r{length} ::= "z"')


def test_a_long_chain_of_rules():
    assert_language(chain('"a" next', 2000), ["a" * 2000 + "z"], ["a" * 1999 + "z"])


def test_rules_that_double_are_not_unfolded():
    assert_language(chain('"a" | next next', 100), ["a", "aaa"], ["", "z"])


@pytest.mark.parametrize("body", ['[a-z] root | "."', '[a-z] (root | ".")', 'w "."\nw ::= ([a-z] w)?'])
def test_right_recursion_becomes_a_loop(body):
    (rule,) = read_gbnf(f"root ::= {body}")
    assert "'rule'" not in repr(rule)
    assert_language(mw.Grammar(f"root ::= {body}"), ["ab" * 5000 + "."], ["ab", "a.."])


def test_deeply_nested_text():
    assert accepts(compile_guide(mw.Grammar(LISTS)), "[" * 3000 + "]" * 3000)


def test_a_highly_ambiguous_grammar():
    assert_language(mw.Grammar('root ::= root root | root root root | "a"'), ["a" * 100], ["a" * 100 + "b"])


HOSTILE = {
    "long": '"a" ' * 130_000,
    "parts": "." * 200_000,
    "deep": "(" * 5000 + ")" * 5000,
    "repeats": '"a"' + "{1,2}" * 5000,
    "count": '"a"{99999999999}',
}


@pytest.mark.parametrize("name", HOSTILE)
def test_limits(name):
    assert_refused(mw.Grammar(f"root ::= {HOSTILE[name]}"), "limit")
