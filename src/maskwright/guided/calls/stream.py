"""A cursor over text that arrives in chunks, for parsers that are written as generators."""

from collections.abc import Callable, Generator
from typing import TypeVar

import regex

T = TypeVar("T")
R = TypeVar("R")
Parsing = Generator[T | None, None, R]
"""Yields results, or None to wait for more text."""


class TextStream:
    """No method's result depends on where the chunks were cut."""

    def __init__(self) -> None:
        self.is_final = False
        self._text = ""
        self._at = 0
        self._dropped = 0

    def extend(self, text: str, final: bool) -> None:
        self._dropped += self._at
        self._text, self._at, self.is_final = self._text[self._at :] + text, 0, final

    @property
    def offset(self) -> int:
        """How many characters have been consumed."""
        return self._dropped + self._at

    @property
    def unread(self) -> str:
        return self._text[self._at :]

    def skip(self, length: int) -> None:
        self._at += length

    def peek(self, pattern: str) -> Parsing[T, regex.Match[str] | None]:
        """Waits until it is known whether `pattern` matches here. More text must not be able to lengthen a match."""
        while (found := regex.match(pattern, self._text, pos=self._at, partial=not self.is_final)) and found.partial:
            yield None
        return found

    def accept(self, text: str) -> Parsing[T, bool]:
        """Consumes `text` if it comes next."""
        while not self.is_final and len(self._text) - self._at < len(text) and text.startswith(self.unread):
            yield None
        if is_next := self._text.startswith(text, self._at):
            self.skip(len(text))
        return is_next

    def expect(self, text: str) -> Parsing[T, None]:
        """Consumes `text`. If that never comes, the parse ends here."""
        while not (yield from self.accept(text)):
            yield None

    def take_until(self, pattern: str) -> Parsing[T, str]:
        """Consumes and returns the text before the first match of `pattern`."""
        while not (found := regex.search(pattern, self._text, pos=self._at)):
            yield None
        return self._take(found.start())

    def emit_until(self, pattern: str, emit: Callable[[str], T]) -> Parsing[T, str]:
        """Emits the text before the first match of `pattern` as it arrives. Returns the match, still unread."""
        while True:
            found = regex.search(pattern, self._text, pos=self._at, partial=not self.is_final)
            end = found.start() if found else len(self._text)
            if end > self._at:
                result = emit(self._text[self._at : end])
                self._at = end
                yield result
            if found and not found.partial:
                return found[0]
            yield None

    def _take(self, end: int) -> str:
        taken, self._at = self._text[self._at : end], end
        return taken
