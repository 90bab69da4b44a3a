"""Lays records out as one table."""

from collections.abc import Iterable, Iterator
from enum import IntEnum
from typing import Any, NamedTuple

from maskwright.cli.errors import CommandError
from maskwright.cli.extract.inputs import Item
from maskwright.cli.extract.records import Record, Tree, data_of, leaves_of
from maskwright.cli.extract.spool import Spool
from maskwright.guided.outline import Outline

_ROOT = "value"
"""The column of a record that is not an object."""
_MOST_WARNINGS = 12


class Group(IntEnum):
    """The columns' order."""

    SOURCE = 0
    CARRIED = 1
    VALUE = 2
    PROBABILITY = 3
    OUTCOME = 4


class Column(NamedTuple):
    group: int
    name: str


Row = dict[Column, Any]


class Layout:
    """`explode` is a top-level key that holds a list. Raises `CommandError` if it cannot be one."""

    def __init__(self, schema: Any, explode: str | None, has_probabilities: bool) -> None:
        root = Outline(schema)
        is_object = root.type in ("object", None) and root.get("enum") is None
        outlines = {key: root.child(key) for key in root.keys} if is_object else {_ROOT: root}
        lists = [key for key, outline in outlines.items() if outline.type in ("array", None)]
        if explode is not None and outlines and explode not in lists:
            raise CommandError(
                f"--explode takes a top-level key that holds a list; the schema has {', '.join(lists) or 'none'}"
            )
        self._explode, self.has_probabilities = explode, has_probabilities
        self.declared: dict[str, str | None] = {}
        """The JSON type of each value's column, so that a column is there, and typed, even if no row fills it."""
        for key, outline in outlines.items():
            item = outline.child(0) if key == explode else outline
            members = {f"{key}.{name}": item.child(name).type for name in item.keys} if key == explode else {}
            self.declared |= members or {key: item.type}

    def rows(self, item: Item, record: Record) -> Iterator[Row]:
        """At least one, so that no item goes missing."""
        shared: Row = {Column(Group.SOURCE, "source"): item.source}
        shared |= {Column(Group.CARRIED, name): cell for name, cell in item.carried.items()}
        shared |= {
            Column(Group.OUTCOME, "status"): record.status,
            Column(Group.OUTCOME, "warnings"): warnings_of(record),
        }
        for values in self._values(record.tree):
            trees = dict.fromkeys(self.declared) | values
            row = {Column(Group.VALUE, name): None if tree is None else data_of(tree) for name, tree in trees.items()}
            if self.has_probabilities:
                row |= {Column(Group.PROBABILITY, f"{name}.probability"): _least(tree) for name, tree in trees.items()}
            yield shared | row

    def _values(self, tree: Tree | None) -> Iterator[dict[str, Tree]]:
        values: dict[str, Tree] = {} if tree is None else dict(tree) if isinstance(tree, dict) else {_ROOT: tree}
        key = self._explode
        items = values.pop(key) if key in values else []
        if not isinstance(items, list):
            items = [] if data_of(items) is None else [items]
        for item in items:
            members = (
                {f"{key}.{name}": each for name, each in item.items()} if isinstance(item, dict) else {f"{key}": item}
            )
            yield values | members
        if not items:
            yield values


class Table:
    """All the rows, on disk: a writer must know every column before the first row."""

    def __init__(self, layout: Layout, records: Iterable[tuple[Item, Record]]) -> None:
        seen: dict[Column, None] = {}

        def rows() -> Iterator[Row]:
            for item, record in records:
                for row in layout.rows(item, record):
                    seen.update(dict.fromkeys(row))
                    yield row

        self._rows = Spool(rows())
        self._columns = sorted(seen, key=lambda column: column.group)
        self.names = _distinct_names(self._columns)
        self.types = [_declared_type(column, layout) for column in self._columns]

    def __len__(self) -> int:
        return len(self._rows)

    def __iter__(self) -> Iterator[list[Any]]:
        return ([row.get(column) for column in self._columns] for row in self._rows)

    def close(self) -> None:
        self._rows.close()


def warnings_of(record: Record) -> str:
    lines = [f"{code}: {message}" for code, message in record.warnings]
    more = [f"and {len(lines) - _MOST_WARNINGS} more"] * (len(lines) > _MOST_WARNINGS)
    return "; ".join(lines[:_MOST_WARNINGS] + more)


def _least(tree: Tree | None) -> float | None:
    """A list or an object is as sure as its least sure value."""
    known = [leaf.probability for _, leaf in leaves_of(tree) if leaf.probability is not None]
    return round(min(known), 4) if known else None


def _declared_type(column: Column, layout: Layout) -> str | None:
    if column.group == Group.PROBABILITY:
        return "number"
    return layout.declared.get(column.name) if column.group == Group.VALUE else None


def _distinct_names(columns: list[Column]) -> list[str]:
    """The schema's keys keep their names, and then the input's columns do."""
    names: dict[Column, str] = {}
    for column in sorted(columns, key=lambda column: (column.group != Group.VALUE, column.group != Group.CARRIED)):
        name = column.name
        while name in names.values():
            name = f"input.{name}" if column.group == Group.CARRIED else f"_{name}"
        names[column] = name
    return [names[column] for column in columns]
