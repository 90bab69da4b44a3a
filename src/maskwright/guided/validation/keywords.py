"""Replacements for jsonschema's keywords that depart from the standard or have no timeout."""

from collections.abc import Iterator
from decimal import Decimal
from fractions import Fraction
from typing import Any

import referencing
from jsonschema import Draft7Validator, Draft202012Validator, ValidationError
from referencing.jsonschema import DRAFT202012, lookup_recursive_ref

from maskwright.guided.boundaries import Unit
from maskwright.guided.compiler.formats import FORMATS
from maskwright.guided.openapi import Discriminator, declared_types
from maskwright.guided.quotes import QUOTE_FROM, find_quote
from maskwright.guided.validation.deadline import time_left
from maskwright.guided.validation.patterns import ecma_pattern, python_pattern

_Errors = Iterator[ValidationError]


def _search(pattern: str, text: str) -> bool:
    return ecma_pattern(pattern).search(text, timeout=time_left(), concurrent=True) is not None


def _pattern(validator: Any, pattern: str, value: Any, schema: Any) -> _Errors:
    if isinstance(value, str) and not _search(pattern, value):
        yield ValidationError(f"{value!r} does not match {pattern!r}")


def _format(validator: Any, name: Any, value: Any, schema: Any) -> _Errors:
    """Checks the native backend's formats against their loose patterns, so that `oneOf` can tell them apart."""
    if isinstance(value, str) and isinstance(name, str) and name in FORMATS:
        loose = python_pattern(FORMATS[name].loose)
        if not loose.fullmatch(value, timeout=time_left(), concurrent=True):
            yield ValidationError(f"{value!r} is not a {name}")


def quote_from(validator: Any, passages: list[str], value: Any, schema: Any) -> _Errors:
    if isinstance(value, str) and not find_quote(value, passages):
        yield ValidationError(f"{value!r} is not a quote from the passages")


def quote_unit(validator: Any, unit: Unit, value: Any, schema: Any) -> _Errors:
    passages = schema[QUOTE_FROM]
    if isinstance(value, str) and find_quote(value, passages) and not find_quote(value, passages, unit):
        yield ValidationError(f"{value!r} is not a quote of whole {unit}s")


def _named_keys(value: dict[str, Any], schema: Any) -> set[str]:
    """Returns the keys of `value` that `properties` or `patternProperties` match."""
    declared, patterns = schema.get("properties", {}), schema.get("patternProperties", {})
    return {key for key in value if key in declared or any(_search(pattern, key) for pattern in patterns)}


def _pattern_properties(validator: Any, patterns: dict[str, Any], value: Any, schema: Any) -> _Errors:
    for key in value if isinstance(value, dict) else ():
        for pattern, subschema in patterns.items():
            if _search(pattern, key):
                yield from validator.descend(value[key], subschema, path=key)


def _additional_properties(validator: Any, subschema: Any, value: Any, schema: Any) -> _Errors:
    if isinstance(value, dict):
        yield from _other_keys(validator, subschema, value, _named_keys(value, schema))


def _unevaluated_properties(validator: Any, subschema: Any, value: Any, schema: Any) -> _Errors:
    if isinstance(value, dict):
        beside = {name: argument for name, argument in schema.items() if name != "unevaluatedProperties"}
        known: set[str] = set()
        for _, part in _in_place(validator, value, beside):
            is_open = "additionalProperties" in part or "unevaluatedProperties" in part
            known.update(value if is_open else _named_keys(value, part))
        yield from _other_keys(validator, subschema, value, known)


def _unevaluated_items(validator: Any, subschema: Any, value: Any, schema: Any) -> _Errors:
    if isinstance(value, list):
        beside = {name: argument for name, argument in schema.items() if name != "unevaluatedItems"}
        known = {index for each in _in_place(validator, value, beside) for index in _evaluated_items(value, *each)}
        for index, item in enumerate(value):
            if index not in known:
                yield from validator.descend(item, subschema, path=index)


def _evaluated_items(value: list[Any], validator: Any, schema: Any) -> Iterator[int]:
    is_modern, is_tuple = "prefixItems" in validator.VALIDATORS, isinstance(schema.get("items"), list)
    if "unevaluatedItems" in schema or ("additionalItems" if is_tuple else "items") in schema:
        yield from range(len(value))
    yield from range(len(schema["items"] if is_tuple else schema.get("prefixItems", ()) if is_modern else ()))
    if is_modern and "contains" in schema:
        yield from (index for index, item in enumerate(value) if _holds(validator, item, schema["contains"]))


def _other_keys(validator: Any, subschema: Any, value: dict[str, Any], known: set[str]) -> _Errors:
    for key in value:
        if key not in known and subschema is False:
            yield ValidationError(f"the key {key!r} is not allowed")
        elif key not in known:
            yield from validator.descend(value[key], subschema, path=key)


def _holds(validator: Any, value: Any, schema: Any) -> bool:
    return next(validator.descend(value, schema), None) is None


def _in_place(validator: Any, value: Any, schema: Any) -> Iterator[tuple[Any, Any]]:
    """Yields (validator, subschema) for `schema` and for each in-place subschema that `value` satisfies."""
    if isinstance(schema, bool):
        return
    yield validator, schema
    branches = [branch for name in ("allOf", "anyOf", "oneOf") for branch in schema.get(name, ())]
    for name in ("dependentSchemas", "dependencies") if isinstance(value, dict) else ():
        branches += [needs for key, needs in schema.get(name, {}).items() if key in value and isinstance(needs, dict)]
    if "if" in schema:
        is_met = _holds(validator, value, schema["if"])
        branches += [schema["if"], schema.get("then", True)] if is_met else [schema.get("else", True)]
    for branch in branches:
        if _holds(validator, value, branch):
            resource = referencing.Resource.from_contents(branch, DRAFT202012)
            inner = validator.evolve(schema=branch, _resolver=validator._resolver.in_subresource(resource))
            yield from _in_place(inner, value, branch)
    for name in schema.keys() & {"$ref", "$dynamicRef", "$recursiveRef"}:
        resolver = validator._resolver
        target = lookup_recursive_ref(resolver) if name == "$recursiveRef" else resolver.lookup(schema[name])
        yield from _in_place(
            validator.evolve(schema=target.contents, _resolver=target.resolver), value, target.contents
        )


def _multiple_of(validator: Any, step: Any, value: Any, schema: Any) -> _Errors:
    if validator.is_type(value, "number"):
        if abs(Decimal(value).adjusted()) > 10_000:
            raise ValueError("an exponent is too large for exact arithmetic")
        if Fraction(value) % Fraction(step):
            yield ValidationError(f"{value} is not a multiple of {step}")


def _items(validator: Any, items: Any, value: Any, schema: Any) -> _Errors:
    is_modern = "prefixItems" in validator.VALIDATORS and not isinstance(items, list)
    draft: Any = Draft202012Validator if is_modern else Draft7Validator
    return draft.VALIDATORS["items"](validator, items, value, schema)


def _additional_items(validator: Any, subschema: Any, value: Any, schema: Any) -> _Errors:
    if isinstance(schema.get("items"), list):
        yield from Draft7Validator.VALIDATORS["additionalItems"](validator, subschema, value, schema)


def _type(validator: Any, types: Any, value: Any, schema: Any) -> _Errors:
    return Draft7Validator.VALIDATORS["type"](validator, declared_types(schema), value, schema)


def _union(name: str) -> Any:
    """Builds `anyOf` or `oneOf`, with a `discriminator` beside it."""

    def keyword(validator: Any, branches: Any, value: Any, schema: Any) -> _Errors:
        if isinstance(value, dict) and (discriminator := Discriminator.of(schema)):
            key, tags = discriminator.key, map(discriminator.tags, branches)
            tagged = ({"required": [key], "properties": {key: {"enum": each} if each else {}}} for each in tags)
            branches = [{"allOf": list(both)} for both in zip(branches, tagged, strict=True)]
        return Draft7Validator.VALIDATORS[name](validator, branches, value, schema)

    return keyword


def _bound(name: str) -> Any:
    """Builds a numeric bound keyword that accepts both draft 4's boolean `exclusive*` and the later numeric one."""
    exclusive = f"exclusiveM{name[-6:]}"

    def keyword(validator: Any, bound: Any, value: Any, schema: Any) -> _Errors:
        if not isinstance(bound, bool):
            meant = exclusive if schema.get(exclusive) is True else name
            yield from Draft7Validator.VALIDATORS[meant](validator, bound, value, schema)

    return keyword


KEYWORDS = {
    "type": _type,
    **{name: _union(name) for name in ("anyOf", "oneOf")},
    "pattern": _pattern,
    "format": _format,
    "patternProperties": _pattern_properties,
    "additionalProperties": _additional_properties,
    "unevaluatedProperties": _unevaluated_properties,
    "unevaluatedItems": _unevaluated_items,
    "multipleOf": _multiple_of,
    "items": _items,
    "additionalItems": _additional_items,
    **{name: _bound(name) for name in ("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum")},
}
