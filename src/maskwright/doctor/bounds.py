"""Adds length bounds to schemas and tools, so that generation must end."""

from dataclasses import replace
from typing import Any

from maskwright.templates.tools import Tools

_BOUNDS = {"array": ("maxItems", "minItems", 3), "string": ("maxLength", "minLength", 40)}


def bounded(schema: Any) -> Any:
    """Returns `schema` with a small `maxItems` or `maxLength` on each unbounded array and free string."""
    if isinstance(schema, list):
        return [bounded(each) for each in schema]
    if not isinstance(schema, dict):
        return schema
    result = dict(schema)
    for keyword in schema.keys() & {"items", "prefixItems", "additionalProperties", "anyOf", "allOf"}:
        result[keyword] = bounded(schema[keyword])
    for keyword in schema.keys() & {"properties", "$defs", "definitions"}:
        if isinstance(schema[keyword], dict):
            result[keyword] = {name: bounded(each) for name, each in schema[keyword].items()}
    types = schema["type"] if isinstance(schema.get("type"), list) else [schema.get("type")]
    for name, (most, least, bound) in _BOUNDS.items():
        if name in types and not schema.keys() & {"enum", "const", "format", "pattern"}:
            result.setdefault(most, max(bound, schema[least] if isinstance(schema.get(least), int) else 0))
    return result


def bounded_tools(tools: Tools) -> Tools:
    """Returns `tools` with bounded parameters and no parallel calls."""
    offered = [replace(tool, parameters=bounded(tool.parameters)) for tool in tools.offered]
    return replace(tools, offered=offered, parallel=False)
