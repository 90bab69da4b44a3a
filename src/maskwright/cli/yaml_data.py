"""YAML as JSON data, by the rules of YAML 1.2.

PyYAML is used only as a parser. Its loaders follow YAML 1.1, where `no` is false, `1e3` is a string, `12:30` is 750,
a date is not a JSON value, and the last of two equal keys silently wins.
"""

import math
import re
from typing import Any

import yaml
from yaml import MappingNode, Node, ScalarNode, SequenceNode

_PLAIN = "plain"
_TAGS = {_PLAIN, *(f"tag:yaml.org,2002:{name}" for name in ("str", "seq", "map"))}
_WORDS = {
    **dict.fromkeys(("", "~", "null", "Null", "NULL")),
    **dict.fromkeys(("true", "True", "TRUE"), True),
    **dict.fromkeys(("false", "False", "FALSE"), False),
}
_INTEGER = re.compile(r"[-+]?[0-9]{1,4000}|0o[0-7]+|0x[0-9a-fA-F]+")
_FLOAT = re.compile(r"[-+]?(\.[0-9]+|[0-9]+(\.[0-9]*)?)([eE][-+]?[0-9]+)?")
_NOT_FINITE = re.compile(r"[-+]?\.(inf|Inf|INF|nan|NaN|NAN)")
_MAX_ALIASED_SIZE = 2_000_000
_NODE_SIZE = 10  # charged for each node, in addition to a scalar's length


class _Parser(yaml.BaseLoader):
    """Tags unquoted scalars, since only they can be numbers, booleans or null."""


_Parser.add_implicit_resolver(_PLAIN, re.compile(""), None)


def parse(text: str) -> Node | None:
    """The node tree of the single document in `text`, with line numbers."""
    return yaml.compose(text, _Parser)


def load(text: str) -> Any:
    """Returns the document as JSON data. Raises `yaml.YAMLError`, with a position if one is known."""
    root = parse(text)
    return None if root is None else _Expansion(_MAX_ALIASED_SIZE + 2 * _NODE_SIZE * len(text)).value(root)


class _Expansion:
    """Expands aliases up to a size limit, since a few nested ones can expand to billions of values."""

    def __init__(self, room: int) -> None:
        self._room = room
        self._open: set[Node] = set()

    def value(self, node: Node) -> Any:
        self._room -= _NODE_SIZE + len(node.value)
        if self._room < 0:
            raise _fault(node, "the aliases expand too far; in a schema, use $ref")
        if node in self._open:
            raise _fault(node, "this value contains itself; in a schema, use $ref")
        if node.tag not in _TAGS:
            raise _fault(node, f"the tag {node.tag} is not supported; put text in quotes")
        if isinstance(node, ScalarNode):
            return _scalar(node)
        self._open.add(node)
        value = [self.value(item) for item in node.value] if isinstance(node, SequenceNode) else self._mapping(node)
        self._open.remove(node)
        return value

    def _mapping(self, node: Node) -> dict[str, Any]:
        mapping: dict[str, Any] = {}
        written = set()
        for key, value in node.value:
            if not isinstance(key, ScalarNode):
                raise _fault(key, "a key must be text")
            if key.value in written:
                raise _fault(key, f"the key {key.value!r} is given twice")
            written.add(key.value)
            self._room -= len(key.value)
            if (key.tag, key.value) != (_PLAIN, "<<"):
                mapping[_text(key)] = self.value(value)
                continue
            for merged in value.value if isinstance(value, SequenceNode) else [value]:
                if not isinstance(merged, MappingNode):
                    raise _fault(key, "<< takes a mapping or a list of them")
                mapping |= {name: each for name, each in self.value(merged).items() if name not in mapping}
        return mapping


def _scalar(node: ScalarNode) -> Any:
    text = _text(node)
    if node.tag != _PLAIN:
        return text
    if re.fullmatch(r"[-+]?0[0-9]+", text):
        raise _fault(node, f"{text} could be text, octal or decimal; put it in quotes, or drop the leading zero")
    if _INTEGER.fullmatch(text):
        return int(text, 0)
    if _FLOAT.fullmatch(text) and math.isfinite(float(text)):
        return float(text)
    if _FLOAT.fullmatch(text) or _NOT_FINITE.fullmatch(text):
        raise _fault(node, f"{text} is not a finite number; if it is text, put it in quotes")
    return _WORDS.get(text, text)


def _text(node: ScalarNode) -> str:
    """Joins escaped surrogate pairs, as JSON does."""
    return node.value.encode("utf-16", "surrogatepass").decode("utf-16", "surrogatepass")


def _fault(node: Node, problem: str) -> yaml.MarkedYAMLError:
    return yaml.MarkedYAMLError(problem=problem, problem_mark=node.start_mark)
