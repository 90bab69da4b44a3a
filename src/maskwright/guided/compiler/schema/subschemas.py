"""Maps each subschema to a unique node, and reads keyword values with type checks."""

import math
from typing import Any

from maskwright.guided.compiler.limits import Meter
from maskwright.guided.compiler.numbers import Number, exact
from maskwright.guided.compiler.schema.keywords import KEYWORDS, TYPES
from maskwright.guided.compiler.schema.nodes import FALSE, TRUE, Node, Own
from maskwright.guided.compiler.schema.patterns import Pattern, ecma_pattern, reading_work
from maskwright.guided.compiler.schema.references import Document, Scope
from maskwright.guided.errors import ConstraintError

_PLAIN_TYPES = {name: Node([Own({type(case): case})]) for name, case in TYPES.items()}
_BEYOND_FLOATS = int(math.nextafter(math.inf, 0)) + 1


def root_node(schema: Any, meter: Meter) -> Node:
    scope = Document(schema, meter).root_scope()
    return node_of(Node(None, schema, scope), scope, schema)


def node_of(parent: Node, scope: Scope, schema: Any, *steps: object) -> Node:
    """Returns the unique node of `schema`. A bare `type` gets a shared node, and a bare `$ref` its target's."""
    if isinstance(schema, bool):
        return TRUE if schema else FALSE
    if not isinstance(schema, dict):
        parent.fail("a schema is an object or a boolean", *steps)
    keywords = KEYWORDS.intersection(schema)
    if len(keywords) < 2:
        if not keywords:
            return TRUE
        if isinstance(name := schema.get("type"), str) and name in _PLAIN_TYPES and "nullable" not in schema:
            return _PLAIN_TYPES[name]
    document = scope.document
    if document.is_resource(schema):
        scope = document.enter(scope, schema)
    node: Node | None = scope.nodes.get(id(schema))
    if node is None:
        node = scope.nodes[id(schema)] = Node(None, schema, scope)
        if "$ref" in keywords and len(keywords) == 1:
            node = scope.nodes[id(schema)] = referred(node, "$ref")
    return node


def referred(node: Node, keyword: str) -> Node:
    reference, scope = node.schema[keyword], node.scope
    assert scope is not None
    if not isinstance(reference, str):
        node.fail("a reference is a string", keyword)
    found = scope.document.resolve(scope, keyword, reference)
    if found is None:
        fault = "leads nowhere" if reference.startswith("#") else "is outside the schema, and is never fetched"
        node.fail(f"{reference!r} {fault}", keyword)
    return node_of(node, found[1], found[0], keyword)


class Subschema:
    """Accessors for one subschema's keywords, which raise `ConstraintError` for malformed values."""

    def __init__(self, node: Node) -> None:
        assert node.scope is not None
        self._node, self._scope = node, node.scope
        self._schema: dict[str, Any] = node.schema
        self._draft, self._meter = node.scope.document.draft, node.scope.document.meter

    def _get(self, keyword: str, kind: type, name: str) -> Any:
        value = self._schema[keyword]
        return value if isinstance(value, kind) else self._node.fail(f"expected {name}", keyword)

    def _child(self, keyword: str) -> Node:
        return node_of(self._node, self._scope, self._schema[keyword], keyword)

    def _optional(self, keyword: str) -> Node | None:
        return self._child(keyword) if keyword in self._schema else None

    def _children(self, keyword: str) -> list[Node]:
        schemas = self._get(keyword, list, "an array of schemas")
        self._meter.spend(len(schemas))
        return [node_of(self._node, self._scope, schema, keyword, index) for index, schema in enumerate(schemas)]

    def _names(self, names: Any, *steps: str) -> tuple[str, ...]:
        if not isinstance(names, list) or not {str}.issuperset(map(type, names)):
            self._node.fail("expected an array of names, each a string", *steps)
        return tuple(dict.fromkeys(names))

    def _count(self, keyword: str) -> int | None:
        if keyword not in self._schema:
            return None
        count = self._number(self._schema[keyword], keyword)
        if count < 0 or count % 1:
            self._node.fail("expected a whole number from 0", keyword)
        return int(count)

    def _number(self, value: Any, keyword: str) -> Number:
        if isinstance(value, bool) or not isinstance(value, int | float) or not abs(value) < _BEYOND_FLOATS:
            self._node.fail("expected a finite number", keyword)
        return exact(value)

    def _pattern(self, source: Any, *steps: str) -> Pattern:
        if not isinstance(source, str):
            self._node.fail("a pattern is a string", *steps)
        self._meter.spend(reading_work(source))
        try:
            return ecma_pattern(source)
        except ConstraintError as error:
            self._node.fail(
                f"{error.reason}, at offset {error.path} of the pattern" if error.path else error.reason, *steps
            )
