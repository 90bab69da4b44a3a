"""The base class of the recursive-descent parsers for regexes and GBNF."""

import re
from abc import ABC, abstractmethod
from typing import NoReturn

from maskwright.guided.compiler.expressions import Expr, alt

Bounds = tuple[int, int | None]

QUANTIFIERS: dict[str, Bounds] = {"*": (0, None), "+": (1, None), "?": (0, 1)}
COUNTS_OUT_OF_ORDER = "the counts of this repeat are out of order"


class Scanner(ABC):
    """A cursor over a source text."""

    def __init__(self, text: str) -> None:
        self._text, self._at = text, 0

    @abstractmethod
    def _sequence(self) -> Expr: ...

    @abstractmethod
    def _fail(self, reason: str, at: int | None = None) -> NoReturn: ...

    def _alternatives(self) -> Expr:
        options = [self._sequence()]
        while self._take("|"):
            options.append(self._sequence())
        return alt(*options)

    def _counts(self, count: re.Match[str]) -> Bounds:
        """Parses `{n,m}` from a match whose groups are the minimum, the comma and the maximum."""
        least = int(count[1] or 0)
        most = int(count[3]) if count[3] else None if count[2] else least
        if most is not None and most < least:
            self._fail(COUNTS_OUT_OF_ORDER, count.start())
        return least, most

    def _peek(self) -> str:
        return self._text[self._at : self._at + 1]

    def _take(self, text: str) -> bool:
        found = self._text.startswith(text, self._at)
        self._at += len(text) if found else 0
        return found

    def _match(self, pattern: re.Pattern[str]) -> re.Match[str] | None:
        found = pattern.match(self._text, self._at)
        self._at = found.end() if found else self._at
        return found
