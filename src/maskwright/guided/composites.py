"""Constraints that embed JSON in other text: tool calls and structural tags. Internal, and native backend only."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple

from maskwright.guided.calls.reader import CallReader
from maskwright.guided.calls.syntax import CallSyntax, Pairs
from maskwright.guided.constraints import BaseConstraint, Choice, Constraint, JsonSchema, Regex
from maskwright.guided.errors import ConstraintError

MAX_TAGS = 512


class ToolError(ConstraintError):
    """An error in a tool's parameter schema, as opposed to one in the request's other constraint."""


class Tag(NamedTuple):
    begin: str
    content: JsonSchema
    end: str


@dataclass(frozen=True, eq=False)
class Tagged(BaseConstraint):
    """Structural tags: free text in which each trigger must continue as one of the `tags` that begin with it."""

    tags: Sequence[Tag]
    triggers: Sequence[str]

    def __post_init__(self) -> None:
        for name, items in (("structures", self.tags), ("triggers", self.triggers)):
            if not 0 < len(items) <= MAX_TAGS:
                raise ConstraintError(f"there must be from 1 to {MAX_TAGS} {name}", f"/{name}")
        for index, trigger in enumerate(self.triggers):
            place = f"/triggers/{index}"
            if not (trigger and any(tag.begin.startswith(trigger) for tag in self.tags)):
                raise ConstraintError("a trigger must be the start of some structure's begin, and not empty", place)
            if any(other and other != trigger and other in trigger for other in self.triggers):
                raise ConstraintError("a trigger must not contain another", place)
        for index, tag in enumerate(self.tags):
            if not tag.begin.startswith(tuple(self.triggers)):
                raise ConstraintError("begin must start with one of the triggers", f"/structures/{index}/begin")

    @property
    def parts(self) -> list[Constraint]:
        return [tag.content for tag in self.tags]

    @staticmethod
    @contextmanager
    def placing(part: int) -> Iterator[None]:
        """Prefixes the path of a `ConstraintError` with the location of the structure at index `part`."""
        try:
            yield
        except ConstraintError as error:
            raise ConstraintError(error.reason, f"/structures/{part}/schema{error.path}") from None

    def pairs_of(self, part: int) -> None:
        return None

    def _identity(self) -> list[Any]:
        return [[(tag.begin, tag.content.key, tag.end) for tag in self.tags], self.triggers]


@dataclass(frozen=True, eq=False)
class Calls(BaseConstraint):
    """Up to `most` tool calls. Unless `must_call` is set, the reply may instead match `answer`, or be free text."""

    syntax: CallSyntax
    tools: Mapping[str, JsonSchema]
    most: int
    must_call: bool
    answer: JsonSchema | Regex | Choice | None = None

    @property
    def parts(self) -> list[Constraint]:
        return [*self.tools.values(), *([self.answer] if self.answer else [])]

    @contextmanager
    def placing(self, part: int) -> Iterator[None]:
        """Adds the tool's name to a `ConstraintError`, if `part` is the index of a tool."""
        with naming_tool(list(self.tools)[part] if part < len(self.tools) else None):
            yield

    def pairs_of(self, part: int) -> Pairs | None:
        """The syntax of a part that is a tool's arguments, unless that is JSON."""
        return self.syntax.pairs if part < len(self.tools) else None

    def reader(self) -> CallReader:
        schemas = {name: parameters.schema for name, parameters in self.tools.items()}
        return CallReader(self.syntax, schemas, self.answer is None, self.must_call)

    def _identity(self) -> list[Any]:
        return [self.syntax, list(self.tools), [part.key for part in self.parts], self.most, self.must_call]


Composite = Tagged | Calls
AnyConstraint = Constraint | Composite


@contextmanager
def naming_tool(name: str | None) -> Iterator[None]:
    """Re-raises a `ConstraintError` as a `ToolError` that names the tool. Does nothing if `name` is None."""
    try:
        yield
    except ConstraintError as error:
        if name is None:
            raise
        raise ToolError(f"the parameters of {name!r}: {error.reason}", error.path) from None
