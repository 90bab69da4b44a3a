"""Finds the values in JSON text, with their paths and byte offsets, while the text is still being written."""

import json
import re
from collections.abc import Iterator
from typing import NamedTuple

Path = tuple[str | int, ...]

_LEXEME = re.compile(rb'[\s,:]*+("(?:[^"\\]++|\\.)*+(?P<closed>")?|[][{}]|[^][{}\s,:"]++)', re.DOTALL)


class Container(NamedTuple):
    """An object or array that is open, and how far it has come."""

    parent: "Container | None"
    start: int
    is_object: bool
    settled: int
    """The offset after its last whole member, or else after its bracket."""
    length: int = 0
    """How many whole members it has."""
    key: str | None = None
    """The key whose value is due."""
    key_start: int = 0

    @property
    def step(self) -> str | int | None:
        """The key or index of the member that is being written. None until an object's key is whole."""
        return self.key if self.is_object else self.length

    @property
    def record(self) -> "Container":
        """Itself if it is an object, else what holds it: the items of a list belong to the record around it."""
        return self if self.is_object or self.parent is None else self.parent


class Value(NamedTuple):
    """A value's span, and its container as that was before the value ended."""

    container: Container | None
    start: int
    end: int

    @property
    def path(self) -> Path:
        return path_in(self.container)


def path_in(container: Container | None) -> Path:
    """The path of the member that is being written in `container`, or of `container` itself while it awaits a key."""
    steps = []
    while container is not None:
        if (step := container.step) is not None:
            steps.append(step)
        container = container.parent
    return tuple(reversed(steps))


class JsonScanner:
    """Scans one JSON document from `position`. It trusts the text to be a prefix of valid JSON, as guided text is."""

    def __init__(self, position: int = 0, container: Container | None = None) -> None:
        self.position = position
        self.container = container
        self.is_done = False
        self.open_value: Value | None = None
        """The string, number or literal in which the last scan ended. Keys do not count."""

    @classmethod
    def before(cls, value: Value) -> "JsonScanner":
        """A scanner that has not yet read the member that `value` belongs to."""
        container = value.container
        return cls(container.settled, container._replace(key=None)) if container else cls(value.start)

    def scan(self, text: bytes | bytearray, final: bool = False) -> Iterator[Value]:
        """Yields each value that has ended since the last scan. Only with `final` may a number end with the text."""
        self.open_value = None
        while not self.is_done and (found := _LEXEME.match(text, self.position)):
            (start, end), container = found.span(1), self.container
            is_key = container is not None and container.step is None
            if text[start] in b"[{":
                self.position, self.container = end, Container(container, start, text[start] == ord("{"), end)
            elif text[start] in b"]}":
                yield self._end(Value(container.parent, container.start, end) if container else Value(None, start, end))
            elif not found["closed"] and (text[start] == ord('"') or (end == len(text) and not final)):
                self.open_value = None if is_key else Value(container, start, len(text))
                return
            elif container and is_key:
                self.position, self.container = end, container._replace(key=json.loads(found[1]), key_start=start)
            else:
                yield self._end(Value(container, start, end))

    def _end(self, value: Value) -> Value:
        container = value.container
        self.position, self.is_done = value.end, container is None
        self.container = container and container._replace(settled=value.end, length=container.length + 1, key=None)
        return value
