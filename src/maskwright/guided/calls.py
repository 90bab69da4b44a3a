"""The syntax of tool calls, and a streaming parser that splits a reply into content and calls."""

import re
from collections.abc import Collection, Iterable, Iterator
from typing import NamedTuple

_JSON_MARK = re.compile(r'\\.?|["\[\]{}]', re.DOTALL)


class CallSyntax(NamedTuple):
    """A call is name + `middle` + arguments. `opening`, `between` and `closing` wrap and separate the calls."""

    opening: str
    middle: str
    between: str | None
    """None if the format allows only one call per reply."""
    closing: str
    marker: str = ""
    """The prefix of `opening` that triggers a call in free text. If empty, only a whole reply can be a call."""

    def write(self, calls: Iterable[tuple[str, str]]) -> str:
        """Formats (name, JSON arguments) pairs as tool calls."""
        written = (f"{name}{self.middle}{arguments}" for name, arguments in calls)
        return f"{self.opening}{(self.between or self.closing + self.opening).join(written)}{self.closing}"


class Piece(NamedTuple):
    """A parsed fragment: content if `call` is None, else part of the arguments of the call with that index."""

    text: str
    call: int | None = None
    name: str | None = None
    """Set only in a call's first piece."""


class CallReader:
    """Incrementally parses text that was constrained to `syntax`. The result does not depend on the chunking.

    With `after_text`, calls may follow content. Otherwise the first characters decide between content and calls.
    """

    def __init__(self, syntax: CallSyntax, names: Collection[str], after_text: bool, must_call: bool) -> None:
        self._syntax = syntax
        self._names = names
        self._must_call = must_call
        self._unread = ""
        self._calls = 0
        self._before_name = syntax.opening
        self._depth = 0
        self._in_string = False
        self._state = self._prose if after_text else self._start

    def read(self, text: str, final: bool) -> Iterator[Piece]:
        self._unread += text
        state = None
        while state != self._state:
            state = self._state
            yield from (piece for piece in state(final) if piece.text or piece.name)

    def _take(self, length: int) -> str:
        taken, self._unread = self._unread[:length], self._unread[length:]
        return taken

    def _heads(self) -> dict[str, str]:
        return {f"{self._before_name}{name}{self._syntax.middle}": name for name in self._names}

    def _start(self, final: bool) -> Iterable[Piece]:
        heads = self._heads()
        if self._must_call or self._unread.startswith(tuple(heads)):
            self._state = self._name
        elif final or not any(head.startswith(self._unread) for head in heads):
            is_cut_call = self._syntax.marker and any(head.startswith(self._unread) for head in heads)
            self._state = self._name if is_cut_call and self._syntax.marker in self._unread else self._content
        return ()

    def _content(self, final: bool) -> Iterator[Piece]:
        yield Piece(self._take(len(self._unread)))

    def _prose(self, final: bool) -> Iterator[Piece]:
        """Yields content, buffering a partial marker and any trailing whitespace, which is dropped before a call."""
        marker, unread = self._syntax.marker, self._unread
        if (end := unread.find(marker)) >= 0:
            self._state = self._name
            yield Piece(self._take(end).rstrip())
        elif final:
            yield Piece(self._take(len(unread)))
        else:
            starts = range(max(0, len(unread) - len(marker)), len(unread) + 1)
            end = next(at for at in starts if marker.startswith(unread[at:]))
            yield Piece(self._take(len(unread[:end].rstrip())))

    def _name(self, final: bool) -> Iterator[Piece]:
        for head, name in self._heads().items():
            if self._unread.startswith(head):
                self._take(len(head))
                self._calls += 1
                self._state = self._arguments
                yield Piece("", self._calls - 1, name)
                return

    def _arguments(self, final: bool) -> Iterator[Piece]:
        end = len(self._unread)
        for found in _JSON_MARK.finditer(self._unread):
            if found[0] == "\\" and not final:  # the escaped character is in the next chunk
                end = found.start()
            elif found[0] == '"':
                self._in_string = not self._in_string
            elif not self._in_string:
                self._depth += 1 if found[0] in "[{" else -1
                if self._depth == 0:
                    end, self._state = found.end(), self._name
                    self._before_name = self._syntax.between or self._syntax.opening
                    break
        yield Piece(self._take(end), self._calls - 1)
