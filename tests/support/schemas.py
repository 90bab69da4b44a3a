"""Random schemas and values over one small stock of keys and scalars, so that keywords often collide."""

import itertools
import json

import jsonschema

from maskwright import JsonSchema
from maskwright.guided.validation import check
from support.guides import compile_guide, random_text

DRAFTS = {
    4: "http://json-schema.org/draft-04/schema#",
    6: "http://json-schema.org/draft-06/schema#",
    7: "http://json-schema.org/draft-07/schema#",
    2019: "https://json-schema.org/draft/2019-09/schema",
    2020: "https://json-schema.org/draft/2020-12/schema",
}
OPTIONS = [
    {"whitespace": whitespace, "key_order": key_order, "extra_keys": extra_keys}
    for whitespace, key_order, extra_keys in itertools.product(
        ["spaced", "compact", "bounded", "any"], ["declared", "auto", "any"], [False, True]
    )
]
WIDEST = {"key_order": "any", "extra_keys": True}

_KEYS = ["a", "b", "ab", "", 'é"']
_STRINGS = [*_KEYS, "abc", "1", "\n", "🦙", "2024-02-29", "10.0.0.1"]
_NUMBERS = [-3, -1, 0, 1, 2, 3, 4, 6, 10, -0.5, 0.25, 1.5]  # exact as floats, which jsonschema computes with
_TYPES = ["null", "boolean", "integer", "number", "string", "array", "object"]
_PATTERNS = ["^a", "b", "[0-9]", "^[^b]{2}", r"^[ab]*(?![\s\S])", "^(?!a)"]  # read alike by `re` and ECMA-262
_FORMATS = ["date", "ipv4", "uuid", "email", "colour"]

_BY_TYPE = {
    "number": ["minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"],
    "string": ["minLength", "maxLength", "pattern", "format"],
    "array": ["items", "tuple", "minItems", "maxItems", "uniqueItems", "contains", "unevaluatedItems"],
    "object": [
        *["properties", "properties", "required", "additionalProperties", "patternProperties", "propertyNames"],
        *["minProperties", "maxProperties", "dependencies", "unevaluatedProperties"],
    ],
}
_GENERAL = ["type", "enum", "const", "allOf", "anyOf", "oneOf", "not", "if", "$ref"]
_SINCE = {
    "const": 6,
    "contains": 6,
    "propertyNames": 6,
    "if": 7,
    "unevaluatedItems": 2020,
    "unevaluatedProperties": 2020,  # jsonschema's 2019-09 gets these two wrong
}


def random_value(rng, depth=2):
    kind = rng.choice(_TYPES[: 7 if depth else 5] + _TYPES[5:] * (depth > 1))
    if kind == "array":
        return [random_value(rng, depth - 1) for _ in range(rng.randrange(4))]
    if kind == "object":
        return {key: random_value(rng, depth - 1) for key in rng.sample([*_KEYS, "z"], rng.randrange(4))}
    return rng.choice({"null": [None], "boolean": [True, False], "string": _STRINGS}.get(kind, _NUMBERS))


def random_schema(rng, depth=3):
    draft = rng.choice([*DRAFTS, 2020, 2020])
    writer = _Writer(rng, draft)
    kind = rng.choice([*_BY_TYPE, "object", "array"])
    shared = writer.schema(depth - 1, kind, [])
    root = writer.schema(depth, kind, ["#/definitions/shared"], is_root=True)
    return {"$schema": DRAFTS[draft], **root, "definitions": {"shared": shared}}


class _Writer:
    def __init__(self, rng, draft):
        self._rng, self._draft = rng, draft

    def schema(self, depth, kind, targets, is_root=False):
        """Mostly about values of `kind`. It may refer to `targets` without going round in a circle."""
        rng = self._rng
        if not is_root and rng.random() < 0.1:
            return {} if self._draft == 4 else rng.random() < 0.6
        if depth <= 0:
            names = ["type", "type", "enum", "$ref", "required", *_BY_TYPE["number"], *_BY_TYPE["string"]]
        else:
            names = _BY_TYPE[kind] * 2 + _GENERAL
        schema = {"type": kind} if rng.random() < (0.8 if is_root else 0.3) else {}
        for name in rng.choices(names, k=rng.randint(1, depth + 1 if depth > 0 else 1)):
            if self._draft >= _SINCE.get(name, 4):
                schema |= self._keyword(name, depth - 1, kind, targets)
        return schema

    def _keyword(self, name, depth, kind, targets):
        rng, draft = self._rng, self._draft

        def same():
            return self.schema(depth, kind, targets)

        def inner(kind=None):
            return self.schema(depth - rng.randrange(2), kind or rng.choice([*_BY_TYPE]), ["#", "#/definitions/shared"])

        def some(stock):
            return rng.sample(stock, rng.randint(1, 3))

        match name:
            case "type":
                return {name: rng.choice([rng.choice(_TYPES), some(_TYPES)])}
            case "enum":
                return {name: [random_value(rng, rng.randrange(3)) for _ in range(rng.randint(1, 5))]}
            case "const":
                return {name: random_value(rng)}
            case "$ref":
                return {name: rng.choice(targets)} if targets else {}
            case "allOf" | "anyOf" | "oneOf":
                return {name: [same() for _ in range(rng.randint(1, 3))]}
            case "not":
                return {name: same()}
            case "if":
                return {part: same() for part in ["if", *rng.sample(["then", "else"], rng.randint(1, 2))]}
            case "exclusiveMinimum" | "exclusiveMaximum" if draft == 4:
                return {name: True, f"m{name[-6:]}": rng.choice(_NUMBERS)}
            case "minimum" | "maximum" | "exclusiveMinimum" | "exclusiveMaximum":
                return {name: rng.choice(_NUMBERS)}
            case "multipleOf":
                return {name: rng.choice([1, 2, 3, 20, 0.5, 0.25])}
            case "pattern":
                return {name: rng.choice(_PATTERNS)}
            case "format":
                return {name: rng.choice(_FORMATS)}
            case "uniqueItems":
                return {name: rng.random() < 0.9}
            case "tuple":
                prefix, rest = ("prefixItems", "items") if draft == 2020 else ("items", "additionalItems")
                return {prefix: [inner() for _ in range(rng.randint(1, 3))]} | rng.choice([{}, {rest: inner()}])
            case "contains":
                counts = rng.sample(["minContains", "maxContains"], rng.randrange(3) if draft >= 2019 else 0)
                return {name: inner()} | {count: rng.randrange(3) for count in counts}
            case "properties":
                return {name: {key: inner() for key in some(_KEYS)}}
            case "patternProperties":
                return {name: {pattern: inner() for pattern in some(_PATTERNS)}}
            case "required":
                return {name: some(_KEYS)[:2]}
            case "propertyNames":
                return {name: inner("string")}
            case "dependencies":
                needs = rng.choice([some(_KEYS), same()])
                modern = "dependentRequired" if isinstance(needs, list) else "dependentSchemas"
                return {modern if draft >= 2019 else name: {rng.choice(_KEYS): needs}}
            case "additionalProperties" | "unevaluatedProperties" | "unevaluatedItems":
                return {name: rng.choice([False, inner()])}
            case "items":  # jsonschema fails on a boolean beside `additionalItems`
                return {name: {"allOf": [inner()]} if draft < 2020 else inner()}
        return {name: rng.randrange(4)}


def judge(schema):
    """jsonschema as it comes, asserting the formats that it knows."""
    draft = jsonschema.validators.validator_for(schema)
    return draft(schema, format_checker=jsonschema.FormatChecker(["date", "ipv4", "ipv6", "uuid", "email"]))


def schema_guide(schema, **options):
    return compile_guide(JsonSchema(schema, **options))


def checked_texts(schema, rng, count, **options):
    """Random texts of the schema's guide. Each has passed the final check, which also refuses repeated keys."""
    constraint = JsonSchema(schema, **options)
    guide = compile_guide(constraint)
    for _ in range(count):
        text = random_text(guide, rng, budget=rng.choice([5, 20, 60]))
        check(constraint, text, timeout_s=60)
        yield text


def spell(value):
    return json.dumps(value, ensure_ascii=False)
