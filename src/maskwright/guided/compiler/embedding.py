"""Rewrites a regex's or a grammar's rules for use inside a string of a tool call."""

from collections.abc import Sequence
from typing import Any

from maskwright.guided.calls.syntax import to_json
from maskwright.guided.compiler.charsets import JSON_UNESCAPED
from maskwright.guided.compiler.expressions import ANY_CHAR, Expr, all_of, alt, chars, negate, repeat, without
from maskwright.guided.errors import ConstraintError

_ESCAPED = [*range(0x20), ord('"'), ord("\\")]


def in_json_string(rules: Sequence[Expr]) -> list[Expr]:
    """Each character that JSON must escape is matched in its shortest escape."""
    return list(map(_Escaper().rewrite, rules))


def in_raw_string(rules: Sequence[Expr], terminator: str) -> list[Expr]:
    """No lexeme may hold the terminator. One that is spelled across lexemes is left to the final check."""
    return list(map(_Barrer(terminator).rewrite, rules))


class _Rewriter:
    """Rewrites each node of a DAG once."""

    def __init__(self) -> None:
        self._done: dict[int, Expr] = {}

    def rewrite(self, expression: Expr) -> Expr:
        if id(expression) not in self._done:
            self._done[id(expression)] = self._rewrite(expression)
        return self._done[id(expression)]

    def _rewrite(self, expression: Any) -> Expr:
        if isinstance(expression, str):
            return expression
        kind, *parts = expression
        if kind in ("members", "spans", "multiple") or (kind == "lexeme" and parts[1:] != ["text", False, 0, None]):
            raise ConstraintError("%json cannot be enforced in a tool's text: make it a function")
        if kind in ("repeat", "lexeme"):
            return (kind, self.rewrite(parts[0]), *parts[1:])
        return (kind, *parts) if kind in ("rule", "chars") else (kind, *map(self.rewrite, parts))


class _Escaper(_Rewriter):
    def _rewrite(self, expression: Any) -> Expr:
        if isinstance(expression, str):
            return to_json(expression)[1:-1]
        if expression[0] == "chars":
            ranges = list(zip(expression[1::2], expression[2::2], strict=True))
            escapes = (
                to_json(chr(code))[1:-1] for code in _ESCAPED if any(low <= code <= high for low, high in ranges)
            )
            kept = [(max(a, c), min(b, d)) for a, b in ranges for c, d in JSON_UNESCAPED if max(a, c) <= min(b, d)]
            return alt(*([chars(kept)] if kept else []), *escapes)
        if expression[0] == "not":  # a complement must hold only whole escapes
            return all_of(repeat(self.rewrite(ANY_CHAR)), negate(self.rewrite(expression[1])))
        return super()._rewrite(expression)


class _Barrer(_Rewriter):
    def __init__(self, terminator: str) -> None:
        super().__init__()
        self._allowed = without([terminator.strip()])

    def _rewrite(self, expression: Any) -> Expr:
        if expression[:1] == ("lexeme",) and expression[2:] == ("text", False, 0, None):
            return ("lexeme", all_of(expression[1], self._allowed), *expression[2:])
        return super()._rewrite(expression)
