import json
import random
from importlib import resources

import lark
import pytest
from support.grammars import LETTERS, random_grammar
from support.guides import accepts, compile_guide, random_text
from support.languages import assert_language, assert_refused, guide_unless_empty
from support.patterns import mutated, short_texts

import maskwright as mw

JSON = """\
// Lark's JSON
?start: value

?value: object
      # the other kind of comment
      | "[" [value ("," value)*] "]" -> array
      | ESCAPED_STRING | NUMBER  // after a rule
      | "true" | "false" \\
      | "null"
object.2: "{" [_pair ("," _pair)*] "}"
_pair: ESCAPED_STRING ":" value
NUMBER.-1: /-?(0|[1-9][0-9]*)/

%import common (ESCAPED_STRING, WS)
%ignore WS
"""


def parses(parser, text):
    try:
        parser.parse(text)
    except lark.UnexpectedInput:
        return False
    except RuntimeError as error:  # lark trips over itself when it finds several parses around ignored text
        assert "multiple start symbol items" in str(error)
    return True


def assert_agrees(source, guides, rng, texts=(), letters=LETTERS):
    parser = lark.Lark(source, lexer="dynamic_complete", ambiguity="forest")
    walks = [random_text(guide, rng, budget=6) for guide in guides * 2 if guide]
    for text in [*texts, *walks, *(mutated(text, rng, letters) for text in walks)]:
        verdicts = {bool(guide) and accepts(guide, text) for guide in guides}
        assert verdicts == {parses(parser, text)}, (source, text)


@pytest.mark.parametrize("seed", range(3))
def test_random_grammars_agree_with_lark_in_both_formats(seed):
    rng = random.Random(seed)
    for _ in range(30):
        gbnf, source = random_grammar(rng)
        guides = [guide_unless_empty(mw.Grammar(text)) for text in (gbnf, source)]
        assert_agrees(source, guides, rng, short_texts("ab", 3))


def test_random_grammars_with_ignored_text_agree_with_lark():
    rng = random.Random(0)
    for _ in range(30):
        source = random_grammar(rng)[1] + '\n%ignore "-"'
        assert_agrees(source, [guide_unless_empty(mw.Grammar(source))], rng, short_texts("a-", 3), "ab-")


@pytest.mark.parametrize("text", [JSON, "\ufeff" + JSON, JSON.replace("\n", "\r\n"), JSON.rstrip()])
def test_layout(text):
    valid = [' {"a\\"" : [1, true, null]}\n', '"\\\\"', json.dumps({"k": {"é": []}}, indent=2)]
    assert_language(mw.Grammar(text), valid, ["", "[1,]", "tr ue", '"a" "b"', '"a"b"', '"\\"', "1 2"])


@pytest.mark.parametrize(
    ("text", "valid", "invalid"),
    [
        ('start: "a"~2 "b" ~ 1..2 ["c"]', ["aab", "aabbc"], ["ab", "aabbb", "aabcc"]),
        ('start: ("a".."c" | "\\u00e0".."ÿ" | "[".."^")+', ["abé]"], ["d"]),
        ('start: "select"i /é+/i', ["SeLeCtÉé"], ["\u017felecté"]),
        (r'start: "\x41\n\\\"\d" /\/\d\x2e/', ['A\n\\"\\d/٣.'], ['A\n\\"\\d/1a']),
        ("start: /a  # one\n  b/x /./s", ["ab\n"], ["a b\n"]),
        ('!start: A\nA: B+ ("." B~2)?\nB: "0".."9"', ["1", "12.50"], ["1.5"]),
        ('start: list{"a", ","} list{x, X}\nlist{i, s}: i (s i)*\nx: "x"\nX: ";"', ["a,ax;x"], ["a;ax", "ax,x"]),
        ('start: n{n{"a"}}\nn{i}: i | "(" n{i} ")"', ["a", "((a))"], ["(a"]),
        ('start: A\nA: "a"\n%extend A: "b"\n%extend start: "c"', ["a", "b", "c"], ["ab"]),
        ('start: INT\n%import common.INT\n%override INT: "one"', ["one"], ["1"]),
        ('start: N DIGIT\n%import common.SIGNED_NUMBER -> N\nDIGIT: "!"', ["-1.5e3!"], ["11"]),
        ('start: "a" "b"\n%import unicode.WS\n%ignore WS', ["a\xa0b"], ["a-b"]),
        ('start: "a"+\n%import common.C_COMMENT\n%ignore C_COMMENT\n%ignore " "', ["a /*\n*/a"], ["a/**/b*/"]),
        ('start: WORD "s"\nWORD: /[a-z]+/', ["cats"], ["cat"]),
        ("start: /(?!if)[a-z]+/ /^!$/", ["of!"], ["iffy!"]),
        ('start: "%import x" // %import y', ["%import x"], [""]),
        ('%declare UNUSED\nstart: | "a"', ["", "a"], ["aa"]),
    ],
)
def test_syntax(text, valid, invalid):
    assert_language(mw.Grammar(text), valid, invalid)


@pytest.mark.parametrize(
    ("text", "valid", "invalid"),
    [
        ('%llguidance {}\nstart: "a"{2} b{1, 2} "c"{,1} "d"{1,}\nb: "b"', ["aabd", "aabbcdd"], ["abd", "aab"]),
        ('start: my-rule ""\nmy-rule[capture="x"]: MY-WORD->alias\nMY-WORD: "w"', ["w"], [""]),
        ('start: head "!"\nhead[lazy]: TEXT "<end>"\nTEXT: /(.|\\n)*/', ["a\n<end>!"], ["<end><end>!"]),
        ('start: line+\nline: "+" /(.*)/ LF -> added\n%import common.LF', ["+\n+a\n"], ["+a"]),
    ],
)
def test_the_dialect_of_llguidance(text, valid, invalid):
    assert_language(mw.Grammar(text), valid, invalid)


def test_every_common_terminal_agrees_with_lark():
    library = (resources.files("lark") / "grammars/common.lark").read_text()
    names = [line.split(":")[0].strip() for line in library.splitlines() if line[:1].isupper()]
    assert "ESCAPED_STRING" in names
    rng = random.Random(0)
    for name in names:
        source = f"start: {name}\n%import common.{name}"
        assert_agrees(source, [compile_guide(mw.Grammar(source))] * 3, rng, letters='1.e"\\*/ \n')


@pytest.mark.parametrize(
    ("text", "reason", "place"),
    [
        ('// b\r\nstart: "b" b', "'b' is not defined", "2:12"),
        ('main: "a"', "needs a rule", "1:1"),
        ('start: "a"\nstart: "b"', "defined twice", "2:1"),
        ('start: ("a"\n', "end of line", "1:12"),
        ('start: "a', "unexpected", "1:8"),
        ("start: 'a'", "unexpected", "1:8"),
        ('start: "a"~3..2', "out of order", "1:11"),
        ('start: "ab".."c"', "range", "1:8"),
        (r'start: "\xZ"', "no character", "1:8"),
        ('start: "a" /(/', "never closed", "1:12"),
        (r"start: /a(?!b)c?/", "past a terminal's end", "1:8"),
        ('start: A\nA: "a" A?', "holds itself", "2:8"),
        ("start: A\nA: start", "cannot hold the rule", "2:4"),
        ("start: A\n%declare A", "only declared", "1:8"),
        ("start: t\nt{x}: x", "1 parameters", "1:8"),
        ("start: A\n%import .local.A", "can be imported", "2:9"),
        ("start: A\n%import python.A", "can be imported", "2:9"),
        ("start: A\n%import common.A", "'A' is not defined", "2:16"),
        ("start: <|end|>", "tokens cannot be named", "1:8"),
        ('start: %json {"type": "thing"}', "/type", "1:8"),
        ("start[max_tokens=5]: /a+/", "'max_tokens' is not supported", "1:7"),
    ],
)
def test_mistakes_are_named_and_placed(text, reason, place):
    assert_refused(mw.Grammar(text), reason, place)


def test_texts_that_would_make_a_lexer_backtrack():
    assert_refused(mw.Grammar('start: "' + "\\" * 200), "unexpected")
    assert_language(mw.Grammar('start: "a"' + "\n" * 50_000), ["a"], [""])


def test_many_optional_parts_are_not_multiplied_out():
    assert_language(mw.Grammar("start: " + '"a"? "b"? ' * 50), ["ba" * 49], ["a" * 51])


HOSTILE = {
    "long": "start: " + '"a" ' * 20_000,
    "deep": "start: " + '("a" ' * 5000 + ")" * 5000,
    "doubling": "start: T0\n" + "".join(f"T{n}: T{n + 1} | T{n + 1}\n" for n in range(60)) + 'T60: "a"',
    "templates": 'start: t{"a"}\nt{x}: x | t{t{x}}',
    "classes": "start: " + " ".join(rf"/\W\W\W{n}/" for n in range(4000)),
}


@pytest.mark.parametrize("name", HOSTILE)
def test_limits(name):
    assert_refused(mw.Grammar(HOSTILE[name]), "limit")
