"""Tool definitions and the tool choice of a request."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from maskwright.guided import Grammar, Regex
from maskwright.guided.composites import TEXT_KEY
from maskwright.templates.errors import PromptError
from maskwright.templates.type_names import with_standard_types

MAX_TOOLS = 512

_NAME = re.compile(r'[^"\\\x00-\x1f]{1,256}')  # characters that need no escape in a JSON string


@dataclass(frozen=True)
class Tool:
    """A function that the model may call. `parameters` is a JSON Schema, or None if it takes none."""

    name: str
    description: str | None = None
    parameters: Mapping[str, Any] | None = None
    text: Regex | Grammar | None = None
    """What the one argument of a tool from `of_text` must match."""

    @classmethod
    def of_text(cls, name: str, description: str | None, text: Regex | Grammar | None = None) -> "Tool":
        """A tool that takes plain text. No template has those, so the text is a string argument."""
        about = "The tool's input, as plain text."
        if text is not None:
            form = f"regular expression: {text.pattern}" if isinstance(text, Regex) else f"grammar:\n{text.text}"
            about = f"{about} It must match this {form}"
        properties = {TEXT_KEY: {"type": "string", "description": about}}
        return cls(name, description, {"type": "object", "properties": properties, "required": [TEXT_KEY]}, text)

    def __post_init__(self) -> None:
        object.__setattr__(self, "parameters", with_standard_types(self.parameters))
        if not _NAME.fullmatch(self.name):
            rule = "1 to 256 characters, with no quote, backslash or control character"
            raise PromptError(f"tools: the name {self.name!r} must be {rule}", "tools")
        kind = (self.parameters or {}).get("type", "object")
        if "object" not in (kind if isinstance(kind, list) else [kind]):
            message = f"tools: the parameters of {self.name!r} must have the type 'object', not {kind!r} (at /type)"
            raise PromptError(message, "tools")

    @property
    def schema(self) -> dict[str, Any]:
        """The JSON Schema of the arguments. Its type is always `object`, even if `parameters` omit that."""
        return {**(self.parameters or {"properties": {}}), "type": "object", "nullable": False}

    def definition(self) -> dict[str, Any]:
        """Returns the tool in OpenAI's format, which chat templates expect."""
        parameters = {"type": "object", **(self.parameters or {"properties": {}})}
        function = {"name": self.name, "description": self.description or "", "parameters": parameters}
        return {"type": "function", "function": function}


@dataclass(frozen=True)
class Tools:
    """A request's tools. `required` forces a call, and `named` forces a call of that tool."""

    offered: Sequence[Tool]
    required: bool = False
    named: str | None = None
    parallel: bool = True
    answer: str = ""
    """The form of a reply that calls no tool, if it is constrained. It follows the words "reply with only"."""

    def __post_init__(self) -> None:
        if not 0 < len(self.offered) <= MAX_TOOLS:
            raise PromptError(f"tools must hold from 1 to {MAX_TOOLS} tools, not {len(self.offered)}", "tools")
        names = [tool.name for tool in self.offered]
        if twice := next((name for name in names if names.count(name) > 1), None):
            raise PromptError(f"tools holds two tools named {twice!r}", "tools")
        if self.named is not None and self.named not in names:
            raise PromptError(f"tool_choice names {self.named!r}, which is not among the tools", "tool_choice")

    @property
    def must_call(self) -> bool:
        return self.required or self.named is not None

    @property
    def callable(self) -> list[Tool]:
        return [tool for tool in self.offered if self.named in (None, tool.name)]
