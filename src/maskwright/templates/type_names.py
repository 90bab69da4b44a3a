"""Reads the type names of Python and SQL, with which tools are often declared, as JSON Schema's."""

import json
import re
from itertools import islice
from typing import Any

from maskwright.guided.compiler.schema.lint import MAX_SUBSCHEMAS, subschemas

_ALIASES = {
    "string": "str text varchar char nvarchar",
    "integer": "int uint long short bigint smallint tinyint",
    "number": "float double decimal numeric real",
    "boolean": "bool",
    "array": "list tuple set sequence",
    "object": "dict map mapping hashmap",
    "null": "none nonetype",
}
_TYPE_OF = {alias: name for name, aliases in _ALIASES.items() for alias in (name, *aliases.split())}
_NAME = re.compile(r"([A-Za-z]+)[0-9]*(?:\(.*\)|\[.+\]|<.*>)?")  # as in int64, varchar(20) and List[str]


def with_standard_types(schema: Any) -> Any:
    """Leaves a name that it does not know for the compiler to report. `any` allows every type."""
    if all(_standard(node["type"]) == node["type"] != "any" for node in _typed(schema)):
        return schema
    for node in _typed(schema := json.loads(json.dumps(schema))):
        node["type"] = _standard(node["type"])
        if node["type"] == "any":
            del node["type"]
    return schema


def _typed(schema: Any) -> list[dict[str, Any]]:
    return [node for _, node in islice(subschemas(schema), MAX_SUBSCHEMAS) if "type" in node]


def _standard(name: Any) -> Any:
    if isinstance(name, list):
        return [_standard(each) if isinstance(each, str) else each for each in name]
    if not (isinstance(name, str) and (found := _NAME.fullmatch(name.strip()))):
        return name
    return "any" if found[1].lower() == "any" else _TYPE_OF.get(found[1].lower(), name)
