"""Incremental detokenization and stop string matching."""

import codecs
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from maskwright.guided import Vocabulary


class Pieces:
    """Maps token ids to bytes, including the special tokens that a `Vocabulary` omits and only free text needs."""

    def __init__(self, vocabulary: Vocabulary, tokenizer: Any) -> None:
        self._tokens = vocabulary.tokens
        self.special: dict[int, bytes] = {
            token: name.encode()
            for name, token in tokenizer.get_vocab().items()
            if token < vocabulary.size and vocabulary.tokens[token] is None
        }
        self.drops_first_space: bool = tokenizer.decode(vocabulary.encode(" a") or []) == "a"
        """Whether decoding strips a leading space, as SentencePiece does."""

    def read(self, token: int, skip_special: bool = False) -> bytes:
        return self._tokens[token] or (b"" if skip_special else self.special.get(token, b""))


class StopMatch(NamedTuple):
    """An occurrence of a stop string. Matches sort by end position."""

    end: int
    start: int
    stop: str


class Detokenizer:
    """The output text so far. `take` returns only text that can no longer change, so the deltas add up to it."""

    def __init__(self, stops: Sequence[str], drop_first_space: bool) -> None:
        self.text = ""
        self._stops = stops
        self._drop_space = drop_first_space
        self._undecoded = b""  # the start of a character
        self._taken = 0

    def append(self, piece: bytes) -> list[StopMatch]:
        """Adds a token's bytes, and returns the stop strings that they complete."""
        if piece and self._drop_space:
            piece, self._drop_space = piece.removeprefix(b" "), False
        old = len(self.text)
        new, used = codecs.utf_8_decode(piece := self._undecoded + piece, "replace")
        self.text, self._undecoded = self.text + new, piece[used:]
        if not self._stops:
            return []
        return sorted(match for stop in self._stops for match in self._find(stop, old - len(stop) + 1))

    def cut(self, length: int) -> None:
        self.text = self.text[:length]
        self._undecoded = b""

    def flush(self) -> None:
        """Decodes an incomplete last character as U+FFFD, as tokenizers do."""
        self.text, self._undecoded = self.text + self._undecoded.decode(errors="replace"), b""

    def take(self, final: bool, unsettled: int = 0) -> str:
        """Returns the text added since the last call, less its last `unsettled` characters.

        Unless `final`, holds back a possible stop string prefix.
        """
        new = self.text[self._taken : len(self.text) - unsettled]
        if self._stops and not final:
            held = (at for at in range(len(new)) if any(stop.startswith(new[at:]) for stop in self._stops))
            new = new[: next(held, None)]
        self._taken += len(new)
        return new

    def _find(self, stop: str, start: int) -> Iterator[StopMatch]:
        while (start := self.text.find(stop, max(0, start))) >= 0:
            yield StopMatch(start + len(stop), start, stop)
            start += 1
