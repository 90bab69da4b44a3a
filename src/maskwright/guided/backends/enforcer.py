"""The lm-format-enforcer backend: a character-level parser, run in Python over a token trie.

It sees only whole characters, so tokens that hold part of a UTF-8 character are never allowed.
"""

import json
from contextlib import suppress
from typing import Any

from maskwright.guided.backends import patterns, schemas
from maskwright.guided.backends.enforcer_states import JsonState, State, walking
from maskwright.guided.backends.library import LibraryAdapter, LibraryGuide, LibraryMatcher, Source, TokenSets
from maskwright.guided.constraints import Choice, Constraint, Grammar, JsonSchema, Regex
from maskwright.guided.errors import ConstraintError, Unsatisfiable
from maskwright.guided.masks import Mask
from maskwright.guided.vocabulary import Vocabulary

_NAME = "lm-format-enforcer"
_GUIDE_BYTES = 1 << 20
_MEMORY_PER_BYTE = 20


class Adapter(LibraryAdapter):
    distribution = _NAME
    options = {"extra_keys": (False,)}  # noqa: RUF012
    needless_imports = ("torch",)

    def __init__(self, vocabulary: Vocabulary) -> None:
        import lmformatenforcer  # late, since it imports torch

        self._library: Any = lmformatenforcer
        self.tokens = TokenSets(vocabulary)
        self.texts: dict[int, str] = {}
        for token, piece in enumerate(vocabulary.tokens):
            with suppress(UnicodeDecodeError):
                if piece:
                    self.texts[token] = piece.decode()
        regular = [(token, text, True) for token, text in self.texts.items()]
        self._data = self._library.TokenEnforcerTokenizerData(regular, repr, [], False, vocabulary.size)
        self._characters = {text for text in self.texts.values() if len(text) == 1}
        # The library's fast path for free text lets raw control characters into strings.
        raw = (token for token, text in self.texts.items() if min(text.partition('"')[0], default=" ") < " ")
        self._fit_for_strings = ~self.tokens.mask_of(raw)

    def translate(self, constraint: Constraint) -> Source:
        if isinstance(constraint, Grammar):
            raise ConstraintError(f"{_NAME} takes no grammars: use native, xgrammar or guidance")
        if isinstance(constraint, Regex):
            return {"regex": patterns.unanchored(constraint.pattern)}
        if isinstance(constraint, Choice):
            self._check_spelling("".join(constraint.options), "")
            return {"choice": constraint.options}
        schema = schemas.editable(constraint.schema)
        schemas.refuse_ignored(_NAME, schema, _heeded)
        for path, node in schemas.subschemas(schema):
            self._prepare(node, path, constraint)
        return {"schema": schema, "whitespace": constraint.whitespace, "ordered": constraint.key_order != "any"}

    def build(self, source: Source) -> bytes:
        """Builds each regex's DFA, which can take exponential time. The library would build it during decoding."""
        nodes = [node for _, node in schemas.subschemas(source.get("schema"))]
        regexes = [source["regex"]] if "regex" in source else [node["pattern"] for node in nodes if "pattern" in node]
        built = {**source, "automata": {regex: self._automaton(regex) for regex in regexes}}
        parsers = {regex: self._regex_parser(automaton) for regex, automaton in built["automata"].items()}
        if "schema" in source:
            root = self._json_parser(built, parsers)
            for node in nodes:  # the library parses subschemas lazily, so surface its errors now
                self._library.jsonschemaparser.get_parser(root, type(root.context.model_class)(**node))
        return json.dumps(built).encode()

    def load(self, built: bytes) -> LibraryGuide:
        source = json.loads(built)
        parsers = {regex: self._regex_parser(automaton) for regex, automaton in source["automata"].items()}

        nbytes = _GUIDE_BYTES + _MEMORY_PER_BYTE * len(built)
        if "schema" in source:  # JSON parsers mutate a shared context, so each matcher gets its own
            return LibraryGuide(
                lambda: _Matcher(self, JsonState(self._json_parser(source, parsers), source["whitespace"])), nbytes
            )
        if "choice" in source:
            start = State(self._library.UnionParser(list(map(self._library.StringParser, source["choice"]))))
        else:
            start = State(parsers[source["regex"]])
            nbytes += len(source["automata"][source["regex"]]["moves"]) * self.tokens.texts.nbytes
        return LibraryGuide(lambda: _Matcher(self, start), nbytes)

    def allowed(self, state: State) -> Mask:
        with walking():
            tokens = self._library.TokenEnforcer(self._data, state).get_allowed_tokens([]).allowed_tokens
        mask = self.tokens.mask_of(tokens)
        return mask & self._fit_for_strings if state.shortcut_key() else mask

    def _prepare(self, node: schemas.Node, path: str, constraint: JsonSchema) -> None:
        if "const" in node:  # the library assumes that a const is a string
            node["enum"] = [node.pop("const")]
        if not schemas.first_of(node, "type", "enum", "anyOf", "allOf", "oneOf", "$ref"):
            if "properties" in node:
                node["type"] = "object"
            else:
                node["anyOf"] = [{"type": name} for name in ("string", "number", "boolean", "null", "object", "array")]
        if "pattern" in node:
            node["pattern"] = f"({patterns.unanchored(node['pattern'])})"
        if node.get("additionalProperties") is True:
            del node["additionalProperties"]
        for text in (*node.get("properties", ()), *node.get("enum", ())):
            if json.dumps(text, ensure_ascii=False) not in (str(text), f'"{text}"') or isinstance(text, dict | list):
                raise ConstraintError(f"{_NAME} would not write {json.dumps(text)} as JSON", path)
            self._check_spelling(str(text), path)
        if "properties" in node:
            # The library's only key ordering is required keys first, in the order of `required`.
            declared, required = list(node["properties"]), set(node.get("required", ()))
            node["required"] = [key for key in declared if key in required]
            is_ordered = node["required"] in (declared, declared[:-1])
            if not is_ordered and constraint.key_order == "declared" and "key_order" in constraint.asked:
                raise ConstraintError(f"{_NAME} lacks key_order='declared' for keys that are not required", path)

    def _check_spelling(self, text: str, path: str) -> None:
        if missing := set(text) - self._characters:
            raise ConstraintError(f"{_NAME} cannot write {min(missing)!r}, which no single token spells", path)

    def _automaton(self, regex: str) -> dict[str, Any]:
        fsm = self._library.RegexParser(regex).context.pattern
        # The only non-string symbol, `anything_else`, stands for all other characters.
        symbols = {symbol if isinstance(symbol, str) else "": kind for symbol, kind in fsm.alphabet.items()}
        live = _live_states(fsm.map, fsm.finals)
        if fsm.initial not in live:
            raise Unsatisfiable
        moves = {state: {kind: to for kind, to in fsm.map[state].items() if to in live} for state in live}
        spelt = {kind for symbol, kind in symbols.items() if not symbol or symbol in self._characters}
        for state in live - fsm.finals:
            if spelt.isdisjoint(moves[state]):
                self._check_spelling("".join(symbol for symbol, kind in symbols.items() if kind in moves[state]), "")
        listed = [(state, list(targets.items())) for state, targets in moves.items()]
        return {"symbols": symbols, "initial": fsm.initial, "finals": list(fsm.finals), "moves": listed}

    def _regex_parser(self, automaton: dict[str, Any]) -> Any:
        from interegular.fsm import FSM, Alphabet, anything_else

        alphabet = Alphabet({symbol or anything_else: kind for symbol, kind in automaton["symbols"].items()})
        moves = {state: dict(targets) for state, targets in automaton["moves"]}
        parser = self._library.RegexParser("")
        parser.context.pattern = FSM(alphabet, set(moves), automaton["initial"], set(automaton["finals"]), moves)
        parser.current_state = automaton["initial"]
        parser.config = self._config()
        return parser

    def _json_parser(self, source: Source, regex_parsers: dict[str, Any]) -> Any:
        config = self._config(source["ordered"])
        parser = self._library.JsonSchemaParser(source["schema"], config, existing_stack=[])
        parser.context.regex_parser_cache = dict(regex_parsers)  # the default cache is global and unbounded
        parser.object_stack.append(self._library.jsonschemaparser.get_parser(parser, parser.context.model_class))
        return parser

    def _config(self, is_ordered: bool = False) -> Any:
        """Disables the library's caps on array length and on whitespace, which would apply inside strings too."""
        return self._library.CharacterLevelParserConfig(self._data.tokenizer_alphabet, 1 << 62, is_ordered, 0)


def _live_states(moves: dict[int, dict[int, int]], finals: set[int]) -> set[int]:
    """The states that can reach a final state. The library does not prune the dead ones."""
    sources: dict[int, set[int]] = {}
    for state, targets in moves.items():
        for target in targets.values():
            sources.setdefault(target, set()).add(state)
    live, unvisited = set(finals), list(finals)
    while unvisited:
        found = sources.get(unvisited.pop(), set()) - live
        live |= found
        unvisited += found
    return live


def _heeded(node: schemas.Node) -> set[str]:
    first = schemas.first_of(node, "anyOf", "allOf", "const", "enum", "$ref")
    if first is not None:
        return set() if first == "allOf" and len(node[first]) > 1 else {first}
    kind = node.get("type", "object" if "properties" in node else None)
    if "oneOf" in node:  # the library assumes that every branch is an object
        are_objects = all(isinstance(branch, dict) and "properties" in branch for branch in node["oneOf"])
        return {"oneOf", *schemas.object_keywords(node)} if are_objects else set()
    if kind == "object":
        is_empty = node.get("additionalProperties") is False and "properties" not in node
        return set() if is_empty else schemas.object_keywords(node)
    if kind == "array":
        items = ["items"] if isinstance(node.get("items"), dict) else []
        return {"minItems", *items, *(["maxItems"] if node.get("maxItems") else [])}
    if kind == "string":
        return {"pattern"} if "pattern" in node else {"minLength", *(["maxLength"] if node.get("maxLength") else [])}
    return set()


class _Matcher(LibraryMatcher):
    backend = _NAME

    def __init__(self, adapter: Adapter, state: State) -> None:
        super().__init__(adapter.tokens)
        self._adapter = adapter
        self._state = state

    def _allowed(self) -> Mask:
        if self._state.mask is None:
            self._state.mask = self._adapter.allowed(self._state)
        return self._state.mask

    def _consume(self, token: int) -> None:
        with walking():
            for character in self._adapter.texts[token]:
                self._state = self._state.add_character(character)

    def _accepts(self) -> bool:
        return self._state.can_end()
