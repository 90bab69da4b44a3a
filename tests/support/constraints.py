"""Constraints that between them take every path of the core, and a vocabulary whose tokens cross their seams."""

import random

import maskwright as mw
from support.guides import compile_guide, random_text

_STRING = {"type": "string"}
SCHEMAS = [
    True,
    {"type": "object"},
    {"type": "string", "minLength": 3, "maxLength": 7},
    {"type": "string", "minLength": 4, "pattern": "ab"},
    {"type": "string", "maxLength": 6, "pattern": "^[a-c]+é?(xy)*$"},
    {"type": "string", "pattern": "^[a-c ]{2,300}\\.$"},
    {"type": "string", "pattern": "^(?!.*ab)(?=.{1,9}$)([a-c]{1,3}\\.)+(?![0-9]*$)[a1]+$"},
    {"type": "string", "not": {"enum": ["a", "ab", 'a"', "é"]}},
    {"type": "array", "items": {"type": "string", "x-quote-from": ['abc aab "é鱼🦙"\n', "aaaaa,"], "maxLength": 6}},
    {"type": "array", "items": {"type": "string", "format": "date"}, "maxItems": 2},
    {"type": "array", "items": {"type": "number", "multipleOf": 0.5, "maximum": 20}, "minItems": 2},
    {"type": "array", "items": {"type": ["string", "integer"], "maxLength": 1}, "uniqueItems": True},
    {"type": "array", "items": {"enum": ["a", "b", "ab"]}, "uniqueItems": True, "minItems": 2},
    {"type": "array", "contains": {"const": 1}, "maxContains": 2, "items": {"enum": [1, 11, None]}},
    {"type": "object", "properties": {"a": _STRING, "ab": {"type": "integer"}, "é": True}, "required": ["ab"]},
    {"type": "object", "propertyNames": {"pattern": "^[ab]{1,2}$"}, "additionalProperties": {"const": 1}},
    {"type": "object", "propertyNames": {"enum": ["a", "b", "c"]}, "minProperties": 3},
    {"type": "object", "patternProperties": {"a": {"const": 1}, "b$": {"type": "integer"}}, "minProperties": 2},
    {"anyOf": [{"type": "array", "items": {"$ref": "#"}}, {"type": "string", "maxLength": 2}]},
    {"type": "object", "oneOf": [{"required": ["a"]}, {"required": ["b"]}], "additionalProperties": {"const": ""}},
    {"type": "array", "items": {"x-quote-from": ['ab "a", é鱼 aab'], "x-quote-unit": "word", "type": "string"}},
    {"type": "string", "x-quote-from": ["A. Ab a. Ab. " + "Ab é" * 9 + "!"], "x-quote-unit": "sentence"},
]
CONSTRAINTS = [
    *(mw.JsonSchema(schema) for schema in SCHEMAS),
    *(mw.JsonSchema(schema, "compact", "any", extra_keys=True) for schema in SCHEMAS[13:]),
    *(mw.JsonSchema(schema, whitespace) for schema in SCHEMAS[:2] for whitespace in ("bounded", "any")),
    mw.Regex(r"(?s).{2,9}"),
    mw.Regex(r"[^a]*a[é鱼🦙]{1,3}\d*"),
    mw.Regex(r"(a|ab)*\b c?"),
    mw.Choice(["", "a", "ab", "abc", "鱼", "鱼🦙"]),
    mw.Grammar('root ::= root root | "a" | "ab" | "(" root ")" | [0-9]+'),
    mw.Grammar('root ::= root root root | "a" | "ab"'),
    mw.Grammar('root ::= word ("," " "? word)* "."\nword ::= [^,.]{1,4} | "[" root "]"'),
    mw.Grammar('start: start "+" start | NAME | "(" start ")"\nNAME: /[a-c]+/\n%ignore " "'),
]

COUNTED = [
    mw.Regex(r"(.{1,20}\n?){1,5}"),
    mw.Regex(r"([\p{L} ]{2,12}[.,]?){2,30}!"),
    mw.Regex(r"[aé鱼]{1,11}( [aé鱼]{3,40}){0,3}"),
    mw.Regex(r"(?s).*[a-c].{3}"),
    mw.JsonSchema({"type": "string", "pattern": r"^(\S+\s*){1,12}$", "maxLength": 90}),
    mw.JsonSchema({"type": "array", "items": {"type": "string", "pattern": "^[a-z ]{1,9}$"}, "uniqueItems": True}),
    mw.JsonSchema({"enum": [f"{first}{last}" for first in "abcdefghé" for last in ("", "a", "b c", "鱼", "xyz")]}),
    mw.Grammar('root ::= [^x]{1,12} [^y]{1,30} [^z]{2,5} "!"'),
    mw.Grammar('root ::= (word " "?){1,20}\nword ::= [^ ]{1,8}'),
    mw.Grammar('start: (WORD | ".")~2..40\nWORD: /\\w{1,7}/\n%ignore " "'),
]
"""For the vocabulary `WORDY`, where states that differ in distant counts share their walks."""

_AWKWARD = [
    *('""', '":', '":1,"', '":1,"a"', 'a":1,"a', 'a":1,"a"', 'a":1,"b":1,"a"', '","', '","a"', 'a","a"', '"a"', 'a"'),
    *(
        '\\"',
        "\\\\",
        "\\u00",
        "\\u0061",
        "61",
        '61"',
        "\\ud83e",
        "\\udd99",
        "\\ud83e\\u",
        "\\n",
        "é",
        "鱼",
        "🦙",
        '鱼"',
    ),
    *("a" * 5, "a" * 12, "abc" * 4, " " * 9, "\n  ", "1,1", "1]", "]]", "}]", ".5", "00", "e-"),
]


def _crossing_vocabulary():
    rng = random.Random(0)
    pieces = {piece.encode() for piece in _AWKWARD}
    for constraint in CONSTRAINTS:
        text = random_text(compile_guide(constraint), rng, budget=25).encode()
        starts = (rng.randrange(len(text) + 1) for _ in range(8))
        pieces |= {text[start : start + rng.randint(2, 9)] for start in starts}
    twins = [b"a", b'"']  # SentencePiece spells single characters twice
    return mw.Vocabulary([*(bytes([byte]) for byte in range(256)), None, *sorted(pieces), *twins, None], [256])


CROSSING = _crossing_vocabulary()
"""It starts with the tokens of `BYTES`. The others are cut from valid texts at random, also inside characters."""
