"""A streaming parser that splits a guided reply into content and tool calls."""

from collections.abc import Iterable, Iterator, Mapping
from functools import partial
from typing import Any, NamedTuple

from regex import escape

from maskwright.guided.calls.arguments import ArgumentParser
from maskwright.guided.calls.stream import Parsing, TextStream
from maskwright.guided.calls.syntax import NAME, SLOT, SLOT_PATTERNS, CallSyntax
from maskwright.guided.calls.value_types import ValueTypes


class Piece(NamedTuple):
    """A parsed fragment: content if `call` is None, else part of the JSON arguments of the call with that index."""

    text: str
    call: int | None = None
    name: str | None = None
    """Set only in a call's first piece."""
    start: int = 0
    """The offset in the reply of the characters that it comes from."""


class CallReader:
    """Parses text that was constrained to `syntax`. `tools` maps each name to the schema of its parameters.

    With `is_free`, the content is free text, which the marker ends. Otherwise it runs to the end of the reply.
    """

    def __init__(self, syntax: CallSyntax, tools: Mapping[str, Any], is_free: bool, must_call: bool) -> None:
        self._syntax, self._tools = syntax, tools
        self._marker = syntax.marker if is_free else ""
        self._must_call = must_call
        self._stream = TextStream()
        self._endings: tuple[str, ...] = ()
        self._parser = self._reply()

    def read(self, text: str, final: bool) -> Iterator[Piece]:
        self._stream.extend(text, final)
        return iter(partial(next, self._parser, None), None)

    @property
    def is_whole(self) -> bool:
        """Whether the text that was read ends where a reply may."""
        return self._stream.unread in self._endings

    def _reply(self) -> Parsing[Piece, None]:
        syntax, stream = self._syntax, self._stream
        name = yield from self._head(syntax.heads)
        if name is None and not self._must_call and not self._is_cut_call():
            yield from stream.expect(syntax.header)
            self._endings = ("",)
            end = rf"(?<!\s)\s*{escape(self._marker)}" if self._marker else "(?!)"
            found = yield from stream.emit_until(end, lambda text: Piece(text, start=stream.offset))
            stream.skip(len(found) - len(self._marker))
            self._endings = (syntax.footer,)
            name = yield from self._head([syntax.head_after_content])
        index = 0
        while name is not None:
            self._endings = ()
            yield from self._call(index, name)
            self._endings, index = syntax.closings, index + 1
            name = yield from self._head([syntax.next_head])

    def _is_cut_call(self) -> bool:
        """Whether the reply has ended inside its first head, past the marker."""
        text, marker = self._stream.unread, self._syntax.marker
        heads = (head.replace(NAME, name) for head in self._syntax.heads for name in self._tools)
        return bool(marker) and text.startswith(marker) and any(head.startswith(text) for head in heads)

    def _head(self, heads: Iterable[str | None]) -> Parsing[Piece, str | None]:
        """Consumes one of `heads` if it comes next, and returns the tool's name."""
        pairs = self._syntax.pairs
        # A head may end with the name, so only the start of the arguments tells `get` from `get_time`.
        start = f"{escape(pairs.opening)}|{escape(pairs.empty)}" if pairs else r"\{"
        patterns = "|".join(self._pattern(head) for head in heads if head) or "(?!)"
        if found := (yield from self._stream.peek(f"(?P<head>{patterns})(?:{start})")):
            self._stream.skip(len(found["head"]))
        return found["name"] if found else None

    def _pattern(self, head: str) -> str:
        parts = SLOT.split(head)
        patterns = [SLOT_PATTERNS.get(part) or ("(?P=name)" if part == NAME else escape(part)) for part in parts]
        patterns[parts.index(NAME)] = f"(?P<name>{'|'.join(map(escape, self._tools))})"
        return "".join(patterns)

    def _call(self, index: int, name: str) -> Parsing[Piece, None]:
        stream, pairs = self._stream, self._syntax.pairs
        yield Piece("", index, name, stream.offset)
        parser = ArgumentParser(stream, lambda text: Piece(text, index, start=stream.offset))
        yield from parser.pairs(pairs, ValueTypes(self._tools[name])) if pairs else parser.container()
