"""A subschema as a boolean formula over its own per-type keywords and other subschemas."""

from collections.abc import Callable
from typing import Any, NamedTuple, NoReturn

from maskwright.guided.compiler.schema.cases import Case
from maskwright.guided.compiler.schema.references import Scope
from maskwright.guided.errors import ConstraintError
from maskwright.guided.pointers import pointer


class Own(NamedTuple):
    """A subschema's own keywords: at most one case for each type, and none for a type that it forbids."""

    cases: dict[type, Case]
    evaluates: Callable[[], "Evaluated"] | None = None  # lazy, since only `unevaluated*` needs it


class Evaluated(NamedTuple):
    """The keys and items already evaluated, which `unevaluatedProperties` and `unevaluatedItems` skip."""

    names: frozenset[str] = frozenset()
    patterns: tuple[Any, ...] = ()
    all_keys: bool = False
    prefix: int = 0
    contains: tuple["Node", ...] = ()
    all_items: bool = False


class AllOf(NamedTuple):
    nodes: tuple["Node", ...]


class AnyOf(NamedTuple):
    nodes: tuple["Node", ...]


class OneOf(NamedTuple):
    nodes: tuple["Node", ...]


class Not(NamedTuple):
    node: "Node"


class If(NamedTuple):
    condition: "Node"
    then: "Node"
    otherwise: "Node"


class Foreign(NamedTuple):
    """Keywords from another draft than the schema's. They are enforced, but failing them never satisfies `not`."""

    node: "Node"


class Unevaluated(NamedTuple):
    node: "Node"  # the rest of the subschema
    properties: "Node | None"
    items: "Node | None"


Part = Own | AllOf | AnyOf | OneOf | Not | If | Foreign | Unevaluated


class Node:
    """A subschema: the conjunction of its `parts`, which are parsed lazily.

    Nodes are compared by identity. `source` is the subschema that errors point at.
    """

    __slots__ = ("_opposite", "is_false", "parts", "schema", "scope", "source")

    def __init__(
        self, parts: list[Part] | None, schema: Any = None, scope: Scope | None = None, source: Any = None
    ) -> None:
        self.parts = parts
        self.schema = schema
        self.scope = scope
        self.source = schema if source is None else source
        self.is_false = False
        self._opposite: Node | None = None

    def like(self, *parts: Part) -> "Node":
        """Returns a synthetic node whose errors point at this node's location."""
        return Node(list(parts), None, self.scope, self.source)

    @property
    def opposite(self) -> "Node":
        if self._opposite is None:
            self._opposite = self.like(Not(self))
            self._opposite._opposite = self
        return self._opposite

    def pointer(self, *steps: object) -> str:
        base = self.scope.document.pointer(self.source) if self.scope else ""
        return base + pointer(steps)

    def fail(self, reason: str, *steps: object) -> NoReturn:
        raise ConstraintError(reason, self.pointer(*steps)) from None


TRUE, FALSE = Node([]), Node([Own({})])
TRUE._opposite, FALSE._opposite = FALSE, TRUE
FALSE.is_false = True
