"""Maps token ids to bytes."""

import hashlib
import json
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from functools import cached_property
from typing import Any

import tokenizers

_BYTE_TOKEN = re.compile(r"<0x([0-9A-Fa-f]{2})>")


class Vocabulary:
    """A model's tokens as byte strings. This is all that a backend needs to know about the model.

    `tokens[t]` is None for a token that never matches as text: a special token, a stop token, or padding where the
    logits are wider than the tokenizer.
    """

    def __init__(
        self,
        tokens: Sequence[bytes | None],
        stop_ids: Iterable[int],
        encoder: Callable[[str], list[int]] | None = None,
    ) -> None:
        self.size = len(tokens)
        self.stop_ids = tuple(sorted(set(stop_ids)))
        if not self.stop_ids:
            raise ValueError("a vocabulary needs a stop token: pass stop_ids")
        if self.stop_ids[0] < 0 or self.stop_ids[-1] >= self.size:
            raise ValueError(f"the stop ids {list(self.stop_ids)} are not all among the {self.size} tokens")
        self.tokens = [token or None for token in tokens]
        for stop in self.stop_ids:
            self.tokens[stop] = None
        self._encoder = encoder

    @classmethod
    def from_tokenizer(
        cls,
        tokenizer: Any,
        size: int | None = None,
        stop_ids: Iterable[int] | None = None,
        as_text: Collection[int] = (),
    ) -> "Vocabulary":
        """Reads a transformers tokenizer: byte-level BPE, or SentencePiece with or without byte fallback.

        `size` is the width of the model's logits, by default the tokenizer's size. `stop_ids` default to its EOS token.
        `as_text` lists special tokens that a constraint can match by their literal text, such as a tool-call marker.
        """
        if not hasattr(tokenizer, "backend_tokenizer"):
            raise ValueError(f"{type(tokenizer).__name__} is not backed by the tokenizers library")
        config = json.loads(tokenizer.backend_tokenizer.to_str())
        ids: dict[str, int] = tokenizer.get_vocab()
        tokens: list[bytes | None] = [None] * max(size or 0, max(ids.values()) + 1)
        spell = _speller(config)
        for piece, token in ids.items():
            tokens[token] = spell(piece)
        for added in config["added_tokens"]:
            if added["special"]:
                tokens[added["id"]] = None
        for token in tokenizer.all_special_ids:
            tokens[token] = None
        for added in config["added_tokens"]:
            if added["id"] in as_text:
                tokens[added["id"]], added["special"] = added["content"].encode(), False
        if stop_ids is None:
            stop_ids = [] if tokenizer.eos_token_id is None else [tokenizer.eos_token_id]
        return cls(tokens[:size], stop_ids, _mid_text_encoder(config))

    @cached_property
    def fingerprint(self) -> str:
        """A SHA-256 of the token bytes and stop ids, for cache keys."""
        return hashlib.sha256(repr((self.tokens, self.stop_ids)).encode()).hexdigest()

    def encode(self, text: str) -> list[int] | None:
        """Tokenizes `text` as a continuation, with no prefix space.

        Returns None if there is no encoder, or if the tokens do not decode to exactly `text`, as when the tokenizer
        normalises it.
        """
        if self._encoder is None:
            return None
        ids = self._encoder(text)
        exact = all(token < self.size and self.tokens[token] for token in ids) and self.decode(ids) == text.encode()
        return ids if exact else None

    def decode(self, ids: Iterable[int]) -> bytes:
        """The bytes that a matcher consumes for `ids`."""
        return b"".join(self.tokens[token] or b"" for token in ids)


def _steps(component: Any) -> Iterator[dict[str, Any]]:
    """The steps of a normalizer, pre-tokenizer or decoder, with sequences flattened."""
    if component is not None:
        yield component
        for key in ("normalizers", "pretokenizers", "decoders"):
            for step in component.get(key, ()):
                yield from _steps(step)


def _speller(config: dict[str, Any]) -> Callable[[str], bytes]:
    decoders = {step["type"] for step in _steps(config["decoder"])}
    if "ByteLevel" in decoders:
        return _spell_byte_level
    if not decoders & {"ByteFallback", "Metaspace", "Replace"}:
        raise ValueError("only byte-level BPE and SentencePiece tokenizers are supported")
    has_byte_tokens = "ByteFallback" in decoders or config["model"].get("byte_fallback")

    def spell_sentencepiece(piece: str) -> bytes:
        byte = _BYTE_TOKEN.fullmatch(piece) if has_byte_tokens else None
        return bytes.fromhex(byte[1]) if byte else piece.replace("\u2581", " ").encode()

    return spell_sentencepiece


def _byte_level_alphabet() -> dict[str, int]:
    """GPT-2's character-to-byte table: printable bytes map to themselves, and the rest start at U+0100."""
    printable = {*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100)}
    others = sorted(set(range(256)) - printable)
    return {chr(byte): byte for byte in printable} | {chr(0x100 + i): byte for i, byte in enumerate(others)}


_BYTE_OF = _byte_level_alphabet()


def _spell_byte_level(piece: str) -> bytes:
    try:
        return bytes(map(_BYTE_OF.__getitem__, piece))
    except KeyError:  # an added token, which is stored as plain text
        return piece.encode()


def _mid_text_encoder(config: dict[str, Any]) -> Callable[[str], list[int]]:
    """Returns an encoder on a copy of the tokenizer that adds no prefix space and does not parse special tokens."""
    for step in (*_steps(config["normalizer"]), *_steps(config["pre_tokenizer"])):
        if step["type"] == "Prepend":
            step["prepend"] = ""
        elif step["type"] == "Metaspace":
            step["prepend_scheme"] = "never"
        elif step["type"] == "ByteLevel":
            step["add_prefix_space"] = False
    return _Encoder(json.dumps({**config, "truncation": None, "padding": None}))


class _Encoder:
    """Builds its tokenizer at the first call. It can be pickled."""

    def __init__(self, source: str) -> None:
        self._source = source

    def __call__(self, text: str) -> list[int]:
        return list(self._tokenizer.encode(text, add_special_tokens=False).ids)

    def __getstate__(self) -> dict[str, str]:
        return {"_source": self._source}  # a pickled tokenizer forgets `encode_special_tokens`

    @cached_property
    def _tokenizer(self) -> tokenizers.Tokenizer:
        tokenizer = tokenizers.Tokenizer.from_str(self._source)
        tokenizer.encode_special_tokens = True
        return tokenizer
