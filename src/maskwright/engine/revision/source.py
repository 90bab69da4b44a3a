"""The text that a request gave the model, for looking up whether a value comes from it."""

import re
import unicodedata
from functools import cached_property

_WORD = re.compile(r"[^\W_]+")
_ACCENTS = re.compile("[\u0300-\u036f]")
_AMOUNT = re.compile(r"(\d+(?:,\d{3})*)(?:\.(\d+))?( ?(?:[kmb]n?\b|thousand|\w\w?illi))?", re.IGNORECASE)
_DISTINCT_CHARS = 6  # a shorter text turns up inside other words by chance


def words(text: str) -> list[str]:
    """Runs of letters and digits, without case or accents."""
    return _WORD.findall(_ACCENTS.sub("", unicodedata.normalize("NFKD", text)).casefold())


class Source:
    def __init__(self, text: str) -> None:
        self.text = text

    def count(self, value: str) -> int:
        """How often it has `value`, whatever the case, accents, blanks and punctuation."""
        parts = words(value)
        joined = "".join(parts)
        if len(joined) >= _DISTINCT_CHARS or not joined.isascii():  # many scripts put no blanks between words
            return self._joined.count(joined)
        return self._spaced.count(f" {'  '.join(parts)} ") if parts else 0

    def has_words_of(self, value: str) -> bool:
        """Whether `value` has words, and all of them are here, in any order."""
        return bool(parts := words(value)) and all(map(self.count, parts))

    @cached_property
    def amounts(self) -> list[tuple[str, str, str]]:
        """Each number's whole part without thousands separators, its fraction, and a word that scales it."""
        return [(whole.replace(",", ""), fraction, scale) for whole, fraction, scale in _AMOUNT.findall(self.text)]

    @cached_property
    def _spaced(self) -> str:
        return f" {'  '.join(words(self.text))} "  # two blanks, so that adjacent matches do not overlap

    @cached_property
    def _joined(self) -> str:
        return self._spaced.replace(" ", "")
