"""Parses a subschema's type-specific keywords into one case per JSON type."""

from collections.abc import Callable
from typing import Any

from maskwright.guided.boundaries import UNITS, boundaries
from maskwright.guided.compiler.formats import FORMATS
from maskwright.guided.compiler.limits import MAX_QUOTED_CHARS, SCHEMA_WORK
from maskwright.guided.compiler.numbers import Bound, Number
from maskwright.guided.compiler.schema.cases import (
    EVERY,
    Arrays,
    Case,
    Contains,
    Literals,
    Mention,
    Numbers,
    Objects,
    Others,
    Strings,
    Term,
    joined,
    lesser,
    listing_work,
    meet,
    selecting_work,
)
from maskwright.guided.compiler.schema.keywords import OWN_KEYWORDS, TYPES
from maskwright.guided.compiler.schema.nodes import TRUE, Evaluated, Node, Own
from maskwright.guided.compiler.schema.patterns import Pattern, format_pattern, quote_pattern
from maskwright.guided.compiler.schema.subschemas import Subschema, node_of
from maskwright.guided.errors import TooMuchWork
from maskwright.guided.openapi import declared_types
from maskwright.guided.quotes import QUOTE_FROM, QUOTE_UNIT


class OwnReader(Subschema):
    def _own(self, keywords: frozenset[str]) -> Own:
        if QUOTE_UNIT in keywords and QUOTE_FROM not in keywords:
            self._node.fail(f"{QUOTE_UNIT} needs {QUOTE_FROM} beside it", QUOTE_UNIT)
        cases = self._types() if "type" in keywords else dict(EVERY)
        for kind, case in list(cases.items()):
            if not keywords.isdisjoint(OWN_KEYWORDS[kind]):
                said = _READ[kind](self, keywords)
                both = said if case == EVERY[kind] else meet(case, said)
                if both is None:
                    del cases[kind]
                else:
                    cases[kind] = both
        return Own(cases, lambda: self._evaluated(cases, keywords))

    def _evaluated(self, cases: dict[type, Any], keywords: frozenset[str]) -> Evaluated:
        schema, array = self._schema, cases.get(Arrays, EVERY[Arrays])
        rest_keyword = "additionalItems" if isinstance(schema.get("items"), list) else "items"
        return Evaluated(
            frozenset(schema["properties"] if Objects in cases and "properties" in keywords else ()),
            tuple(self._key_patterns()) if Objects in cases and "patternProperties" in keywords else (),
            "additionalProperties" in keywords,
            len(array.prefix),
            tuple(contains.node for contains in array.contains) if self._draft >= 2020 else (),
            "items" in keywords and rest_keyword in schema,
        )

    def _types(self) -> dict[type, Case]:
        cases: dict[type, Any] = {}
        for name in declared_types(self._schema):
            if not isinstance(name, str) or name not in TYPES:
                self._node.fail(f"{name!r} is not a type; the types are {', '.join(TYPES)}", "type")
            case = TYPES[name]
            if isinstance(case, Literals) and Literals in cases:
                case = Literals(joined(cases[Literals].values, case.values))
            if name != "integer" or Numbers not in cases:
                cases[type(case)] = case
        return cases

    def _numbers(self, keywords: frozenset[str]) -> Numbers:
        step = self._number(self._schema["multipleOf"], "multipleOf") if "multipleOf" in keywords else None
        if step is not None and step <= 0:
            self._node.fail("expected a number above 0", "multipleOf")
        lows, highs = self._bounds("minimum", "exclusiveMinimum"), self._bounds("maximum", "exclusiveMaximum")
        low: Bound = max(lows, default=None)
        return Numbers(low, min(highs, key=lambda end: (end[0], not end[1]), default=None), step)

    def _bounds(self, inclusive: str, exclusive: str) -> list[tuple[Number, bool]]:
        flag = self._schema.get(exclusive, False)  # draft 4 has a boolean here
        bounds = [] if isinstance(flag, bool) else [(self._number(flag, exclusive), True)]
        if inclusive in self._schema:
            bounds.append((self._number(self._schema[inclusive], inclusive), flag is True))
        return bounds

    def _strings(self, keywords: frozenset[str]) -> Strings:
        patterns = [self._pattern(self._schema["pattern"], "pattern")] if "pattern" in keywords else []
        most = self._count("maxLength")
        name = self._get("format", str, "a string") if "format" in keywords else None
        if name in FORMATS:
            patterns.append(format_pattern(name))
            most = lesser(most, FORMATS[name].max_length)
        if QUOTE_FROM in keywords:
            patterns.append(self._passages())
        return Strings(self._count("minLength") or 0, most, tuple(patterns))

    def _passages(self) -> Pattern:
        passages = self._schema[QUOTE_FROM]
        if not isinstance(passages, list) or not all(isinstance(passage, str) for passage in passages):
            self._node.fail("expected an array of passages, each a string", QUOTE_FROM)
        if not any(passages):
            self._node.fail("there is no text to quote from", QUOTE_FROM)
        if (size := sum(map(len, passages))) > MAX_QUOTED_CHARS:
            self._node.fail(f"the passages have {size:,} characters, and the limit is {MAX_QUOTED_CHARS:,}", QUOTE_FROM)
        if (unit := self._schema.get(QUOTE_UNIT, "character")) not in UNITS:
            self._node.fail(f"expected one of {', '.join(UNITS)}", QUOTE_UNIT)
        self._meter.spend(0 if unit == "character" else size // 3)
        flags = [boundaries(passage, unit) for passage in passages]
        if not any(map(any, flags)):
            self._node.fail(f"the passages have no {unit} to quote", QUOTE_FROM)
        return quote_pattern(zip(passages, flags, strict=True))

    def _arrays(self, keywords: frozenset[str]) -> Arrays:
        prefix = self._children("prefixItems") if "prefixItems" in keywords else []
        rest = None
        if "items" in keywords and isinstance(self._schema["items"], list):
            prefix, rest = self._children("items"), self._optional("additionalItems")
        elif "items" in keywords:
            rest = self._child("items")
        contains = []
        if "contains" in keywords:
            least = self._count("minContains") if self._draft >= 2019 else None
            most = self._count("maxContains") if self._draft >= 2019 else None
            contains = [Contains(self._child("contains"), 1 if least is None else least, most)]
        if keywords.isdisjoint(("minItems", "maxItems", "uniqueItems")):
            return Arrays(tuple(map(_term, prefix)), _term(rest), contains=tuple(contains))
        unique = "uniqueItems" in keywords and self._get("uniqueItems", bool, "a boolean")
        counts = self._count("minItems") or 0, self._count("maxItems")
        return Arrays(tuple(map(_term, prefix)), _term(rest), *counts, unique, tuple(contains))

    def _objects(self, keywords: frozenset[str]) -> Objects:
        node, scope = self._node, self._scope
        declared = self._get("properties", dict, "an object") if "properties" in keywords else {}
        self._names(list(declared), "properties")
        if 2 * len(declared) + listing_work(declared) > SCHEMA_WORK:  # known now, so no worker need find it out
            raise TooMuchWork(f"{len(declared):,} properties need more work than the limit", node.pointer("properties"))
        self._meter.spend(2 * len(declared))
        named = {name: _term(node_of(node, scope, schema, "properties", name)) for name, schema in declared.items()}

        patterns = self._key_patterns() if "patternProperties" in keywords else {}
        others = [Others((pattern,), term) for pattern, term in patterns.items() if term]
        for each in others:
            self._meter.spend(2 * selecting_work(each.patterns, len(named)))
            for name in each.select(list(named)):
                named[name] = joined(named[name], each.term)
        if "additionalProperties" in keywords and (term := _term(self._child("additionalProperties"))):
            others.append(Others(tuple(pattern.opposite for pattern in patterns), term))

        required = self._names(self._schema["required"], "required") if "required" in keywords else ()
        keys = _term(self._child("propertyNames")) if "propertyNames" in keywords else ()
        speaks = "additionalProperties" in keywords or "propertyNames" in keywords
        # Empty `properties` are how MCP tools spell a free-form object. At the top they mean "no arguments".
        declares = bool(declared) or ("properties" in keywords and self._schema is scope.document.root)
        mention = Mention((), tuple(declared) if declares else None, required, tuple(patterns), speaks)
        counts = self._count("minProperties") or 0, self._count("maxProperties")
        case = Objects(named, required, tuple(others), keys, *counts, (mention,))
        named.update(case.terms([name for name in required if name not in named]))
        return case

    def _key_patterns(self) -> dict[Pattern, Term]:
        keyword = "patternProperties"
        return {
            self._pattern(source, keyword, source): _term(node_of(self._node, self._scope, schema, keyword, source))
            for source, schema in self._get(keyword, dict, "an object").items()
        }


_READ: dict[type, Callable[[OwnReader, frozenset[str]], Case]] = {
    Numbers: OwnReader._numbers,
    Strings: OwnReader._strings,
    Arrays: OwnReader._arrays,
    Objects: OwnReader._objects,
}


def _term(node: Node | None) -> Term:
    return () if node is None or node is TRUE else (node,)
