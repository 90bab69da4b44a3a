"""Reads a subschema's keywords into the parts of its node, and refuses malformed ones."""

import math
from collections.abc import Callable, Iterable
from typing import Any

from maskwright.guided.compiler.formats import FORMATS
from maskwright.guided.compiler.limits import MAX_QUOTED_CHARS, Meter
from maskwright.guided.compiler.numbers import Bound, Number, exact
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
    meet,
    selecting_work,
)
from maskwright.guided.compiler.schema.nodes import (
    FALSE,
    TRUE,
    AllOf,
    AnyOf,
    Evaluated,
    Foreign,
    If,
    Node,
    Not,
    OneOf,
    Own,
    Part,
    Unevaluated,
)
from maskwright.guided.compiler.schema.patterns import (
    Pattern,
    ecma_pattern,
    format_pattern,
    quote_pattern,
    reading_work,
)
from maskwright.guided.compiler.schema.references import LENIENT, Document, Scope
from maskwright.guided.errors import ConstraintError
from maskwright.guided.quotes import QUOTE_FROM

_OWN_KEYWORDS: dict[type, frozenset[str]] = {
    Literals: frozenset(),
    Numbers: frozenset(["minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"]),
    Strings: frozenset(["minLength", "maxLength", "pattern", "format", QUOTE_FROM]),
    Arrays: frozenset(["items", "prefixItems", "minItems", "maxItems", "uniqueItems", "contains"]),
    Objects: frozenset(["properties", "required", "additionalProperties", "patternProperties", "propertyNames"]).union(
        ["minProperties", "maxProperties"]
    ),
}
_REFERENCES = ("$ref", "$dynamicRef", "$recursiveRef")
_DEPENDENCIES = ("dependencies", "dependentRequired", "dependentSchemas")
_LISTS: dict[str, Callable[[tuple[Node, ...]], Part]] = {"allOf": AllOf, "anyOf": AnyOf, "oneOf": OneOf}
_UNEVALUATED = frozenset(["unevaluatedProperties", "unevaluatedItems"])
_COMBINING = frozenset([*_REFERENCES, *_DEPENDENCIES, *_LISTS, "not", "if", "enum", "const"])
_KEYWORDS = frozenset(["type"]).union(_COMBINING, _UNEVALUATED, *_OWN_KEYWORDS.values())

_SINCE_2019 = frozenset(["dependentRequired", "dependentSchemas", "$recursiveRef", *_UNEVALUATED])
_SINCE_2020 = frozenset(["prefixItems", "$dynamicRef"])
_NOT_IN_DRAFT = {
    4: _SINCE_2020 | _SINCE_2019 | {"if", "const", "contains", "propertyNames"},
    6: _SINCE_2020 | _SINCE_2019 | {"if"},
    7: _SINCE_2020 | _SINCE_2019,
    2019: _SINCE_2020 | {"dependencies"},
    2020: frozenset(["dependencies", "$recursiveRef"]),
    LENIENT: frozenset(),
}

_TYPES: dict[str, Case] = {
    "null": Literals(("null",)),
    "boolean": Literals(("true", "false")),
    "integer": Numbers(step=1, whole=True),
    "number": Numbers(),
    "string": Strings(),
    "array": Arrays(),
    "object": Objects(),
}
_PLAIN_TYPES = {name: Node([Own({type(case): case})]) for name, case in _TYPES.items()}
_SPELLINGS = {None: "null", True: "true", False: "false"}


def root_node(schema: Any, meter: Meter) -> Node:
    scope = Document(schema, meter).root_scope()
    return _subschema(Node(None, schema, scope), scope, schema)


def parts_of(node: Node) -> list[Part]:
    if node.parts is None:
        node.parts = _Reader(node).parts()
    return node.parts


def _subschema(parent: Node, scope: Scope, schema: Any, *steps: object) -> Node:
    """The one node of a subschema. Those that only name a type, or refer to another, get that one's."""
    if not isinstance(schema, dict):
        return (
            (FALSE, TRUE)[schema]
            if isinstance(schema, bool)
            else parent.fail("a schema is an object or a boolean", *steps)
        )
    keywords = _KEYWORDS.intersection(schema)
    if len(keywords) < 2:
        if not keywords:
            return TRUE
        if isinstance(name := schema.get("type"), str) and name in _PLAIN_TYPES:
            return _PLAIN_TYPES[name]
    document = scope.document
    if document.is_resource(schema):
        scope = document.enter(scope, schema)
    node: Node | None = scope.nodes.get(id(schema))
    if node is None:
        node = scope.nodes[id(schema)] = Node(None, schema, scope)
        if "$ref" in keywords and len(keywords) == 1:
            node = scope.nodes[id(schema)] = _referred(node, "$ref")
    return node


def _referred(node: Node, keyword: str) -> Node:
    reference, scope = node.schema[keyword], node.scope
    assert scope is not None
    if not isinstance(reference, str):
        node.fail("a reference is a string", keyword)
    found = scope.document.resolve(scope, keyword, reference)
    if found is None:
        is_local = reference.startswith("#")
        node.fail(
            f"{reference!r} " + ("leads nowhere" if is_local else "is outside the schema, and is never fetched"),
            keyword,
        )
    return _subschema(node, found[1], found[0], keyword)


class _Reader:
    def __init__(self, node: Node) -> None:
        assert node.scope is not None
        self._node, self._scope = node, node.scope
        self._schema: dict[str, Any] = node.schema
        self._draft, self._meter = node.scope.document.draft, node.scope.document.meter

    def parts(self) -> list[Part]:
        keywords = _KEYWORDS.intersection(self._schema)
        if "$ref" in keywords and self._draft <= 7:  # these drafts ignore what stands beside it
            return self._read(frozenset(["$ref"]))
        foreign = keywords & _NOT_IN_DRAFT[self._draft]
        parts = self._read(keywords - foreign if foreign else keywords)
        if foreign - _UNEVALUATED:
            parts.append(Foreign(self._node.like(*self._read(foreign - _UNEVALUATED))))
        if keywords & _UNEVALUATED:
            rest = self._node.like(*parts)
            last = Unevaluated(rest, self._optional("unevaluatedProperties"), self._optional("unevaluatedItems"))
            return [AllOf((rest,)), Foreign(self._node.like(last))] if foreign & _UNEVALUATED else [last]
        return parts

    def _read(self, keywords: frozenset[str]) -> list[Part]:
        """In the order of the schema's text, which decides the order of keys."""
        if keywords.isdisjoint(_COMBINING):
            return [self._own(keywords)]
        parts: list[Part] = []
        own = keywords - _COMBINING
        own_place = "properties" if "properties" in own else "required" if "required" in own else next(iter(own), None)
        for keyword in self._schema:
            if keyword == own_place:
                parts.append(self._own(own))
            elif keyword in keywords and keyword in _COMBINING:
                parts += self._combining(keyword)
        return parts

    def _combining(self, keyword: str) -> Iterable[Part]:
        if keyword in _REFERENCES:
            return [AllOf((_referred(self._node, keyword),))]
        if keyword in _LISTS:
            return [_LISTS[keyword](tuple(self._children(keyword)))]
        if keyword == "not":
            return [Not(self._child(keyword))]
        if keyword == "if":
            return [If(self._child("if"), self._optional("then") or TRUE, self._optional("else") or TRUE)]
        if keyword in _DEPENDENCIES:
            return [self._dependency(keyword, name) for name in self._get(keyword, dict, "an object")]
        return [
            self._one_of_values(
                [self._schema["const"]] if keyword == "const" else self._get("enum", list, "an array"), keyword
            )
        ]

    def _dependency(self, keyword: str, name: str) -> Part:
        def with_keys(*names: str, types: dict[type, Case]) -> Node:
            return self._node.like(Own({**types, Objects: _requiring(names)}))

        needed = self._schema[keyword][name]
        if isinstance(needed, list) or keyword == "dependentRequired":
            then = with_keys(*self._names(needed, keyword, name), types=EVERY)
        else:
            then = _subschema(self._node, self._scope, needed, keyword, name)
        return If(with_keys(name, types={}), then, TRUE)

    def _one_of_values(self, values: list[Any], keyword: str) -> Part:
        self._meter.spend(len(values))
        scalars: dict[type, dict[Any, None]] = {}
        containers = []
        for value in values:
            if isinstance(value, str):
                scalars.setdefault(Strings, {})[value] = None
            elif value is None or isinstance(value, bool):
                scalars.setdefault(Literals, {})[_SPELLINGS[value]] = None
            elif isinstance(value, dict | list | tuple):
                self._meter.spend(8 + 4 * len(value))
                containers.append(self._node.like(Own(self._container(value, keyword))))
            else:
                self._meter.spend(4)
                scalars.setdefault(Numbers, {})[self._number(value, keyword)] = None
        own = Own({kind: kind(values=tuple(found)) for kind, found in scalars.items()})
        return AnyOf((self._node.like(own), *containers)) if containers else own

    def _container(self, value: Any, keyword: str) -> dict[type, Case]:
        def constant(inner: Any) -> Term:
            return (self._node.like(self._one_of_values([inner], keyword)),)

        if not isinstance(value, dict):
            return {Arrays: Arrays(tuple(map(constant, value)), (), len(value), len(value))}
        names = self._names(list(value), keyword)
        named = {name: constant(value[name]) for name in names}
        return {Objects: Objects(named, names, (Others((), (FALSE,)),), mentions=(Mention((), names, (), (), True),))}

    def _own(self, keywords: frozenset[str]) -> Own:
        cases = self._types() if "type" in keywords else dict(EVERY)
        for kind, case in list(cases.items()):
            if not keywords.isdisjoint(_OWN_KEYWORDS[kind]):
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
        given = self._schema["type"]
        cases: dict[type, Any] = {}
        for name in given if isinstance(given, list) else [given]:
            if not isinstance(name, str) or name not in _TYPES:
                self._node.fail(f"{name!r} is not a type; the types are {', '.join(_TYPES)}", "type")
            case = _TYPES[name]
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
        return quote_pattern(passages)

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
        self._meter.spend(2 * len(declared))
        self._names(list(declared), "properties")
        named = {name: _term(_subschema(node, scope, schema, "properties", name)) for name, schema in declared.items()}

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
        mention = Mention((), tuple(declared) if "properties" in keywords else None, required, tuple(patterns), speaks)
        counts = self._count("minProperties") or 0, self._count("maxProperties")
        case = Objects(named, required, tuple(others), keys, *counts, (mention,))
        named.update(case.terms([name for name in required if name not in named]))
        return case

    def _key_patterns(self) -> dict[Pattern, Term]:
        keyword = "patternProperties"
        return {
            self._pattern(source, keyword, source): _term(_subschema(self._node, self._scope, schema, keyword, source))
            for source, schema in self._get(keyword, dict, "an object").items()
        }

    def _get(self, keyword: str, kind: type, name: str) -> Any:
        value = self._schema[keyword]
        return value if isinstance(value, kind) else self._node.fail(f"expected {name}", keyword)

    def _child(self, keyword: str) -> Node:
        return _subschema(self._node, self._scope, self._schema[keyword], keyword)

    def _optional(self, keyword: str) -> Node | None:
        return self._child(keyword) if keyword in self._schema else None

    def _children(self, keyword: str) -> list[Node]:
        schemas = self._get(keyword, list, "an array of schemas")
        self._meter.spend(len(schemas))
        return [_subschema(self._node, self._scope, schema, keyword, index) for index, schema in enumerate(schemas)]

    def _names(self, names: Any, *steps: str) -> tuple[str, ...]:
        if not isinstance(names, list) or not {str}.issuperset(map(type, names)):
            self._node.fail("expected an array of names, each a string", *steps)
        return tuple(dict.fromkeys(names))

    def _count(self, keyword: str) -> int | None:
        if keyword not in self._schema:
            return None
        count = self._number(self._schema[keyword], keyword)
        return (
            int(count) if count >= 0 and count % 1 == 0 else self._node.fail("expected a whole number from 0", keyword)
        )

    def _number(self, value: Any, keyword: str) -> Number:
        if isinstance(value, bool) or not isinstance(value, int | float) or not abs(value) < _BEYOND_FLOATS:
            self._node.fail("expected a finite number", keyword)
        return exact(value)

    def _pattern(self, source: Any, *steps: str) -> Pattern:
        if not isinstance(source, str):
            self._node.fail("a pattern is a string", *steps)
        self._meter.spend(reading_work(source))
        try:
            return ecma_pattern(source)
        except ConstraintError as error:
            self._node.fail(
                f"{error.reason}, at offset {error.path} of the pattern" if error.path else error.reason, *steps
            )


_BEYOND_FLOATS = int(math.nextafter(math.inf, 0)) + 1
_READ: dict[type, Callable[[_Reader, frozenset[str]], Case]] = {
    Numbers: _Reader._numbers,
    Strings: _Reader._strings,
    Arrays: _Reader._arrays,
    Objects: _Reader._objects,
}


def _term(node: Node | None) -> Term:
    return () if node is None or node is TRUE else (node,)


def _requiring(names: tuple[str, ...]) -> Objects:
    return Objects(dict.fromkeys(names, ()), names, mentions=(Mention((), None, names, (), False),))
