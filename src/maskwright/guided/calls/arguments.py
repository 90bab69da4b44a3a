"""Streams a call's arguments as JSON, whatever their syntax."""

from collections.abc import Callable
from typing import Generic, TypeVar

from regex import escape

from maskwright.guided.calls.stream import Parsing, TextStream
from maskwright.guided.calls.syntax import PYTHON_LITERALS, Pairs, any_of, to_json
from maskwright.guided.calls.value_types import ValueTypes, json_patterns

T = TypeVar("T")

_JSON_OF_LITERAL = {python: text for text, python in PYTHON_LITERALS.items()}
_LITERAL = "|".join(_JSON_OF_LITERAL)


class ArgumentParser(Generic[T]):
    """Parses guided text. `emit` gets each piece of JSON while `stream` stands at the text that it comes from."""

    def __init__(self, stream: TextStream, emit: Callable[[str], T]) -> None:
        self._stream, self._emit = stream, emit

    def container(self, quote: str = "") -> Parsing[T, None]:
        """An array or object. With a `quote`, its strings are raw and its keys are bare."""
        stream, brackets = self._stream, []
        marks = rf"[][{{}}]|{_LITERAL}|" + (f",|{escape(quote)}" if quote else '"')
        while True:
            mark = yield from stream.emit_until(marks, self._emit)
            if mark == (quote or '"'):
                yield from self._raw_string(quote, quote) if quote else self._json_string()
                continue
            yield from self._copy(mark, _JSON_OF_LITERAL.get(mark))
            if mark in "[{":
                brackets.append(mark)
            elif mark in "]}":
                brackets.pop()
                if not brackets:
                    return
            if quote and mark in "{," and brackets[-1] == "{" and not (yield from stream.peek("}")):
                yield self._emit(to_json((yield from stream.take_until(":"))))

    def pairs(self, pairs: Pairs, types: ValueTypes) -> Parsing[T, None]:
        stream, lead = self._stream, "{"
        if (yield from stream.accept(pairs.empty)):
            yield self._emit("{}")
            return
        yield from stream.expect(pairs.opening)
        infixes = any_of(set(pairs.infixes.values()))
        while True:
            key = yield from stream.take_until(escape(pairs.key_end))
            while not (infix := (yield from stream.peek(infixes))):
                yield None
            stream.skip(len(infix[0]))
            yield self._emit(f"{lead}{to_json(key)}: ")
            if (yield from self._is_raw(pairs, infix[0], types.of(key))):
                is_wrapped = pairs.wrapper and (yield from stream.peek(escape(pairs.wrapper[0])))
                before, after = pairs.wrapper if pairs.wrapper and is_wrapped else ("", "")
                yield from self._raw_string(pairs.quote + before, after + pairs.terminator)
            else:
                yield from self._value(pairs)
                yield from stream.expect(pairs.end)
            if (yield from stream.accept(pairs.closing)):
                yield self._emit("}")
                return
            yield from stream.expect(pairs.separator)
            lead = ", "

    def _is_raw(self, pairs: Pairs, infix: str, types: frozenset[str]) -> Parsing[T, bool]:
        if pairs.quote:
            return pairs.quote != '"' and bool((yield from self._stream.peek(escape(pairs.quote))))
        if pairs.is_typed or "string" not in types:
            return pairs.is_typed and infix == pairs.infixes["string"]
        scalars, starts = json_patterns(types, pairs.is_python)
        others = [*(f"(?:{scalar}){escape(pairs.end)}" for scalar in scalars), *starts]
        return not (others and (yield from self._stream.peek("|".join(others))))

    def _value(self, pairs: Pairs) -> Parsing[T, None]:
        stream = self._stream
        if (yield from stream.peek('"')):
            yield from self._json_string()
        elif (yield from stream.peek(r"[\[{]")):
            yield from self.container(pairs.quote if pairs.is_deep else "")
        elif scalar := (yield from stream.peek(r"([-+.0-9A-Za-z]+)[^-+.0-9A-Za-z]")):
            yield from self._copy(scalar[1], _JSON_OF_LITERAL.get(scalar[1]))

    def _json_string(self) -> Parsing[T, None]:
        yield from self._copy('"')
        while (mark := (yield from self._stream.emit_until(r'\\.|"', self._emit))) != '"':
            yield from self._copy(mark)
        yield from self._copy('"')

    def _raw_string(self, opening: str, terminator: str) -> Parsing[T, None]:
        yield from self._copy(opening, '"')
        yield from self._stream.emit_until(escape(terminator), lambda text: self._emit(to_json(text)[1:-1]))
        yield from self._copy(terminator, '"')

    def _copy(self, text: str, as_json: str | None = None) -> Parsing[T, None]:
        """Consumes `text`, which has been seen to come next."""
        piece = self._emit(as_json or text)
        self._stream.skip(len(text))
        yield piece
