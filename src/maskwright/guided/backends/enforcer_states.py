"""Wraps lm-format-enforcer's parsers with memoisation, a time limit and the JSON whitespace policy.

The library's trie walk runs on the engine's thread, so recurring states are cached and a slow walk fails its request.
The whitespace policy is applied here, since the library can only limit the length of a run.
"""

import time
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from copy import copy
from typing import Any, Self

from maskwright.guided.backends.library import MAX_BLANKS
from maskwright.guided.errors import ConstraintError
from maskwright.guided.masks import Mask

STEP_LIMIT_S = 1.0
"""The CPU time allowed for one mask."""

_BLANKS = frozenset(" \t\n\r")
_CONTROLS = frozenset(map(chr, range(0x20)))
_deadline: ContextVar[float] = ContextVar("deadline")


class _Escape(BaseException):
    """Carries an error out of the trie walk, which would catch an `Exception` and force the end of the text."""


@contextmanager
def walking() -> Iterator[None]:
    _deadline.set(time.thread_time() + STEP_LIMIT_S)
    try:
        yield
    except _Escape as escape:
        raise escape.args[0] from None


class State:
    """A library parser with its cached mask and transitions. The trie walk calls its public methods."""

    def __init__(self, parser: Any) -> None:
        self._parser = parser
        self._twins: dict[Hashable, Self] = {}
        self.mask: Mask | None = None
        self._allowed: frozenset[str] | None = None
        self._next: dict[str, Self] = {}

    def add_character(self, character: str) -> Self:
        if known := self._next.get(character):
            return known
        try:
            if time.thread_time() > _deadline.get():
                raise ConstraintError(f"lm-format-enforcer took more than {STEP_LIMIT_S:g} s for one token")
            following = copy(self)
            following.mask, following._allowed, following._next = None, None, {}
            following._read(character)
            if (key := following._twin_key()) is None:
                following._twins = {}
            else:
                following = self._next[character] = self._twins.setdefault(key, following)
        except Exception as error:
            raise _Escape(error) from None
        return following

    def get_allowed_characters(self) -> frozenset[str]:
        if self._allowed is None:
            try:
                self._allowed = self._characters()
            except Exception as error:
                raise _Escape(error) from None
        return self._allowed

    def can_end(self) -> bool:
        return bool(self._parser.can_end())

    def shortcut_key(self) -> Hashable:
        return self._parser.shortcut_key()

    def cache_key(self) -> None:
        """Disables the library's cache, which would last for only one walk. `mask` replaces it."""

    def _read(self, character: str) -> None:
        self._parser = self._parser.add_character(character)

    def _characters(self) -> frozenset[str]:
        return frozenset(self._parser.get_allowed_characters())

    def _twin_key(self) -> Hashable:
        """A key shared by equivalent states, or None. It is valid only within a run of states that all have keys."""
        return self._parser.cache_key()


class JsonState(State):
    def __init__(self, parser: Any, whitespace: str) -> None:
        super().__init__(parser)
        self._whitespace = whitespace
        self._in_string = self._is_escaped = False
        self._last = ""  # the last character outside strings that is not whitespace
        self._blanks = 0

    def _read(self, character: str) -> None:
        super()._read(character)
        if self._in_string:
            self._in_string = self._is_escaped or character != '"'
            self._is_escaped = character == "\\" and not self._is_escaped
        elif character in _BLANKS:
            self._blanks += 1
        else:
            self._in_string, self._last, self._blanks = character == '"', character, 0

    def _characters(self) -> frozenset[str]:
        allowed = super()._characters()
        if self._in_string:
            return allowed - _CONTROLS
        if self._last == ",":  # the library would allow a trailing comma
            allowed -= {"}", "]"}
        if self._whitespace == "spaced" and self._last in (",", ":") and not self._blanks:
            return frozenset(" ")
        is_inside = self._last and not self.can_end()
        may_pause = self._whitespace == "any" or (self._whitespace == "bounded" and is_inside)
        is_at_limit = self._whitespace == "bounded" and self._blanks >= MAX_BLANKS
        return allowed if may_pause and not is_at_limit else allowed - _BLANKS

    def _twin_key(self) -> Hashable:
        """Inside a string with a pattern, only the pattern's state matters."""
        stack = getattr(self._parser, "object_stack", None) if self._in_string else None
        if stack and (regex := getattr(stack[-1], "regex_parser", None)):
            return regex.current_state, not stack[-1].parsed_string
        return None
