"""Finds keys of a schema that do nothing and look like mistakes. The standard has validators ignore them."""

import json
from collections import deque
from collections.abc import Iterator
from difflib import get_close_matches
from itertools import islice
from typing import Any

from maskwright.guided.compiler.schema.keywords import KEYWORDS
from maskwright.guided.pointers import pointer

MAX_SUBSCHEMAS = 5000
MAX_UNKNOWN_KEYS = 100
MAX_MISTAKES = 8

_ASSERTING = KEYWORDS | {"then", "else", "additionalItems", "minContains", "maxContains"}
_MAPS = frozenset(["properties", "patternProperties", "dependentSchemas", "dependencies", "$defs", "definitions"])
_APPLICATORS = frozenset(
    {"allOf", "anyOf", "oneOf", "not", "if", "then", "else", "items", "prefixItems", "additionalItems", "contains"}
    | {"additionalProperties", "propertyNames", "unevaluatedItems", "unevaluatedProperties"}
)
_ANNOTATIONS = frozenset(
    {"$schema", "$id", "id", "$anchor", "$dynamicAnchor", "$recursiveAnchor", "$vocabulary", "$comment"}
    | {"title", "description", "default", "examples", "deprecated", "readOnly", "writeOnly"}
    | {"contentEncoding", "contentMediaType", "contentSchema"}
    | {"example", "nullable", "discriminator", "externalDocs", "xml", "enumNames"}  # OpenAPI's and its tools'
)
_KNOWN = _ASSERTING | _MAPS | _ANNOTATIONS
_WRAPPERS = ("schema", "json_schema", "parameters", "input_schema")


def _letters(key: str) -> str:
    return "".join(filter(str.isalnum, key)).lower()


# A misspelt annotation does no harm, except for a description, which the model reads.
_SPELLINGS = {_letters(keyword): keyword for keyword in sorted(_ASSERTING | {"description"})} | {
    "min": "minimum",
    "max": "maximum",
    "regex": "pattern",
    "quotefrom": "x-quote-from",
    "quoteunit": "x-quote-unit",
}


def find_mistakes(schema: Any) -> list[str]:
    """A message for each likely mistake, the outermost first."""
    unknown = ((path, node, key) for path, node in islice(subschemas(schema), MAX_SUBSCHEMAS) for key in _unknown(node))
    mistakes: dict[str, str] = {}  # one for each subschema
    for path, node, key in islice(unknown, MAX_UNKNOWN_KEYS):
        if path not in mistakes and (advice := _advice(node, key, is_root=not path)):
            place = (path + pointer([key]))[-200:]
            mistakes[path] = f"{json.dumps(key[:60])} is not a keyword, so it does nothing (at {place}): {advice}"
    return list(mistakes.values())[:MAX_MISTAKES]


def subschemas(root: Any) -> Iterator[tuple[str, dict[str, Any]]]:
    """Breadth first, with their JSON Pointers."""
    pending = deque([("", root)])
    while pending:
        path, node = pending.popleft()
        if not isinstance(node, dict):
            continue
        yield path, node
        for keyword in filter(node.__contains__, sorted(_MAPS | _APPLICATORS)):
            value = node[keyword]
            if isinstance(value, list) or (keyword in _MAPS and isinstance(value, dict)):
                children = islice(enumerate(value) if isinstance(value, list) else value.items(), MAX_SUBSCHEMAS)
                pending += ((path + pointer([keyword, step]), child) for step, child in children)
            else:
                pending.append((f"{path}/{keyword}", value))


def _unknown(node: dict[str, Any]) -> list[str]:
    keys = [key for key in islice(node, MAX_UNKNOWN_KEYS) if isinstance(key, str) and key not in _KNOWN]
    keys = [key for key in keys if not key.startswith(("_", "//"))]  # commented out on purpose
    return sorted(keys, key=lambda key: key not in _WRAPPERS)  # a wrapper's schema says more than its name


def _advice(node: dict[str, Any], key: str, is_root: bool) -> str | None:
    value, asserts_nothing = node[key], _ASSERTING.isdisjoint(node)
    if is_root and key in _WRAPPERS and isinstance(value, dict) and "properties" not in node:
        return "this looks like a wrapper around a schema, so send only the schema inside it"
    if (meant := _near_miss(key)) and meant not in node:
        return f'did you mean "{meant}"?'
    if key.startswith(("x-", "$")):  # extensions, by convention
        return None
    if asserts_nothing and _MAPS.isdisjoint(node):
        return 'this looks like a sample record, and allows any value. Declare each field under "properties"'
    if node.get("type") == "object" and "properties" not in node and isinstance(value, dict) and "type" in value:
        return 'declare it under "properties"'
    return None


def _near_miss(key: str) -> str | None:
    """The keyword that differs from `key` in case, in separators, or by a letter or two."""
    letters = _letters(key[:40])
    if letters in _SPELLINGS:
        return _SPELLINGS[letters]
    slack, cutoff = (1, 0.75) if len(letters) < 7 else (2, 0.8)
    # Many plain words are one letter away from "not", "then" or "else".
    alike = (each for each in _SPELLINGS.keys() - {"not", "then", "else"} if abs(len(each) - len(letters)) <= slack)
    matches = get_close_matches(letters, [each for each in alike if each[0] == letters[:1]], 1, cutoff)
    return _SPELLINGS[matches[0]] if matches else None
