"""Generates the fuzzer's constraints, and checks the matchers of each."""

import json
from pathlib import Path

from support.grammars import random_grammar
from support.guides import allowed, set_bits
from support.patterns import mutated, random_python_pattern
from support.schemas import OPTIONS, random_schema, random_value

import maskwright as mw
from maskwright.guided import core
from maskwright.guided.compiler import lower
from maskwright.guided.compiler.limits import CORE_WORK
from maskwright.guided.compiler.suspects import Prober

WORDS = [
    "aa",
    "ab",
    "aab",
    "ba",
    "b a",
    "é",
    "éa",
    "😀",
    '{"',
    '":',
    '": ',
    '",',
    '", "',
    '"}',
    "],",
    "10",
    "\\u00",
    "true",
]
VOCABULARY = mw.Vocabulary(
    [*(bytes([byte]) for byte in range(256)), *(word.encode() for word in WORDS), b"a\xc3", b"\xa9b", None],
    stop_ids=[256 + len(WORDS) + 2],
)
ROOMY, *CRAMPED = (
    core.Store(VOCABULARY.tokens, list(VOCABULARY.stop_ids), max_bytes, CORE_WORK)
    for max_bytes in (1 << 28, 1, 20_000, 100_000)
)
EXAMPLES = [path.read_text() for path in sorted((Path(__file__).parents[1] / "examples/grammars").iterdir())]
LARK_FEATURES = r"""
start: list{item, ","} [A~1..2] -> all
list{x, s}: x (s x){0,3}
item[lazy]: /.*/s "é"i | STRING
A.2: "a".."z" | /(?<!b)\w+?\b!/
%import common.ESCAPED_STRING -> STRING
%import common (WS, INT)
%extend A: INT
%ignore WS
"""
DAMAGE = [*"()[]{}|*+?^$.,-~:=\\/\"'#%<>! \n\r\x000129aAxupé😀\ud800", "::=", "..", "->", "(?", "(?i)", "(?u)", r"\b"]
DAMAGE += [
    "{2147483647}",
    "{99999999999}",
    r"\p{L}",
    r"\U0010ffff",
    "%ignore ",
    "%declare ",
    "%override ",
    "root",
    "start",
]


def random_constraint(rng):
    """The class of a constraint and its arguments."""
    kind = rng.choice([mw.Regex, mw.Grammar, mw.JsonSchema])
    if kind is mw.JsonSchema:
        schema = random_schema(rng)
        if rng.random() < 0.2:
            schema = {"allOf": [schema, {"pattern": damaged(random_python_pattern(rng), rng)}]}
        return kind, {"schema": damaged_json(schema, rng, rng.choice([0, 0.05])), **rng.choice(OPTIONS)}
    if kind is mw.Regex:
        return kind, {"pattern": damaged(random_python_pattern(rng), rng)}
    return kind, {"text": damaged(rng.choice([*random_grammar(rng), rng.choice([*EXAMPLES, LARK_FEATURES])]), rng)}


def damaged(text, rng):
    for _ in range(rng.choice([0, 0, 1, 1, 2, 5])):
        text = mutated(text, rng, DAMAGE)
    return text


def damaged_json(value, rng, chance):
    if rng.random() < chance:
        return rng.choice([random_value(rng), damaged(json.dumps(value), rng), 2**31, -(2**64), 1e308, 5e-324])
    if isinstance(value, dict):
        return {key: damaged_json(member, rng, chance) for key, member in value.items()}
    return [damaged_json(item, rng, chance) for item in value] if isinstance(value, list) else value


def run_case(kind, arguments, rng):
    stores = ROOMY, rng.choice(CRAMPED)
    for store in stores:
        store.clear()
    try:
        rules, _, suspects = lower(kind(**arguments))
        Prober(stores[1]).check(suspects)
        steady, evicting = (core.Guide(store, rules, CORE_WORK) for store in stores)
        steady.warm_up(rng.randrange(5000))  # which stops at an arbitrary point
        walk(steady.matcher(), evicting.matcher(), rng)
    except mw.ConstraintError:
        return "refused"
    return "walked"


def walk(steady, evicting, rng):
    """Only `evicting` loses its tables, is offered bad tokens and rolls back, and the two must agree."""
    for _ in range(rng.randint(1, 25)):
        options = allowed(steady)
        assert options, "an empty mask"
        assert allowed(evicting) == options
        assert steady.is_complete == evicting.is_complete == (VOCABULARY.stop_ids[0] in options)
        texts = [token for token in options if VOCABULARY.tokens[token]]
        forced = evicting.forced_bytes()
        assert all(forced.startswith(VOCABULARY.tokens[token][: len(forced)]) for token in texts)
        assert not (forced and steady.is_complete)
        for token in rng.choices(range(-1, VOCABULARY.size + 1), k=3) + rng.choices(options, k=2):
            assert evicting.advance(token) == (token in options)
            evicting.rollback(int(token in options))
        if rng.random() < 0.2:
            finish_and_return(evicting)
        if not texts:
            break
        token = rng.choice(texts)
        assert steady.advance(token) and evicting.advance(token)


def finish_and_return(matcher):
    if not matcher.can_finish_in(200):
        return
    tokens = matcher.finishing_tokens()
    assert len(tokens) <= 200
    for token in set_bits(matcher.mask_within(len(tokens) + 1))[-5:]:
        assert matcher.advance(token) and matcher.can_finish_in(len(tokens))
        matcher.rollback(1)
    assert all(map(matcher.advance, tokens)) and matcher.is_complete
    matcher.rollback(len(tokens))
