"""Reads GBNF, the grammar format of llama.cpp and XGrammar."""

import re
from typing import NoReturn

from maskwright.guided.compiler import cfg, charsets
from maskwright.guided.compiler.expressions import ANY_CHAR, Expr, cat, chars, repeat
from maskwright.guided.compiler.limits import MAX_GBNF_CHARS, Meter, check_size
from maskwright.guided.compiler.scanner import QUANTIFIERS, Bounds, Scanner
from maskwright.guided.errors import ConstraintError

_LAYOUT = r"(?:\s|#[^\r\n]*)*+"
_NAME = r"[A-Za-z0-9_-][A-Za-z0-9_.-]*+"
_SKIP = re.compile(_LAYOUT)
_HEAD = re.compile(rf"{_LAYOUT}({_NAME}){_LAYOUT}::=")
_REFERENCE = re.compile(_NAME)
_COUNT = re.compile(r"\{\s*+([0-9]{1,18})?\s*+(?:(,)\s*+(?:([0-9]{1,18})|-1)?\s*+)?\}")  # XGrammar prints {1, -1}
_PLAIN_TEXT = re.compile(r'[^"\\]+')
_CODE = re.compile(r"x([0-9a-fA-F]{2})|u([0-9a-fA-F]{4})|U([0-9a-fA-F]{8})")
_CONTROLS = {"0": 0, "a": 7, "b": 8, "t": 9, "n": 10, "v": 11, "f": 12, "r": 13, "e": 27}
_MAX_PARTS = 100_000  # alternatives, atoms and quantifiers


def is_gbnf(text: str) -> bool:
    """Whether the text starts with `name ::=`, which no Lark grammar does."""
    return _HEAD.match(text) is not None


def read_gbnf(text: str, first_rule: int = 0) -> list[Expr]:
    check_size("grammar", text, MAX_GBNF_CHARS)
    return cfg.to_rules(_Reader(text.replace("\r\n", "\n")).rules(), "root", first_rule)


class _Reader(Scanner):
    """A rule extends to the next `name ::=`, so it may contain line breaks anywhere."""

    def __init__(self, text: str) -> None:
        super().__init__(text)
        self._first_uses: dict[str, int] = {}
        self._meter = Meter(_MAX_PARTS)

    def rules(self) -> dict[str, Expr]:
        bodies: dict[str, Expr] = {}
        while self._next():
            head = self._match(_HEAD) or self._fail(f"unexpected {self._next()!r}")
            bodies[head[1]] = self._alternatives()  # the last definition wins, as in llama.cpp
        for name, at in {**self._first_uses, "root": self._first_uses.get("root", 0)}.items():
            if name not in bodies:
                self._fail(f"the rule {name!r} is not defined", at)
        return bodies

    def _fail(self, reason: str, at: int | None = None) -> NoReturn:
        raise ConstraintError(f"GBNF: {reason}", cfg.place(self._text, self._at if at is None else at))

    def _next(self) -> str:
        self._match(_SKIP)
        return self._peek()

    def _sequence(self) -> Expr:
        self._meter.spend(1)
        parts = []
        while self._next() not in ("", "|", ")") and not _HEAD.match(self._text, self._at):
            part = self._atom()
            while bounds := self._quantifier():
                part = repeat(part, *bounds)
            parts.append(part)
        return cat(*parts)

    def _quantifier(self) -> Bounds | None:
        self._meter.spend(1)
        char, start = self._next(), self._at
        if char in QUANTIFIERS:
            self._at += 1
            return QUANTIFIERS[char]
        if char != "{":
            return None
        count = self._match(_COUNT)
        if not count or not (count[1] or count[3]):
            self._fail("expected {n}, {n,} or {n,m}", start)
        return self._counts(count)

    def _atom(self) -> Expr:
        start = self._at
        if self._take('"'):
            return self._string(start)
        if self._take("["):
            return self._class(start)
        if self._take("."):
            return ANY_CHAR
        if self._take("("):
            is_hint = self._take("=")  # XGrammar's (= ...) look-ahead hint does not change the language
            body = self._alternatives()
            if not self._take(")"):
                self._fail("this group is never closed", start)
            return "" if is_hint else body
        if name := self._match(_REFERENCE):
            self._first_uses.setdefault(name[0], start)
            return cfg.reference(name[0])
        is_token = self._text.startswith(("<", "!<"), start)
        return self._fail(cfg.NO_TOKENS if is_token else f"unexpected {self._peek()!r}")

    def _string(self, start: int) -> str:
        pieces = []
        while not self._take('"'):
            plain = self._match(_PLAIN_TEXT)
            pieces.append(plain[0] if plain else chr(self._char("string", start)))
        return "".join(pieces)

    def _class(self, start: int) -> Expr:
        negated = self._take("^")
        ranges = []
        while not self._take("]"):
            member = self._at
            first = last = self._char("character class", start)
            if not self._text.startswith("-]", self._at) and self._take("-"):
                last = self._char("character class", start)
            if last < first:
                self._fail("this range is out of order", member)
            ranges.append((first, last))
        return chars(charsets.complement(ranges) if negated else ranges)

    def _char(self, inside: str, start: int) -> int:
        at, escaped = self._at, self._take("\\")
        if escaped and (digits := self._match(_CODE)):
            code = int(digits[digits.lastindex or 0], 16)
            return code if code <= charsets.LAST_CHAR else self._fail("this character is beyond Unicode", at)
        if self._at >= len(self._text):
            self._fail(f"this {inside} is never closed", start)
        char = self._text[self._at]
        self._at += 1
        if escaped and char.isalnum():
            return _CONTROLS[char] if char in _CONTROLS else self._fail(f"\\{char} is not a known escape", at)
        return ord(char)
