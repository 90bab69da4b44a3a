"""Reads the library's `tools`: functions, classes, and definitions in OpenAI's format."""

import inspect
import json
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from pydantic import TypeAdapter

from maskwright.engine import InvalidParameter
from maskwright.guided import JsonSchema
from maskwright.runtime import Tool, Tools

Parser = Callable[[str], Any]


def read_tools(given: Iterable[Any], choice: Any, parallel: bool) -> tuple[Tools | None, dict[str, Parser]]:
    """What to offer the model, and for each tool's name what parses its arguments."""
    read = list(map(_tool, given))
    if choice == "none" or (choice == "auto" and not read):
        return None, {}
    if isinstance(choice, Mapping):
        choice = choice.get("function", choice).get("name", "")
    named = None if choice in ("auto", "required") else getattr(choice, "__name__", choice)
    tools = Tools([tool for tool, _ in read], choice == "required", named, parallel)
    return tools, {tool.name: parse for tool, parse in read}


def _tool(given: Any) -> tuple[Tool, Parser]:
    if isinstance(given, type):
        arguments = JsonSchema(given)
        assert isinstance(arguments.schema, dict)
        schema = dict(arguments.schema)
        return Tool(given.__name__, schema.pop("description", None), schema), arguments.parse
    if inspect.isroutine(given):
        return Tool(given.__name__, inspect.getdoc(given), TypeAdapter(given).json_schema()), json.loads
    function = given.get("function", given) if isinstance(given, Mapping) else None
    if not isinstance(function, Mapping) or not isinstance(function.get("name"), str):
        raise InvalidParameter("tools", f"tools holds functions, classes or OpenAI's definitions, not {given!r}")
    return Tool(function["name"], function.get("description"), function.get("parameters")), json.loads
