"""The XGrammar backend: a pushdown automaton, with masks precomputed for most tokens."""

import json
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
from maskwright.guided.masks import Mask
from maskwright.guided.vocabulary import Vocabulary

_LAYOUTS: dict[str, dict[str, Any]] = {
    "spaced": {"any_whitespace": False, "separators": (", ", ": ")},
    "compact": {"any_whitespace": False, "separators": (",", ":")},
    "bounded": {"max_whitespace_cnt": MAX_BLANKS},
    "any": {},
}
_FORMATS = {
    *("date", "time", "date-time", "duration", "email", "hostname", "ipv4", "ipv6", "uuid"),
    *("uri", "uri-reference", "uri-template", "json-pointer", "relative-json-pointer"),
}


class Adapter(LibraryAdapter):
    distribution = "xgrammar"
    # Its `any_order` lets required keys go missing and others repeat.
    options = {"key_order": ("declared",)}  # noqa: RUF012
    follows_ids = False

    def __init__(self, vocabulary: Vocabulary) -> None:
        import xgrammar  # late, since it imports torch

        self._library: Any = xgrammar
        self._tokens = TokenSets(vocabulary)
        pieces = [piece or b"" for piece in vocabulary.tokens]
        self._info = self._library.TokenizerInfo(pieces, stop_token_ids=list(vocabulary.stop_ids))

    def translate(self, constraint: Constraint) -> Source:
        if isinstance(constraint, Grammar):
            text = constraint.text.removeprefix("\ufeff")
            return {"ebnf" if is_gbnf(text) else "lark": text}
        if isinstance(constraint, Regex):
            return {"regex": patterns.unanchored(constraint.pattern)}
        if isinstance(constraint, Choice):
            return {"ebnf": "root ::= " + " | ".join(json.dumps(o, ensure_ascii=False) for o in constraint.options)}
        schema = schemas.editable(constraint.schema)
        for _, node in schemas.subschemas(schema):
            if isinstance(node.get("propertyNames"), dict):
                node["propertyNames"].setdefault("type", "string")
            # Its strict mode would limit an object that declares no keys to `{}`, and such an array to `[]`.
            if "object" in node.get("type", ()) and not {"properties", "patternProperties"} & node.keys():
                node.setdefault("additionalProperties", node.get("unevaluatedProperties", True))
            if "array" in node.get("type", ()) and "prefixItems" not in node:
                node.setdefault("items", node.get("unevaluatedItems", True))
        schemas.refuse_ignored("xgrammar", schema, _heeded)
        return {"schema": schema, "whitespace": constraint.whitespace, "strict": not constraint.extra_keys}

    def build(self, source: Source) -> bytes:
        compiler = self._library.GrammarCompiler(self._info, max_threads=1, cache_enabled=False)
        return str(compiler.compile_grammar(self._grammar(source)).serialize_json()).encode()

    def load(self, built: bytes) -> LibraryGuide:
        compiled = self._library.CompiledGrammar.deserialize_json(built.decode(), self._info)
        return LibraryGuide(
            lambda: _Matcher(self._library.GrammarMatcher(compiled), self._tokens), compiled.memory_size_bytes
        )

    def _grammar(self, source: Source) -> Any:
        grammars = self._library.Grammar
        if "schema" not in source:
            [(syntax, text)] = source.items()
            return getattr(grammars, f"from_{syntax}")(text)
        schema = json.dumps(source["schema"], ensure_ascii=False)
        grammar = grammars.from_json_schema(schema, strict_mode=source["strict"], **_LAYOUTS[source["whitespace"]])
        if source["whitespace"] != "any":
            return grammar
        margin = grammars.from_ebnf(r"root ::= [ \t\n\r]*")
        return grammars.concat(margin, grammar, margin)


def _heeded(node: schemas.Node) -> set[str]:
    first = schemas.first_of(node, "$ref", "const", "enum", "anyOf", "oneOf", "allOf")
    if first is not None:
        return set() if first == "allOf" and len(node[first]) > 1 else {first}
    if not schemas.first_of(node, "type", "properties", "items", "prefixItems"):  # then it allows any value
        return set()
    if node.get("format") in _FORMATS:
        strings = {"format"}
    else:
        strings = {"pattern"} if "pattern" in node else {"minLength", "maxLength"}
    return {
        *strings,
        *schemas.NUMBER_BOUNDS,
        *schemas.object_keywords(node),
        *("patternProperties", "propertyNames", "unevaluatedProperties", "minProperties", "maxProperties"),
        *("items", "prefixItems", "unevaluatedItems", "minItems", "maxItems"),
    }


class _Matcher(RewindingMatcher):
    backend = "xgrammar"

    def __init__(self, matcher: Any, tokens: TokenSets) -> None:
        super().__init__(tokens)
        self._matcher = matcher

    def forced_bytes(self) -> bytes:
        try:
            return b"" if self.is_complete else str(self._matcher.find_jump_forward_string()).encode()
        except UnicodeError:  # the bytes start inside a UTF-8 character, and the library returns only str
            return b""

    def _allowed(self) -> Mask:
        mask = np.zeros_like(self._tokens.texts)
        self._matcher.fill_next_token_bitmask(mask)
        return mask

    def _consume(self, token: int) -> None:
        if not self._matcher.accept_token(token):
            raise ValueError(f"it refused the token {token}, which its mask allowed")

    def _accepts(self) -> bool:
        return bool(self._matcher.is_completed())

    def _undo(self, tokens: int) -> None:
        self._matcher.rollback(tokens)
