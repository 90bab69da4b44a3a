"""Reads Lark grammars.

The lark library parses them, but with the syntax below and not with its own loader, which takes
exponential time on some texts, reads imports from the disk and keeps no positions.
"""

import re
from collections.abc import Callable, Sequence
from functools import cache
from importlib import resources
from typing import Any, NamedTuple, NoReturn

from lark import Lark, Token, Tree, UnexpectedInput

from maskwright.guided.compiler import cfg, regex
from maskwright.guided.compiler.contexts import Reading, peeking, without_peeking
from maskwright.guided.compiler.edges import readings_of
from maskwright.guided.compiler.expressions import (
    ANY_CHAR,
    Expr,
    all_of,
    alt,
    cat,
    chars,
    lexeme,
    negate,
    optional,
    repeat,
    rule,
)
from maskwright.guided.compiler.lark_json import lower_schemas, take_schemas
from maskwright.guided.compiler.limits import MAX_LARK_CHARS, SCHEMA_WORK, Meter, check_size
from maskwright.guided.compiler.scanner import COUNTS_OUT_OF_ORDER, QUANTIFIERS, Bounds
from maskwright.guided.errors import ConstraintError, Narrowing

_SYNTAX = r"""
start: (_statement? _NEWLINE)*
_statement: definition | ignore | declare | imports | "%llguidance" "{" "}"

definition: [CHANGE] _MODIFIERS? NAME parameters attributes _priority? ":" options
parameters: ("{" NAME ("," NAME)* "}")?
attributes: ("[" _attribute ("," _attribute)* "]")?
_attribute: NAME ("=" _SETTING)?
_priority: "." _SETTING
ignore: "%ignore" options
declare: "%declare" NAME+
imports: "%import" LIBRARY ("." imported | "(" imported ("," imported)* ")")
imported: NAME ["->" NAME]

?options: _option (_OR _option)*
_option: sequence ("->" _ALIAS)?
?sequence: item*
?item: atom | atom (OPERATOR | COUNT) -> repeat
?atom: value | JSON | "(" options ")" | "[" options "]" -> maybe
?value: NAME | STRING | REGEX | STRING ".." STRING -> range | NAME "{" value ("," value)* "}" -> instance

CHANGE: "%override" | "%extend"
_MODIFIERS: /[!?]{1,2}/
NAME: /_?[A-Za-z](?:\w|-(?!>))*/
_ALIAS: NAME
LIBRARY: /\.?\w+/
_SETTING: /[+-]?[0-9]+(?:\.[0-9]+)?/ | STRING | REGEX
JSON: /%json[0-9]+/
OPERATOR: /[?*+]/
COUNT.1: "~" _BLANKS _NUMBER (_BLANKS ".." _BLANKS _NUMBER)?
       | "{" _BLANKS (_NUMBER _BLANKS ("," _BLANKS _NUMBER?)? | "," _BLANKS _NUMBER) _BLANKS "}"
_NUMBER: /[0-9]{1,18}/
_BLANKS: / *+/
STRING: /"(?:[^"\\\n]|\\.)*+"i?/
REGEX: /\/(?:[^\/\\]|\\[\s\S])++\/[imslux]*/
_OR.1: /(?:\n(?:\s|\/\/.*|#.*)*+)?\|/
_NEWLINE: /\n(?:\s|\/\/.*|#.*)*+/
%ignore /[ \t]+|\/\/.*|#.*|\\ *\n/
"""

_LIBRARIES = ("common", "unicode")
_ESCAPE = re.compile(r'\\(?:x[0-9a-fA-F]{2}|u[0-9a-fA-F]{4}|U00(?:0[0-9a-fA-F]|10)[0-9a-fA-F]{4}|[\\"nftrxuU])')
_NODE_WORK = 15
_INSTANCE_WORK = 300


def read_lark(text: str, first_rule: int = 0, meter: Meter | None = None) -> tuple[list[Expr], list[Narrowing]]:
    """`meter` counts the work on the schemas of `%json`."""
    check_size("grammar", text, MAX_LARK_CHARS)
    text, schemas = take_schemas(text)
    if not schemas:
        return _Converter(_Grammar(text), ()).rules(first_rule), []
    starts, embedded, narrowings = lower_schemas(schemas, first_rule + 1, meter or Meter(SCHEMA_WORK))
    own = first_rule + 1 + len(embedded)
    return [rule(own), *embedded, *_Converter(_Grammar(text), starts).rules(own)], narrowings


@cache
def _parser() -> Lark:
    return Lark(_SYNTAX, parser="lalr")


@cache
def _library(name: str) -> "_Grammar":
    return _Grammar((resources.files("lark") / "grammars" / f"{name}.lark").read_text(encoding="utf-8"))


def _fail(reason: str, token: Token) -> NoReturn:
    raise ConstraintError(f"Lark: {reason}", f"{token.line}:{token.column}") from None


def _is_terminal(name: str) -> bool:
    return name.lstrip("_")[0].isupper()


class _Definition(NamedTuple):
    name: Token
    body: Any  # None if it is only declared
    scope: "_Grammar"  # where the names in its body are defined
    parameters: tuple[str, ...] = ()
    is_lazy: bool = False


class _Grammar:
    """The definitions and `%ignore` statements of one grammar text."""

    def __init__(self, text: str) -> None:
        self.definitions: dict[str, _Definition] = {}
        self.ignored: list[Any] = []
        statements = _parse(text.replace("\r\n", "\n") + "\n")
        for statement in sorted(statements, key=lambda statement: statement.data != "imports"):
            getattr(self, f"_read_{statement.data}")(*statement.children)

    def find(self, name: Token) -> _Definition:
        if name not in self.definitions:
            _fail(f"{name.value!r} is not defined", name)
        return self.definitions[name]

    def _add(self, definition: _Definition) -> None:
        known = self.definitions.setdefault(str(definition.name), definition)
        if known.body is not definition.body:
            _fail(f"{definition.name.value!r} is defined twice", definition.name)

    def _read_definition(self, change: Token | None, name: Token, parameters: Any, attributes: Any, body: Any) -> None:
        for attribute in attributes.children:
            if attribute not in ("capture", "lazy"):
                _fail(f"the attribute {attribute.value!r} is not supported", attribute)
        if change:
            earlier = self.find(name)
            del self.definitions[name]
            if change == "%extend":
                body = Tree("options", [body, earlier])
        self._add(_Definition(name, body, self, tuple(parameters.children), "lazy" in attributes.children))

    def _read_ignore(self, body: Any) -> None:
        self.ignored.append(body)

    def _read_declare(self, *names: Token) -> None:
        for name in names:
            self._add(_Definition(name, None, self))

    def _read_imports(self, library: Token, *imported: Any) -> None:
        if library not in _LIBRARIES:
            _fail("only `common` and `unicode` can be imported", library)
        for name, alias in (names.children for names in imported):
            self._add(_library(str(library)).find(name)._replace(name=alias or name))


def _parse(text: str) -> list[Any]:
    try:
        return _parser().parse(text).children
    except UnexpectedInput as error:
        rest = text[error.pos_in_stream :].split("\n", 1)[0]
        reason = f"unexpected {rest[:20]!r}" if rest else "unexpected end of line"
        if rest.startswith("<"):
            reason = cfg.NO_TOKENS
        elif rest.startswith(("%regex", "%lark")):
            reason = f"{re.split('[^%a-z]', rest)[0]} is not supported"
        raise ConstraintError(f"Lark: {reason}", f"{error.line}:{error.column}") from None


class _Converter:
    def __init__(self, grammar: _Grammar, schemas: Sequence[Expr]) -> None:
        self._grammar, self._schemas = grammar, schemas
        self._peeking: list[Reading] = []
        self._meter = Meter(regex.WORK)
        self._bodies: dict[str, Expr] = {}
        self._instances: dict[tuple[str, ...], str] = {}
        self._lexemes: dict[str, Expr] = {}
        ignored = [self._terminal(body) for body in grammar.ignored]
        self._gap = repeat(alt(*ignored)) if self._peeking else lexeme(repeat(alt(*(each[1] for each in ignored))))
        self._gap = self._gap if ignored else ""

    def rules(self, first_rule: int) -> list[Expr]:
        start = self._grammar.definitions.get("start")
        if start is None:
            raise ConstraintError("a grammar needs a rule `start: ...` (Lark) or `root ::= ...` (GBNF)", "1:1")
        for name, definition in self._grammar.definitions.items():
            if not (_is_terminal(name) or definition.parameters or definition.is_lazy or definition.body is None):
                self._bodies[name] = self._convert(definition.body, {})
        bodies = {**self._bodies, "": cat(self._convert(start.name, {}), self._gap)}
        if self._peeking:
            bodies = without_peeking(bodies, "", self._peeking, self._meter)
        return cfg.to_rules(bodies, "", first_rule)

    def _convert(self, node: Any, arguments: dict[str, str]) -> Expr:
        """Converts a rule body. `arguments` maps each template parameter to the name of the rule bound to it."""
        self._meter.spend(_NODE_WORK)
        if isinstance(node, _Definition):  # the earlier definition that %extend adds to
            return self._convert(node.body, arguments) if node.body else alt()
        if isinstance(node, Token) and node.type == "NAME":
            if node in arguments:
                return cfg.reference(arguments[node])
            definition = self._called(node, 0)
            if not (_is_terminal(node) or definition.is_lazy):
                return cfg.reference(str(node))
        if isinstance(node, Token) and node.type == "JSON":
            return cat(self._gap, self._schemas[int(node.removeprefix("%json"))])
        if isinstance(node, Token) or node.data == "range":
            return cat(self._gap, self._lexeme(node))
        if node.data == "instance":
            return cfg.reference(self._instance(*node.children, outer=arguments))
        return _combine(node, lambda child: self._convert(child, arguments))

    def _called(self, name: Token, arguments: int) -> _Definition:
        definition = self._grammar.find(name)
        if definition.body is None:
            _fail(f"{name.value!r} is only declared, so it has no text", name)
        if len(definition.parameters) != arguments:
            _fail(f"{name.value!r} has {len(definition.parameters)} parameters, and is given {arguments}", name)
        return definition

    def _lexeme(self, node: Any) -> Expr:
        key = _spelling(node)
        if key not in self._lexemes:
            self._lexemes[key] = self._terminal(node)
        return self._lexemes[key]

    def _terminal(self, node: Any) -> Expr:
        readings = _Terminal(self._meter, _first_token(node)).read(node, self._grammar)
        if all(reading.demand is True and not reading.preceded for reading in readings):
            return lexeme(alt(*(reading.text for reading in readings)))
        self._peeking += readings
        return peeking(readings)

    def _instance(self, template: Token, *values: Any, outer: dict[str, str]) -> str:
        """Instantiates `template` with `values`, and returns the name of the resulting rule."""
        definition = self._called(template, len(values))
        passed = [self._argument(value, outer) for value in values]
        key = (str(template), *passed)
        if key not in self._instances:
            self._meter.spend(_INSTANCE_WORK)
            name = self._instances[key] = f"<{len(self._instances)}>"
            self._bodies[name] = self._convert(definition.body, dict(zip(definition.parameters, passed, strict=True)))
        return self._instances[key]

    def _argument(self, value: Any, outer: dict[str, str]) -> str:
        """Returns a rule name for a template argument. Equal arguments share it, so recursive templates terminate."""
        body = self._convert(value, outer)
        if body[0] == "reference":
            return str(body[1])
        name = f"={_spelling(value)}"
        self._bodies[name] = body
        return name


class _Terminal:
    """Converts one terminal to an expression over characters, inlining the terminals that it references."""

    def __init__(self, meter: Meter, place: Token) -> None:
        self._meter, self._place = meter, place
        self._open: list[Any] = []
        self._looks_back = self._is_lazy = False

    def read(self, node: Any, scope: _Grammar) -> list[Reading]:
        pattern = self._convert(node, scope)
        try:
            readings = readings_of(pattern, self._looks_back, self._meter)
        except ConstraintError as error:
            _fail(error.reason, self._place)
        if not self._is_lazy:
            return readings
        if any(reading.demand is not True for reading in readings):
            _fail("a lazy terminal cannot look past its end", self._place)
        # A lazy terminal, such as a block comment, ends at its shortest match.
        texts = [alt(*(other.text for other in readings if other.preceded == each.preceded)) for each in readings]
        shortest = (all_of(text, negate(cat(text, repeat(ANY_CHAR, 1)))) for text in texts)
        return [reading._replace(text=text) for reading, text in zip(readings, shortest, strict=True)]

    def _convert(self, node: Any, scope: _Grammar) -> Expr:
        self._meter.spend(_NODE_WORK)
        if isinstance(node, _Definition):
            return self._expand(node, node.name)
        if not isinstance(node, Token):
            if node.data == "instance":
                _fail("a terminal cannot hold a template", node.children[0])
            return _range(*node.children) if node.data == "range" else _combine(node, lambda c: self._convert(c, scope))
        if node.type == "JSON":
            _fail("a terminal cannot hold %json", node)
        if node.type != "NAME":
            return self._literal(node)
        definition = scope.find(node)
        if not (_is_terminal(node) or definition.is_lazy):
            _fail(f"a terminal cannot hold the rule {node.value!r}", node)
        return self._expand(definition, node)

    def _expand(self, definition: _Definition, use: Token) -> Expr:
        if definition.body is None:
            _fail(f"{use.value!r} is only declared, so it has no text", use)
        if any(definition is outer for outer in self._open):
            _fail(f"the terminal {use.value!r} holds itself, as only a rule may", use)
        self._is_lazy |= definition.is_lazy
        self._meter.spend(len(self._open))
        self._open.append(definition)
        text = self._convert(definition.body, definition.scope)
        self._open.pop()
        return text

    def _literal(self, token: Token) -> Expr:
        self._meter.spend(_NODE_WORK * len(token))
        source, _, flags = token[1:].rpartition(token[0])
        if token.type == "STRING":
            text = _unquote(token)
            if not flags:
                return text
            source, flags = re.escape(text), "ia" if text.isascii() else "i"  # or "select"i would match U+017F
        try:
            reader = regex.Reader(source, self._meter, flags=f"u{flags}")
            expression = reader.read()
        except ConstraintError as error:
            _fail(error.reason, token)
        self._looks_back |= reader.looks_back
        self._is_lazy |= reader.is_lazy
        return expression


def _combine(node: Any, convert: Callable[[Any], Expr]) -> Expr:
    """Converts the operators common to rules and terminals: repeat, alternation, option and sequence."""
    if node.data == "repeat":
        return repeat(convert(node.children[0]), *_bounds(node.children[1]))
    parts = map(convert, node.children)
    return alt(*parts) if node.data == "options" else optional(*parts) if node.data == "maybe" else cat(*parts)


def _bounds(operator: Token) -> Bounds:
    if operator in QUANTIFIERS:
        return QUANTIFIERS[operator]
    counts = [count.strip() for count in re.split(r"\.\.|,", operator.strip("~{}"))]
    least, most = int(counts[0] or 0), int(counts[-1]) if counts[-1] else None
    if most is not None and most < least:
        _fail(COUNTS_OUT_OF_ORDER, operator)
    return least, most


def _range(start: Token, end: Token) -> Expr:
    first, last = _unquote(start), _unquote(end)
    if len(first) != 1 or len(last) != 1 or last < first:
        _fail("a range runs from one character to a later one", start)
    return chars([(ord(first), ord(last))])


def _unquote(string: Token) -> str:
    """Decodes a string literal. A backslash that starts no known escape is kept, as in Python."""

    def unescape(escape: re.Match[str]) -> str:
        if escape[0][1:] in "xuU":
            _fail(f"the digits after {escape[0]} name no character", string)
        return escape[0].encode().decode("unicode_escape")

    return _ESCAPE.sub(unescape, string[1 : string.rindex('"')])


def _spelling(value: Any) -> str:
    return str(value) if isinstance(value, Token) else "..".join(value.children)


def _first_token(node: Any) -> Token:
    nowhere = Token("NAME", "", line=1, column=1)
    return node if isinstance(node, Token) else next(node.scan_values(bool), nowhere)
