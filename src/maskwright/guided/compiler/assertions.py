"""Eliminates a regex's backward assertions: `^`, `\\b` and look-behind.

The core only matches forwards, so each assertion is rewritten as an intersection with the expression before it.
"""

from typing import Any

from maskwright.guided.compiler.expressions import (
    ANY_CHAR,
    ANY_TEXT,
    NOTHING,
    Expr,
    all_of,
    alt,
    cat,
    look,
    negate,
    optional,
    repeat,
)
from maskwright.guided.compiler.limits import Meter
from maskwright.guided.errors import ConstraintError

START: Expr = ("start",)
END: Expr = look("")
END_OF_LAST_LINE: Expr = look(optional("\n"))  # Python's `$`

_SOME_TEXT = repeat(ANY_CHAR, 1)
_MAX_UNROLLED = 16
_VISIT_WORK = 6


def behind(text: Expr, present: bool = True) -> Expr:
    ending = cat(ANY_TEXT, text)
    return ("behind", ending if present else negate(ending))


def char_behind(assertion: Any) -> tuple[Expr, bool] | None:
    """For a look-behind of one character: its class, and whether that must be present."""
    is_negative = assertion[1][0] == "not"
    ending = assertion[1][1] if is_negative else assertion[1]
    text = ending[2] if ending[0] == "cat" else ""
    is_one_char = len(text) == 1 if isinstance(text, str) else text[0] == "chars"
    return (text, not is_negative) if is_one_char else None


def boundary(word_char: Expr, present: bool) -> Expr:
    word_next = cat(word_char, ANY_TEXT)
    return alt(
        cat(behind(word_char, not present), look(word_next)),
        cat(behind(word_char, present), look(negate(word_next))),
    )


def whole(pattern: Expr, looks_back: bool, meter: Meter) -> Expr:
    """Returns the expression for `re.fullmatch` semantics."""
    resolver = _Resolver(meter)
    return resolver.ending(resolver.after("", pattern) if looks_back else pattern, "")


def search(pattern: Expr, looks_back: bool, meter: Meter) -> Expr:
    """Returns the expression for `re.search` semantics."""
    resolver = _Resolver(meter)
    return resolver.ending(resolver.after(ANY_TEXT, pattern) if looks_back else cat(ANY_TEXT, pattern), ANY_TEXT)


def ends_in_look(pattern: Expr, meter: Meter) -> bool:
    """Whether a look-ahead can be the last thing that `pattern` matches."""
    meter.spend(_VISIT_WORK)
    kind, parts = _unpack(pattern)[0], _parts(pattern)
    if kind not in ("cat", "alt", "repeat"):
        return kind == "look"
    for part in reversed(parts):
        if ends_in_look(part, meter):
            return True
        if kind == "cat" and not _Resolver(meter).may_be_empty(part):
            break
    return False


def _unpack(pattern: Expr) -> tuple[Any, ...]:
    return ("text",) if isinstance(pattern, str) else pattern


def _parts(pattern: Expr) -> tuple[Expr, ...]:
    node = _unpack(pattern)
    return () if node[0] == "chars" else node[1:2] if node[0] == "repeat" else node[1:]


class _Resolver:
    def __init__(self, meter: Meter) -> None:
        self._meter = meter

    def ending(self, pattern: Expr, rest: Expr) -> Expr:
        """Concatenates `pattern` and `rest`. A final `$` is dropped along with `rest`, which avoids a look-ahead."""
        self._meter.spend(_VISIT_WORK)
        if pattern is END or (pattern is END_OF_LAST_LINE and rest == ""):
            return ""
        kind, parts = _unpack(pattern)[0], _parts(pattern)
        if kind == "cat":
            self._meter.spend(len(parts))
            return cat(*parts[:-1], self.ending(parts[-1], rest))
        if kind == "alt":
            return alt(*(self.ending(part, rest) for part in parts))
        return cat(pattern, rest)

    def after(self, before: Expr, pattern: Expr) -> Expr:
        """Concatenates `before` and `pattern`, resolving assertions against `before`, which starts at offset 0."""
        if before is NOTHING or not self._has(pattern, ("start", "behind")):
            return cat(before, pattern)
        kind, *parts = _unpack(pattern)
        if kind == "start":
            if before == "" or before is ANY_TEXT:
                return ""
            return all_of(before, "") if self.may_be_empty(before) else NOTHING
        if kind == "behind":
            if self._has(parts[0], ("start", "behind", "look")):
                raise ConstraintError("an assertion inside a look-behind is not supported")
            return all_of(before, parts[0])
        if kind == "alt":
            return alt(*(self.after(before, part) for part in parts))
        if kind == "cat":
            plain: list[Expr] = []
            for part in parts:
                if self._has(part, ("start", "behind")):
                    before, plain = self.after(cat(before, *plain), part), []
                else:
                    plain.append(part)
            return cat(before, *plain)
        if kind == "repeat":
            return self._repeat(before, *parts)
        if kind == "not":  # the body of a negative look-ahead at the start of the text
            return negate(self.after("", parts[0]))
        at_start = cat(self.after(before, START), look(self.after("", parts[0])))
        if before == "" or self._is_zero_width(before):
            return at_start
        return alt(at_start, cat(all_of(before, _SOME_TEXT), self._later(pattern)))

    def _repeat(self, before: Expr, part: Expr, least: int, most: int | None) -> Expr:
        rounds = [before]
        if most is not None and most <= _MAX_UNROLLED:
            for _ in range(most):
                rounds.append(self.after(rounds[-1], part))
            return alt(*rounds[least:])
        if self.may_be_empty(part):
            raise ConstraintError("an assertion inside a repeat that can match no text is not supported")
        more = repeat(self._later(part), max(least - 1, 0), None if most is None else most - 1)
        return alt(NOTHING if least else before, cat(self.after(before, part), more))

    def _later(self, pattern: Expr) -> Expr:
        """Specialises `pattern` for a position after the start, where `^` cannot match."""
        if not self._has(pattern, ("start", "behind")):
            return pattern
        kind, *parts = _unpack(pattern)
        if kind == "behind":
            raise ConstraintError(r"\b and look-behind are not supported inside a long repeat or a later look-ahead")
        if kind == "start":
            return NOTHING
        return repeat(self._later(parts[0]), *parts[1:]) if kind == "repeat" else (kind, *map(self._later, parts))

    def _has(self, pattern: Expr, kinds: tuple[str, ...]) -> bool:
        self._meter.spend(_VISIT_WORK)
        return not isinstance(pattern, str) and (
            pattern[0] in kinds or any(self._has(part, kinds) for part in _parts(pattern))
        )

    def _is_zero_width(self, pattern: Expr) -> bool:
        kind = _unpack(pattern)[0]
        return kind == "look" or (kind == "cat" and all(map(self._is_zero_width, _parts(pattern))))

    def may_be_empty(self, pattern: Expr) -> bool:
        self._meter.spend(_VISIT_WORK)
        kind = _unpack(pattern)[0]
        if kind in ("text", "chars"):
            return pattern == ""
        if kind == "repeat" and not pattern[2]:
            return True
        if kind in ("cat", "and", "repeat"):
            return all(map(self.may_be_empty, _parts(pattern)))
        return kind != "alt" or any(map(self.may_be_empty, _parts(pattern)))
