"""A description of a model's tool-call format. The guide, the parser and the final check are all made from it."""

import json
import re
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

NAME, INDEX, ID = "\0n", "\0i", "\0d"
"""The slots of a head: the tool's name, the call's number, and an id that the model makes up."""
SLOT = re.compile("(\0.)")
SLOT_PATTERNS = {INDEX: r"[0-9]{1,3}", ID: r"[0-9A-Za-z_-]{1,40}"}

PYTHON_LITERALS = {"true": "True", "false": "False", "null": "None"}
_TYPE_NAMES = {str: "string", bool: "boolean", type(None): "null", list: "array", dict: "object"}


def type_name(value: Any) -> str:
    return _TYPE_NAMES.get(type(value), "number")


class Pairs(NamedTuple):
    """Arguments that are not a JSON object. Each is its key, an infix, its value and `end`.

    A string is raw: it has no escapes, and runs to its terminator. Other values are JSON.
    """

    opening: str
    separator: str
    closing: str
    empty: str
    """All that is written for no arguments."""
    infixes: Mapping[str, str]
    """By the value's JSON type, since some formats name that."""
    end: str
    quote: str = ""
    """Stands around a string. If it is one character, a JSON string is allowed too."""
    wrapper: tuple[str, str] | None = None
    """May stand around a string, as CDATA's delimiters do."""
    is_deep: bool = False
    """Whether nested objects also have bare keys and raw strings, as in Gemma 4."""
    is_python: bool = False
    """Whether `True`, `False` and `None` are allowed."""

    @property
    def terminator(self) -> str:
        return self.quote + self.end

    @property
    def is_typed(self) -> bool:
        """Whether the text tells a string from other values. If not, only the schema tells `7` from `"7"`."""
        return bool(self.quote) or list(self.infixes.values()).count(self.infixes["string"]) == 1

    @property
    def key_end(self) -> str:
        """The start that all infixes share."""
        first, last = min(self.infixes.values()), max(self.infixes.values())
        return next(first[:size] for size in range(len(first), -1, -1) if last.startswith(first[:size]))

    def write(self, arguments: Mapping[str, Any]) -> str:
        pairs = (
            f"{key}{self.infixes[type_name(value)]}{self._value(value)}{self.end}" for key, value in arguments.items()
        )
        return f"{self.opening}{self.separator.join(pairs)}{self.closing}" if arguments else self.empty

    def _value(self, value: Any) -> str:
        if isinstance(value, str) and not (len(self.quote) == 1 and (self.quote in value or self.quote == '"')):
            return f"{self.quote}{value}{self.quote}"
        if self.is_deep and isinstance(value, list):
            return f"[{','.join(map(self._value, value))}]"
        if self.is_deep and isinstance(value, dict):
            return "{" + ",".join(f"{key}:{self._value(item)}" for key, item in value.items()) + "}"
        return to_json(value)


class CallSyntax(NamedTuple):
    """A reply is calls, or `header` and content, which calls may follow. A call is a head and its arguments."""

    heads: tuple[str, ...]
    """The ways to start a reply with a call. A required call has the first, which is the template's."""
    next_head: str | None
    """From one call's arguments to the next one's. None if a reply has only one call."""
    closings: tuple[str, ...]
    """The ways to end the last call, shortest first."""
    marker: str = ""
    """Ends the content. If empty, content runs to the end of the reply."""
    head_after_content: str = ""
    """It starts with `marker`. If empty, only a whole reply can be calls."""
    header: str = ""
    footer: str = ""
    """Ends content that no call follows, where a stop token does not. It starts with `marker`."""
    pairs: Pairs | None = None
    """None if the arguments are a JSON object."""

    @classmethod
    def inline(cls, head: str, next_head: str | None, closing: str, marker: str = "") -> "CallSyntax":
        """A format whose calls are the same with and without content before them."""
        return cls((head,), next_head, (closing,), marker, head if marker else "")

    @property
    def markup(self) -> str:
        """All the literal text that a guided reply may hold."""
        texts = [*self.heads, self.next_head or "", *self.closings, self.head_after_content, self.header, self.footer]
        if pairs := self.pairs:
            texts += [pairs.opening, pairs.separator, pairs.closing, pairs.empty, pairs.terminator]
            texts += [*pairs.infixes.values(), *(pairs.wrapper or ())]
        return "\0".join(texts)

    def write(self, calls: Iterable[tuple[str, Any]]) -> str:
        """Formats (name, arguments) pairs as a reply."""
        written: list[str] = []
        for index, (name, arguments) in enumerate(calls):
            head = (self.next_head or self.closings[0] + self.heads[0]) if index else self.heads[0]
            written.append(head.replace(INDEX, str(index)).replace(ID, f"call{index}").replace(NAME, name))
            written.append(self.pairs.write(arguments) if self.pairs else to_json(arguments))
        return "".join(written) + self.closings[0]


def any_of(texts: Iterable[str]) -> str:
    """A regex that matches the longest of `texts` that it can. With no texts it matches nothing."""
    return "|".join(map(re.escape, sorted(texts, key=len, reverse=True))) or "(?!)"


def to_json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)
