"""From tokens to the text of a reply, piece by piece."""

import codecs
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from maskwright.guided import Vocabulary


class Pieces:
    """How each token reads. A `Vocabulary` leaves out what only free text needs: the special tokens."""

    def __init__(self, vocabulary: Vocabulary, tokenizer: Any) -> None:
        self._tokens = vocabulary.tokens
        self.special: dict[int, bytes] = {
            token: name.encode()
            for name, token in tokenizer.get_vocab().items()
            if token < vocabulary.size and vocabulary.tokens[token] is None
        }
        self.drops_first_space: bool = tokenizer.decode(vocabulary.encode(" a") or []) == "a"
        """SentencePiece puts a space before a text, and takes it off again when it decodes."""

    def read(self, token: int, skip_special: bool = False) -> bytes:
        return self._tokens[token] or (b"" if skip_special else self.special.get(token, b""))


class StopMatch(NamedTuple):
    """An occurrence of a stop string. They sort in the order in which they are completed."""

    end: int
    start: int
    stop: str


class Detokenizer:
    """A reply's text so far. It hands out only what can no longer change, so the parts add up to the whole."""

    def __init__(self, stops: Sequence[str], drop_first_space: bool) -> None:
        self.text = ""
        self._stops = stops
        self._drop_space = drop_first_space
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self._taken = 0

    def append(self, piece: bytes) -> list[StopMatch]:
        """Adds a token's bytes, and returns the stop strings that they complete."""
        if piece and self._drop_space:
            piece, self._drop_space = piece.removeprefix(b" "), False
        old = len(self.text)
        self.text += self._decoder.decode(piece)
        return sorted(match for stop in self._stops for match in self._find(stop, old - len(stop) + 1))

    def cut(self, length: int) -> None:
        self.text = self.text[:length]
        self._decoder.reset()

    def flush(self) -> None:
        """Shows a last character that was never finished as U+FFFD, as tokenizers do."""
        self.text += self._decoder.decode(b"", final=True)

    def take(self, final: bool) -> str:
        """The text that is new since the last call. Unless `final`, it keeps what may begin a stop string."""
        new = self.text[self._taken :]
        if self._stops and not final:
            held = (at for at in range(len(new)) if any(stop.startswith(new[at:]) for stop in self._stops))
            new = new[: next(held, None)]
        self._taken += len(new)
        return new

    def _find(self, stop: str, start: int) -> Iterator[StopMatch]:
        while (start := self.text.find(stop, max(0, start))) >= 0:
            yield StopMatch(start + len(stop), start, stop)
            start += 1
