"""Keeps a chat's text from being tokenized as control tokens, with which a document could forge a turn.

The template renders text in which every control token is broken up by an escape. Those that are whole afterwards are
the template's own.
"""

import json
import re
import secrets
from collections.abc import Collection, Iterable, Mapping
from functools import cached_property
from itertools import groupby
from typing import Any

import tokenizers

from maskwright.guided.calls.syntax import any_of

_SECRET = str(secrets.randbelow(9 * 10**13) + 10**13)  # digits pass through `tojson`, `upper` and `trim` unchanged
_ESCAPE = re.compile(rf"{_SECRET}(\d{{7}})")
_MARKUP = re.compile(r"[<\[].*[>\]]|[|\uff5c].+[|\uff5c]")


class ControlTokens:
    """The tokenizer's special tokens, and the other added tags that occur in `markup`, such as `<tool_response>`."""

    def __init__(self, tokenizer: Any, markup: str) -> None:
        self._tokenizer = tokenizer
        self._aliases = {
            name: f"\0{_SECRET}:{token}\0"
            for token, added in tokenizer.added_tokens_decoder.items()
            if len((name := added.content).strip()) > 1 and (added.special or (name in markup and _MARKUP.search(name)))
        }
        self._whole = re.compile(any_of(self._aliases))
        self._start = re.compile(f"(?={_trie(sorted(self._aliases)) or '(?!)'}).", re.DOTALL)

    def escape(self, value: Any, but: Collection[str] = ()) -> Any:
        """Escapes each string in JSON-like data, keys included. The tokens in `but` stay control tokens."""
        if isinstance(value, str):
            kept = tuple(but)
            return self._start.sub(
                lambda at: at[0] if value.startswith(kept, at.start()) else f"{_SECRET}{ord(at[0]):07}", value
            )
        if isinstance(value, Mapping):
            return {self.escape(key): self.escape(item, but) for key, item in value.items()}
        return [self.escape(item, but) for item in value] if isinstance(value, list | tuple) else value

    def encode(self, text: str) -> list[int]:
        """Tokenizes rendered text. What was escaped becomes ordinary tokens."""
        if _SECRET not in text:
            return list(self._tokenizer.encode(text, add_special_tokens=False, verbose=False))
        aliased = self._whole.sub(lambda token: self._aliases[token[0]], text)
        return list(self._aliased.encode(_ESCAPE.sub(lambda code: chr(int(code[1])), aliased)).ids)

    @cached_property
    def _aliased(self) -> tokenizers.Tokenizer:
        """A copy of the tokenizer in which the control tokens have secret names, and the same ids."""
        config, aliases = json.loads(self._tokenizer.backend_tokenizer.to_str()), self._aliases
        for added in config["added_tokens"]:
            if added["content"] in aliases:
                added.update(content=aliases[added["content"]], normalized=False, single_word=False)
        model = config["model"]
        if model["type"] == "Unigram":
            model["vocab"] = [[aliases.get(piece, piece), score] for piece, score in model["vocab"]]
        else:
            model["vocab"] = {aliases.get(piece, piece): token for piece, token in model["vocab"].items()}
            model["merges"] = [pair for pair in model["merges"] if aliases.keys().isdisjoint([*pair, "".join(pair)])]
            model["unk_token"] = aliases.get(model["unk_token"], model["unk_token"])
        config.update(post_processor=None, truncation=None, padding=None)
        return tokenizers.Tokenizer.from_str(json.dumps(config))


def _trie(names: Iterable[str]) -> str:
    """A regex for the sorted `names`, shaped as a trie, since there may be thousands.

    It also matches the start of one at the end of a text, which the template may join to the rest.
    """
    branches = []
    for first, group in groupby(names, lambda name: name[0]):
        rests = [name[1:] for name in group]
        branches.append(re.escape(first) + (rf"(?:{_trie(rests)}|\s*\Z)" if rests[0] else ""))
    return "|".join(branches)
