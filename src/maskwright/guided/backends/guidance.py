"""The llguidance backend: an Earley parser that walks the vocabulary at every step."""

import json
from collections.abc import Iterator
from typing import Any

import numpy as np

from maskwright.guided.backends import patterns, schemas
from maskwright.guided.backends.library import (
    MAX_BLANKS,
    LibraryAdapter,
    LibraryGuide,
    RewindingMatcher,
    Source,
    TokenSets,
)
from maskwright.guided.compiler.gbnf import is_gbnf
from maskwright.guided.constraints import Choice, Constraint, Grammar, Regex
from maskwright.guided.errors import blaming
from maskwright.guided.masks import Mask
from maskwright.guided.vocabulary import Vocabulary

_LAYOUTS: dict[str, dict[str, Any]] = {
    "spaced": {"whitespace_flexible": False, "item_separator": ", ", "key_separator": ": "},
    "compact": {"whitespace_flexible": False},
    "bounded": {"whitespace_pattern": rf" |\r?\n[ \t]{{0,{MAX_BLANKS - 2}}}"},
    "any": {"whitespace_flexible": True},
}
_GUIDE_BYTES = 1 << 20  # an estimate: the library reports no size
_MEMORY_PER_BYTE = 50


class Adapter(LibraryAdapter):
    distribution = "llguidance"
    options = {"key_order": ("declared",)}  # noqa: RUF012

    def __init__(self, vocabulary: Vocabulary) -> None:
        import llguidance

        self._library: Any = llguidance
        self._tokens = TokenSets(vocabulary)
        self._spellings = _Spellings(vocabulary)
        self._tokenizer = self._library.LLTokenizer(self._library.TokenizerWrapper(self._spellings))

    def translate(self, constraint: Constraint) -> Source:
        if isinstance(constraint, Grammar):
            text = constraint.text.removeprefix("\ufeff")
            return {"format": "gbnf" if is_gbnf(text) else "lark", "text": text}
        if isinstance(constraint, Regex):
            return {"format": "regex", "text": patterns.for_rust(constraint.pattern)}
        if isinstance(constraint, Choice):
            return {"format": "regex", "text": "|".join(map(patterns.rust_literal, constraint.options))}
        # The library refuses unsupported keywords too, but without their location.
        schema = schemas.editable(constraint.schema)
        schemas.refuse_ignored("guidance", schema, lambda node: node.keys() - _LACKING)
        if not constraint.extra_keys:
            _close_objects(schema)
        schema["x-guidance"] = _LAYOUTS[constraint.whitespace]  # also overrides a schema's own `lenient` option
        text = json.dumps(schema)
        if constraint.whitespace == "any":
            return {"format": "lark", "text": f"start: GAP? value GAP?\nGAP: /[ \\t\\n\\r]+/\nvalue: %json {text}"}
        return {"format": "json_schema", "text": text}

    def build(self, source: Source) -> bytes:
        """The library cannot serialise a compiled grammar, so the worker only checks it against the limits."""
        grammar: str = self._library.grammar_from(source["format"], source["text"])
        self._start(grammar)
        return grammar.encode()

    def load(self, built: bytes) -> LibraryGuide:
        start = self._start(built.decode())
        return LibraryGuide(
            lambda: _Matcher(start.deep_copy(), self._tokens, self._spellings),
            _GUIDE_BYTES + _MEMORY_PER_BYTE * len(built),
        )

    def _start(self, grammar: str) -> Any:
        limits = self._library.LLParserLimits(verbose_errors=False)
        matcher = self._library.LLMatcher(self._tokenizer, grammar, log_level=0, limits=limits)
        _raise_if_failed(matcher)
        return matcher


_LACKING = {
    *("not", "if", "contains", "uniqueItems", "propertyNames", "unevaluatedItems", "unevaluatedProperties"),
    *("dependencies", "dependentRequired", "dependentSchemas", "$dynamicRef", "$recursiveRef"),
}


def _close_objects(schema: schemas.Node) -> None:
    """Forbids undeclared keys, unless the schema merges objects: closing each branch could forbid every key."""
    nodes = [node for _, node in schemas.subschemas(schema)]
    for node in nodes:
        is_merged = "properties" in node and schemas.first_of(node, "$ref", "anyOf", "oneOf", "allOf")
        if is_merged or len(node.get("allOf", ())) > 1:
            return
    for node in nodes:
        if "properties" in node and "required" in schemas.object_keywords(node):
            node.setdefault("additionalProperties", False)


def _raise_if_failed(matcher: Any) -> None:
    """The library does not raise. It enters an error state, whose mask allows only the stop token."""
    if matcher.is_error():
        raise ValueError(matcher.get_error())


class _Spellings:
    """The tokenizer interface that the library requires, built from the vocabulary alone."""

    bos_token_id = None

    def __init__(self, vocabulary: Vocabulary) -> None:
        self.eos_token_id = vocabulary.stop_ids[0]
        # The library treats a token that starts with 0xFF, which is never valid UTF-8, as special.
        self.tokens = [piece or b"\xff<%d>" % token for token, piece in enumerate(vocabulary.tokens)]
        self._ids: dict[bytes, list[int]] = {}
        for token, piece in enumerate(vocabulary.tokens):
            if piece:
                self._ids.setdefault(piece, []).append(token)
        self._longest = max(map(len, self._ids))

    def starting(self, text: bytes) -> Iterator[int]:
        """The tokens that `text` starts with, longest first."""
        for length in range(min(len(text), self._longest), 0, -1):
            yield from self._ids.get(text[:length], ())

    def __call__(self, text: bytes) -> list[int]:
        tokens, start = [], 0
        while (token := next(self.starting(text[start : start + self._longest]), None)) is not None:
            tokens.append(token)
            start += len(self.tokens[token])
        return tokens


class _Matcher(RewindingMatcher):
    backend = "guidance"

    def __init__(self, matcher: Any, tokens: TokenSets, spellings: _Spellings) -> None:
        super().__init__(tokens)
        self._matcher = matcher
        self._spellings = spellings

    def forced_bytes(self) -> bytes:
        with blaming(self.backend):
            return bytes(self._matcher.compute_ff_bytes())

    def _allowed(self) -> Mask:
        mask = np.frombuffer(self._matcher.compute_bitmask(), np.int32)[: len(self._tokens.texts)]
        _raise_if_failed(self._matcher)
        # The library allows only one tokenization of forced text. Allow all, and leave that to `force_tokens`.
        forced = self.forced_bytes()
        return mask | self._tokens.mask_of(self._spellings.starting(forced)) if forced else mask

    def _consume(self, token: int) -> None:
        self._matcher.consume_token(token)
        _raise_if_failed(self._matcher)

    def _accepts(self) -> bool:
        return bool(self._matcher.is_accepting())

    def _undo(self, tokens: int) -> None:
        self._matcher.rollback(tokens)
        _raise_if_failed(self._matcher)
