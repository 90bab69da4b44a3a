"""XGrammar's structural tag: a tree of formats that sets schemas, regexes and grammars among other text."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple

from maskwright.guided.constraints import BaseConstraint, Constraint
from maskwright.guided.errors import ConstraintError


class Part(NamedTuple):
    """The text of one of the tree's `parts`."""

    number: int


class AnyText(NamedTuple):
    excludes: Sequence[str]


class Series(NamedTuple):
    elements: Sequence["Format"]


class Either(NamedTuple):
    elements: Sequence["Format"]


class Repeated(NamedTuple):
    content: "Format"
    least: int
    most: int | None


class Triggered(NamedTuple):
    """Free text in which each trigger goes on as the format that it is paired with."""

    rules: Sequence[tuple[str, "Format"]]
    excludes: Sequence[str] = ()
    at_least_one: bool = False
    """The text starts with a trigger."""
    stop_after_first: bool = False

    @classmethod
    def of_tags(cls, triggers: Sequence[str], tags: Sequence[tuple[str, "Format"]]) -> "Triggered":
        """Each of `tags` is a begin, and what follows that."""

        def after(trigger: str) -> Either:
            return Either([Series([begin[len(trigger) :], rest]) for begin, rest in tags if begin.startswith(trigger)])

        return cls([(trigger, after(trigger)) for trigger in dict.fromkeys(triggers)])


Format = str | Part | AnyText | Series | Either | Repeated | Triggered


@dataclass(frozen=True, eq=False)
class TagTree(BaseConstraint):
    """`places` has the JSON Pointer of each of `parts`."""

    format: Format
    parts: Sequence[Constraint]
    places: Sequence[str]

    @contextmanager
    def placing(self, part: int) -> Iterator[None]:
        try:
            yield
        except ConstraintError as error:
            is_pointer = error.path[:1] in ("", "/")
            reason, inner = (error.reason, error.path) if is_pointer else (str(error), "")
            raise ConstraintError(reason, self.places[part] + inner) from None

    def pairs_of(self, part: int) -> None:
        return None

    def _identity(self) -> list[Any]:
        return [repr(self.format), [part.key for part in self.parts]]
