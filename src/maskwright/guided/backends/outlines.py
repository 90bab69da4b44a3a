"""The outlines-core backend. It compiles a schema to a regex, and the regex to a state-by-token table."""

import json
from collections import defaultdict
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
from maskwright.guided.compiler.expressions import all_of, negate
from maskwright.guided.compiler.limits import LANGUAGE_WORK
from maskwright.guided.compiler.regex import read_regex
from maskwright.guided.constraints import Choice, Constraint, Grammar, Regex
from maskwright.guided.core import Language
from maskwright.guided.errors import ConstraintError
from maskwright.guided.masks import Mask
from maskwright.guided.vocabulary import Vocabulary

_MARK = r"\x00{0}"  # matches the empty string; marks where the library inserts whitespace
_GAPS = {"spaced": _MARK, "compact": "", "bounded": rf"(?: |\r?\n[ \t]{{0,{MAX_BLANKS - 2}}})?", "any": r"[ \t\n\r]*"}
_FORMATS = {"date", "time", "date-time", "uuid", "uri", "email"}
_MAX_ROLLBACK = 1 << 12
_MEMORY_PER_BYTE = 3  # the size of its hash maps relative to their serialised form


class Adapter(LibraryAdapter):
    distribution = "outlines-core"
    options = {"key_order": ("declared",), "extra_keys": (False,)}  # noqa: RUF012
    takes_whitespace_pattern = True

    def __init__(self, vocabulary: Vocabulary) -> None:
        import outlines_core

        self._library: Any = outlines_core
        self._tokens = TokenSets(vocabulary)
        spellings = defaultdict(list)
        for token, piece in enumerate(vocabulary.tokens):
            if piece:
                spellings[piece].append(token)
        spellings[b"\0"].append(vocabulary.size)  # the token that each matcher starts with: see `build`
        self._vocabulary = self._library.Vocabulary(vocabulary.stop_ids[0], dict(spellings))

    def translate(self, constraint: Constraint) -> Source:
        if isinstance(constraint, Grammar):
            raise ConstraintError("outlines takes no grammars: use native, xgrammar or guidance")
        if isinstance(constraint, Regex):
            return {"regex": patterns.for_rust(constraint.pattern)}
        if isinstance(constraint, Choice):
            return {"regex": "|".join(map(patterns.rust_literal, constraint.options))}
        schema = schemas.editable(constraint.schema)
        schemas.refuse_ignored("outlines", schema, _heeded)
        for _, node in schemas.subschemas(schema):
            if "pattern" in node:  # the library inserts it between the quotes verbatim
                node["pattern"] = f"(?:{patterns.inside_quotes(patterns.for_rust(node['pattern']))})"
        if constraint.whitespace_pattern is not None:
            return {"schema": schema, "whitespace": "", "gap": _blanks_only(constraint.whitespace_pattern)}
        return {"schema": schema, "whitespace": constraint.whitespace, "gap": _GAPS[constraint.whitespace]}

    def build(self, source: Source) -> bytes:
        regex = source["regex"] if "regex" in source else self._json_regex(**source)
        # Without the anchor it stops at the first alternative that matches, and `a|ab` never gets to `ab`.
        # A regex that matches the empty text would put the anchor first, which it rejects. Hence the leading byte.
        index = self._library.Index(rf"\x00(?:{regex})\z", self._vocabulary)
        return bytes(index.__reduce__()[1][0])  # the library's own binary form, which has no other exporter

    def load(self, built: bytes) -> LibraryGuide:
        index = self._library.Index.from_binary(built)
        return LibraryGuide(
            lambda: _Matcher(self._library.Guide(index, _MAX_ROLLBACK), self._tokens), _MEMORY_PER_BYTE * len(built)
        )

    def _json_regex(self, schema: schemas.Node, whitespace: str, gap: str) -> str:
        regex: str = self._library.json_schema.build_regex_from_schema(json.dumps(schema), gap)
        if whitespace == "spaced":
            return regex.replace(f",{_MARK}", ", ").replace(f":{_MARK}", ": ").replace(_MARK, "")
        return f"{gap}(?:{regex}){gap}" if whitespace == "any" else regex


def _blanks_only(pattern: str) -> str:
    """Refuses a pattern that matches more than JSON whitespace, since the library inserts it verbatim."""
    if not Language(all_of(read_regex(pattern), negate(read_regex(_GAPS["any"]))), LANGUAGE_WORK).is_empty():
        raise ConstraintError("outlines needs a whitespace_pattern that matches only spaces, tabs and line breaks")
    return f"(?:{patterns.for_rust(pattern)})"


def _heeded(node: schemas.Node) -> set[str]:
    first = schemas.first_of(node, "properties", "allOf", "anyOf", "oneOf", "prefixItems", "enum", "const", "$ref")
    if first == "properties":
        return schemas.object_keywords(node)
    if first == "allOf":  # the library concatenates the branches
        return {first} if len(node[first]) == 1 else set()
    if first == "prefixItems":  # the library generates exactly these items
        fits = node.get("minItems", 0) <= len(node[first]) <= node.get("maxItems", len(node[first]))
        return {first, "items", *(("minItems", "maxItems") if fits else ())}
    if first is not None:
        return {first}
    heeded = {"minLength", "maxLength"} & node.keys() or {"pattern"} & node.keys()
    if not heeded and node.get("format") in _FORMATS:
        heeded = {"format"}
    holders = (keyword for keyword in ("items", "additionalProperties") if isinstance(node.get(keyword), dict))
    return {*heeded, *holders, "minItems", "maxItems"}


class _Matcher(RewindingMatcher):
    backend = "outlines"

    def __init__(self, guide: Any, tokens: TokenSets) -> None:
        super().__init__(tokens)
        self._guide = guide
        self._consume(tokens.vocabulary.size)

    def _allowed(self) -> Mask:
        mask = np.zeros(len(self._tokens.texts) + 1, np.int32)
        self._guide.write_mask_into(mask.ctypes.data, mask.size, mask.itemsize)
        return mask[:-1]

    def _consume(self, token: int) -> None:
        self._guide.advance(token, return_tokens=False)

    def _accepts(self) -> bool:
        return bool(self._guide.is_finished())

    def _undo(self, tokens: int) -> None:
        self._guide.rollback_state(tokens)
