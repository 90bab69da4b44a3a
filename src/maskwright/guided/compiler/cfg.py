"""Splits a character-level context-free grammar into lexemes and the rules over them.

The core is fastest inside a lexeme, so regular parts are merged into lexemes. But each lexer state that allows most
tokens costs a walk of the token trie. So a loop over a large character class gets its own lexeme, whose masks are
shared by all grammars with the same loop.
"""

import graphlib
from contextlib import suppress
from enum import IntEnum
from typing import Any

from maskwright.guided.compiler.expressions import NOTHING, Expr, alt, cat, lexeme, repeat, rule

NO_TOKENS = "tokens cannot be named; write their text in quotes"

_ATOMS = ("chars", "lexeme", "rule")
_WIDE_SET = 20  # characters; low enough that [a-z] is wide
_LONG_LOOP = 4
_MAX_INLINED_DEPTH = 16
_HEAD, _TAIL = 0, -1


def reference(name: str) -> Expr:
    return ("reference", name)


def to_rules(bodies: dict[str, Expr], start: str, first_rule: int = 0) -> list[Expr]:
    """`bodies` are expressions over characters, lexemes, rules and references. Every reference must be defined."""
    return _Cutter(bodies, first_rule).rules(start)


class _Shape(IntEnum):
    NARROW = 0
    WIDE = 1  # contains a large character class
    LOOP = 2  # is a long or unbounded repeat of a WIDE expression
    MIXED = 3  # contains a LOOP, a lexeme or a rule reference


class _Cutter:
    def __init__(self, bodies: dict[str, Expr], first_rule: int) -> None:
        self._first_rule = first_rule
        self._bodies = {name: _as_loop(name, body) for name, body in bodies.items()}
        self._inlined: dict[str, Expr] = {}
        self._shapes: dict[int, _Shape] = {}
        self._cut: dict[int, Expr] = {}
        self._indices: dict[str, int] = {}
        self._names: list[str] = []
        self._inline_regular_rules()

    def rules(self, start: str) -> list[Expr]:
        self._call(start)
        return [self._lexemes(self._bodies[name]) for name in self._names]  # the list grows as rules are called

    def _call(self, name: str) -> Expr:
        if name not in self._indices:
            self._indices[name] = self._first_rule + len(self._names)
            self._names.append(name)
        return rule(self._indices[name])

    def _inline_regular_rules(self) -> None:
        """Inlines each rule that reaches no recursive rule, up to `_MAX_INLINED_DEPTH` levels."""
        order = graphlib.TopologicalSorter({name: _references(body) for name, body in self._bodies.items()})
        with suppress(graphlib.CycleError):  # it still yields the rules that lead to no cycle
            order.prepare()
        for _ in range(_MAX_INLINED_DEPTH):
            for name in order.get_ready():
                self._inlined[name] = self._bodies[name] = self._substitute(self._bodies[name])
                order.done(name)
        for name in self._bodies.keys() - self._inlined.keys():
            self._bodies[name] = self._substitute(self._bodies[name])

    def _substitute(self, body: Expr) -> Expr:
        if isinstance(body, str) or body[0] in _ATOMS:
            return body
        if body[0] == "reference":
            return self._inlined.get(body[1], body)
        if body[0] == "repeat":
            return repeat(self._substitute(body[1]), *body[2:])
        return (body[0], *map(self._substitute, body[1:]))

    def _shape(self, body: Expr) -> _Shape:
        if isinstance(body, str):
            return _Shape.NARROW
        if id(body) not in self._shapes:
            self._shapes[id(body)] = self._find_shape(body)
        return self._shapes[id(body)]

    def _find_shape(self, body: tuple[Any, ...]) -> _Shape:
        kind, *parts = body
        if kind in ("reference", "lexeme", "rule"):
            return _Shape.MIXED
        if kind == "chars":
            return _Shape(sum(parts[1::2]) - sum(parts[::2]) >= _WIDE_SET)
        inner = max(map(self._shape, parts[:1] if kind == "repeat" else parts), default=_Shape.NARROW)
        is_long = kind == "repeat" and (parts[2] is None or parts[2] >= _LONG_LOOP)
        if is_long and (inner == _Shape.WIDE or (inner >= _Shape.LOOP and self._runs_together(parts[0]))):
            return _Shape.LOOP
        return _Shape.MIXED if inner >= _Shape.LOOP else inner

    def _runs_together(self, body: Expr) -> bool:
        """Whether `body` is loops with no required separator, so that a token could be cut into lexemes anywhere."""
        parts = body[1:] if isinstance(body, tuple) and body[0] == "cat" else [body]
        return all(
            self._shape(part) == _Shape.LOOP or (self._shape(part) < _Shape.LOOP and _is_optional(part))
            for part in parts
        )

    def _lexemes(self, body: Expr) -> Expr:
        if self._shape(body) != _Shape.MIXED:
            return lexeme(body)
        if id(body) not in self._cut:
            self._cut[id(body)] = self._cut_mixed(*body)
        return self._cut[id(body)]

    def _cut_mixed(self, kind: str, *parts: Expr) -> Expr:
        if kind == "reference":
            return self._call(str(parts[0]))
        if kind in ("lexeme", "rule"):
            return (kind, *parts)
        if kind == "repeat":
            return (kind, self._lexemes(parts[0]), *parts[1:])
        if kind == "cat":
            return cat(*self._sequence(parts))
        small = [part for part in parts if self._shape(part) < _Shape.LOOP]
        large = [self._lexemes(part) for part in parts if self._shape(part) >= _Shape.LOOP]
        return alt(*large, lexeme(alt(*small)))

    def _sequence(self, parts: tuple[Expr, ...]) -> list[Expr]:
        """A loop's lexeme absorbs the next literal character, so that few tokens cross the lexeme boundary."""
        done: list[Expr] = []
        run: list[Expr] = []
        after_loop = False
        for part in parts:
            shape = self._shape(part)
            if after_loop and isinstance(part, str):
                done.append(lexeme(cat(*run, part[:1])))
                run = [part[1:]]
            elif shape < _Shape.LOOP and not after_loop:
                run.append(part)
            else:
                done.append(lexeme(cat(*run)))
                run = [] if shape == _Shape.MIXED else [part]
                done += [self._lexemes(part)] if shape == _Shape.MIXED else []
            after_loop = shape == _Shape.LOOP
        return [*done, lexeme(cat(*run))]


def _is_optional(body: Expr) -> bool:
    return isinstance(body, tuple) and body[0] == "repeat" and body[2] == 0


def _as_loop(name: str, body: Expr) -> Expr:
    """Rewrites recursion at a rule's ends as loops.

    In an Earley parser, `a ::= x a | y` costs O(n) per token, so it becomes `x* y`. The ambiguous `a ::= a op a | y`
    costs O(n²), so it becomes `y (op y)*`, where any other recursion at one end gives the operand prefixes or suffixes.
    """
    again, last = _split(name, body, _TAIL)
    if again is NOTHING:
        return body
    infix, prefix = _split(name, again, _HEAD)
    if infix is NOTHING:
        return cat(repeat(again), last)
    suffix, atom = _split(name, last, _HEAD)
    operand = cat(repeat(prefix), atom, repeat(suffix))
    return cat(operand, repeat(cat(infix, operand)))


def _split(name: str, body: Expr, end: int) -> tuple[Expr, Expr]:
    """Splits `body` into (what stands beside a call of `name` at that `end`, the alternatives with no such call)."""
    if isinstance(body, str) or body is NOTHING:
        return NOTHING, body
    kind, *parts = body
    if kind == "reference" and parts == [name]:
        return "", NOTHING
    if kind == "cat":
        beside, other = (
            cat(*parts[:end], half) if end else cat(half, *parts[1:]) for half in _split(name, parts[end], end)
        )
        return beside, other
    if kind == "alt" or (kind == "repeat" and parts[1:] == [0, 1]):
        splits = [_split(name, option, end) for option in (parts if kind == "alt" else [parts[0], ""])]
        return alt(*(beside for beside, _ in splits)), alt(*(other for _, other in splits))
    return NOTHING, body


def _references(body: Expr) -> set[str]:
    if isinstance(body, str) or body[0] in _ATOMS:
        return set()
    if body[0] == "reference":
        return {body[1]}
    return set().union(*map(_references, body[1:2] if body[0] == "repeat" else body[1:]))


def place(text: str, offset: int) -> str:
    """Formats `offset` as a 1-based `line:column`."""
    line_start = text.rfind("\n", 0, offset) + 1
    return f"{text.count(chr(10), 0, offset) + 1}:{offset - line_start + 1}"
