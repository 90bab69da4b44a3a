"""Gives each sequence a lasting row of a table, so that a step only has to send what is new in it."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass


@dataclass(slots=True)
class Row:
    index: int
    filled: int = 0
    """How much of its owner's data the row holds."""


class RowAllocator:
    """Rows are not released. When none is free, those whose owners are not in the batch are taken back."""

    def __init__(self, count: int = 0) -> None:
        self.count = count
        """It grows to the largest batch."""
        self._rows: dict[Hashable, Row] = {}
        self._free = list(range(count))

    def rows_of(self, owners: Sequence[Hashable]) -> list[Row]:
        if new := [owner for owner in owners if owner not in self._rows]:
            self._admit(list(dict.fromkeys(new)), owners)
        return list(map(self._rows.__getitem__, owners))

    def _admit(self, new: list[Hashable], owners: Sequence[Hashable]) -> None:
        if len(new) > len(self._free):
            self._free += [self._rows.pop(absent).index for absent in self._rows.keys() - owners]
        if (missing := len(new) - len(self._free)) > 0:
            self._free += range(self.count, self.count + missing)
            self.count += missing
        self._rows |= {owner: Row(self._free.pop()) for owner in new}
