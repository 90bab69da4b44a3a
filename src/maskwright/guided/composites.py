"""Constraints that embed JSON in other text: tool calls and structural tags. Internal, and native backend only."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from maskwright.guided.calls.reader import CallReader
from maskwright.guided.calls.syntax import CallSyntax, Pairs
from maskwright.guided.constraints import BaseConstraint, Choice, Constraint, Grammar, JsonSchema, Regex
from maskwright.guided.errors import ConstraintError, TooMuchWork
from maskwright.guided.tag_tree import Format, Part, Series, TagTree, Triggered

MAX_TAGS = 512
TEXT_KEY = "input"


class ToolError(ConstraintError):
    """Errors in tools' definitions, as opposed to one in the request's other constraint. Its message is the first's."""

    faults: dict[str, str]
    """The message for each tool that is at fault."""


def check_triggers(triggers: Sequence[str], begins: Sequence[str], path: str, field: str) -> None:
    """`field` holds the tags that have these `begins`, in the object at `path`."""
    for name, items in ((field, begins), ("triggers", triggers)):
        if not 0 < len(items) <= MAX_TAGS:
            raise ConstraintError(f"there must be from 1 to {MAX_TAGS} {name}", f"{path}/{name}")
    for index, trigger in enumerate(triggers):
        place = f"{path}/triggers/{index}"
        if not (trigger and any(begin.startswith(trigger) for begin in begins)):
            raise ConstraintError("a trigger must be the start of some begin, and not empty", place)
        if any(other and other != trigger and other in trigger for other in triggers):
            raise ConstraintError("a trigger must not contain another", place)
    for index, begin in enumerate(begins):
        if not begin.startswith(tuple(triggers)):
            raise ConstraintError("begin must start with one of the triggers", f"{path}/{field}/{index}/begin")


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
        check_triggers(self.triggers, [tag.begin for tag in self.tags], "", "structures")

    @property
    def format(self) -> Format:
        rests = [(tag.begin, Series([Part(index), tag.end])) for index, tag in enumerate(self.tags)]
        return Triggered.of_tags(self.triggers, rests)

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
    texts: Mapping[str, Regex | Grammar] = field(default_factory=dict)
    """For tools whose one argument is the string `TEXT_KEY`, what that must match."""

    @property
    def parts(self) -> list[Constraint]:
        return [*map({**self.tools, **self.texts}.__getitem__, self.tools), *([self.answer] if self.answer else [])]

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


Tags = Tagged | TagTree
Composite = Tags | Calls
AnyConstraint = Constraint | Composite


@contextmanager
def naming_tool(name: str | None) -> Iterator[None]:
    """Re-raises a `ConstraintError` as a `ToolError` that names the tool. Does nothing if `name` is None."""
    try:
        yield
    except ConstraintError as error:
        if name is None:
            raise
        named = ToolError(f"the parameters of {name!r}: {error.reason}", error.path)
        named.faults = {} if isinstance(error, TooMuchWork) else {name: str(named)}  # the tools share a work limit
        raise named from None


def each_part(composite: Composite, visit: Callable[[int], None]) -> None:
    """Calls `visit` with the index of each part. It goes on after a tool's error, so that one error names them all."""
    errors = []
    for index in range(len(composite.parts)):
        try:
            with composite.placing(index):
                visit(index)
        except ToolError as error:
            if not error.faults:
                raise
            errors.append(error)
    if errors:
        errors[0].faults = {name: fault for error in errors for name, fault in error.faults.items()}
        raise errors[0]
