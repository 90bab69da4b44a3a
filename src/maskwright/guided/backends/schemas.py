"""Prepares a schema for a library that silently ignores some keywords."""

import json
from collections.abc import Callable, Collection, Iterator
from typing import Any

from jsonschema import Draft202012Validator

from maskwright.guided.compiler.formats import FORMATS
from maskwright.guided.errors import ConstraintError, Unsatisfiable
from maskwright.guided.openapi import declared_types
from maskwright.guided.pointers import pointer
from maskwright.guided.quotes import QUOTE_FROM, QUOTE_UNIT

Node = dict[str, Any]

NUMBER_BOUNDS = ("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum")

_OF_TYPE = {
    "string": {"minLength", "maxLength", "pattern", "format"},
    "number": {*NUMBER_BOUNDS, "multipleOf"},
    "integer": {*NUMBER_BOUNDS, "multipleOf"},
    "array": {"items", "prefixItems", "minItems", "maxItems", "uniqueItems", "contains", "unevaluatedItems"},
    "object": {
        *("properties", "required", "additionalProperties", "patternProperties", "propertyNames"),
        *("minProperties", "maxProperties", "unevaluatedProperties"),
        *("dependencies", "dependentRequired", "dependentSchemas"),
    },
}
_OF_ANY_TYPE = {"enum", "const", "allOf", "anyOf", "oneOf", "not", "if", "$ref", "$dynamicRef", "$recursiveRef"}
_VACUOUS = {"uniqueItems": False, "required": [], "additionalProperties": True, "items": {}} | dict.fromkeys(
    ("minLength", "minItems", "minProperties"), 0
)
_HOLD_SCHEMAS = (
    *("items", "prefixItems", "additionalItems", "unevaluatedItems", "contains", "additionalProperties"),
    *("unevaluatedProperties", "propertyNames", "allOf", "anyOf", "oneOf", "not", "if", "then", "else"),
)
_NAME_SCHEMAS = ("properties", "patternProperties", "dependentSchemas", "$defs", "definitions")


def subschemas(schema: Any, path: str = "") -> Iterator[tuple[str, Node]]:
    """Yields each subschema with its JSON Pointer. The caller may edit them during iteration."""
    if not isinstance(schema, dict):
        return
    yield path, schema
    for keyword, value in schema.items():
        if keyword in _NAME_SCHEMAS and isinstance(value, dict):
            for name, child in value.items():
                yield from subschemas(child, path + pointer((keyword, name)))
        elif keyword in _HOLD_SCHEMAS and isinstance(value, list):
            for index, child in enumerate(value):
                yield from subschemas(child, f"{path}/{keyword}/{index}")
        elif keyword in _HOLD_SCHEMAS:
            yield from subschemas(value, f"{path}/{keyword}")


def editable(schema: Node | bool) -> Node:
    """An equivalent copy, without annotation-only formats or `enum` values that `type` rules out."""
    if schema is False:
        raise Unsatisfiable
    copy: Node = {} if schema is True else json.loads(json.dumps(schema))
    for path, node in subschemas(copy):
        if isinstance(node.get("format"), str) and node["format"] not in FORMATS:
            del node["format"]
        if "type" in node and node.get("nullable") is True:
            node["type"] = list(dict.fromkeys(declared_types(node)))
        if "type" in node and (keyword := first_of(node, "const", "enum")):
            fits = Draft202012Validator({"type": node["type"]}).is_valid
            values = list(filter(fits, node["enum"] if keyword == "enum" else [node["const"]]))
            if not values:
                raise ConstraintError(f"no value of {keyword} has the type {node['type']}", f"{path}/{keyword}")
            node[keyword] = values if keyword == "enum" else values[0]
    return copy


def refuse_ignored(backend: str, schema: Node, heeded: Callable[[Node], Collection[str]]) -> None:
    """Refuses any assertion keyword that is not in `heeded(subschema)`, the keywords that the library enforces."""
    for path, node in subschemas(schema):
        types = node.get("type", list(_OF_TYPE))
        asserting = _OF_ANY_TYPE.union(*(keywords for name, keywords in _OF_TYPE.items() if name in types))
        ignored = asserting.difference(heeded(node))
        for keyword, value in node.items():
            if keyword in ignored and (keyword, value) not in _VACUOUS.items():
                reason = f"{backend} does not enforce {keyword} here: remove it, or use the native backend"
                raise ConstraintError(reason, f"{path}/{keyword}")


def refuse_unknown(backend: str, schema: Node | bool, follows_ids: bool) -> None:
    """Refuses our quote keywords and external references, which a library may treat as "any value"."""
    nodes = list(subschemas(schema))
    may_lead_inside = follows_ids and any("$id" in node or "id" in node for _, node in nodes)
    for path, node in nodes:
        if keyword := first_of(node, QUOTE_FROM, QUOTE_UNIT):
            raise ConstraintError(f"{backend} cannot enforce {keyword}: use the native backend", f"{path}/{keyword}")
        if isinstance(target := node.get("$ref"), str) and not (target.startswith("#") or may_lead_inside):
            raise ConstraintError(f"{backend} cannot follow {target!r}, and nothing is ever fetched", f"{path}/$ref")


def first_of(node: Node, *keywords: str) -> str | None:
    """The first of `keywords` in `node`. The libraries enforce that one and ignore its siblings."""
    return next((keyword for keyword in keywords if keyword in node), None)


def object_keywords(node: Node) -> set[str]:
    """The keywords that a library enforces by allowing only the declared keys, or any keys if none are declared."""
    declared = node.get("properties", {})
    heeded = {"properties", "additionalProperties", *(["unevaluatedProperties"] if "properties" in node else [])}
    return heeded | {"required"} if all(key in declared for key in node.get("required", ())) else heeded
