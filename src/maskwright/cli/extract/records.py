"""What was extracted from one item: JSON data whose every scalar knows how sure it is and where it stands."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from decimal import Decimal
from typing import Any, NamedTuple

from maskwright.cli.jobs.answers import Status
from maskwright.engine import ReplyWarning
from maskwright.guided.json_scanner import Path


class Span(NamedTuple):
    """Offsets in a text, in characters."""

    start: int
    end: int


@dataclass(frozen=True)
class Leaf:
    value: str | int | float | bool | None
    probability: float | None = None
    overruled: bool = False
    span: Span | None = None
    """Where the text has the value, if it does."""


Tree = Leaf | dict[str, "Tree"] | list["Tree"]


@dataclass(frozen=True)
class Record:
    status: Status
    warnings: tuple[ReplyWarning, ...] = ()
    tree: Tree | None = None
    """It fits the schema. None if no reply did."""

    @classmethod
    def failed(cls, code: str, message: str) -> "Record":
        return cls("failed", (ReplyWarning(code, message),))


def tree_of(data: Any, new_leaf: Callable[[Path, Any], Leaf], path: Path = ()) -> Tree:
    if isinstance(data, dict):
        return {key: tree_of(child, new_leaf, (*path, key)) for key, child in data.items()}
    if isinstance(data, list):
        return [tree_of(child, new_leaf, (*path, index)) for index, child in enumerate(data)]
    return new_leaf(path, data)


def data_of(tree: Tree) -> Any:
    if isinstance(tree, Leaf):
        return tree.value
    return list(map(data_of, tree)) if isinstance(tree, list) else {key: data_of(child) for key, child in tree.items()}


def leaves_of(tree: Tree | None, path: Path = ()) -> Iterator[tuple[Path, Leaf]]:
    if isinstance(tree, Leaf):
        yield path, tree
    elif tree is not None:
        for step, child in tree.items() if isinstance(tree, dict) else enumerate(tree):
            yield from leaves_of(child, (*path, step))


def locate(value: Any, text: str, within: Span) -> Span | None:
    """The first mention of a string, whatever its case and line breaks, or of a number, however it is grouped."""
    if isinstance(value, str) and value.strip():
        words = r"\s+".join(map(re.escape, value.split()))
        # Chinese and Japanese have no blanks between words, so only Latin letters and digits may not adjoin.
        pattern = (
            ("(?<![0-9a-zà-ž])" * value.lstrip()[0].isalnum())
            + words
            + ("(?![0-9a-zà-ž])" * value.rstrip()[-1].isalnum())
        )
    elif isinstance(value, int | float) and not isinstance(value, bool):
        whole, _, fraction = f"{abs(Decimal(str(value))):,f}".partition(".")
        grouped, fraction = whole.replace(",", r"[,.'\s]?"), fraction.rstrip("0")
        decimals = f"[.,]{fraction}0*" if fraction else "(?:[.,]00?)?"
        pattern = rf"(?<!\d)(?<!\d[.,]){grouped}{decimals}(?![.,]?\d)"
    else:
        return None
    found = re.compile(pattern, re.IGNORECASE).search(text, *within)
    return found and Span(*found.span())
