"""The runner's view of a batch, in arrays. Page tables persist, so a pass costs no more for long sequences."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from maskwright.engine.models.states import lay_out_states
from maskwright.engine.scheduling.batch import Chunk
from maskwright.engine.scheduling.rows import RowAllocator

Ints = NDArray[np.int64]


class BatchUpdate(NamedTuple):
    """What is new in a pass. It is all that other tensor parallel ranks are sent."""

    chunks: Ints
    """For each: its row of the block table, `start`, `end`, `logits`, position shift and adapter."""
    tokens: Ints
    unneeded: Ints
    """The indices among `tokens` of each chunk's `unneeded`."""
    pages: Ints
    """For each page that the block table lacks: its row, its column and its number."""
    states: list[Ints]
    """For a recurrent model, the fields of `StateInputs`."""


class Layout(NamedTuple):
    """All chunks of a pass, flattened into one row of tokens."""

    block_table: Ints
    """A row of KV cache pages for each sequence."""
    table_rows: Ints
    """This field and the next two have an entry for each chunk."""
    starts: Ints
    ends: Ints
    tokens: Ints
    """This field and the next four have an entry for each token."""
    indices: Ints
    """Within its sequence."""
    positions: Ints
    """For RoPE."""
    adapters: Ints
    slots: Ints
    rows: Ints
    """The tokens whose logits are wanted."""
    states: list[Ints]


class PersistentBatch:
    """The block table grows if a batch needs more than `max_sequences` rows or `max_pages` columns."""

    def __init__(self, page_size: int, is_recurrent: bool = False, max_sequences: int = 0, max_pages: int = 0) -> None:
        self.block_table = np.zeros((max_sequences, max_pages), np.int64)
        self._page_size = page_size
        self._is_recurrent = is_recurrent
        self._rows = RowAllocator(max_sequences)

    def update_for(self, chunks: list[Chunk]) -> BatchUpdate:
        """The result must be applied, since it is not sent again. A `CacheState`'s pages may only be added to."""
        table: list[int] = []
        tokens: list[int] = []
        unneeded: list[int] = []
        pages: list[tuple[int, int, int]] = []
        rows = self._rows.rows_of([chunk.cache_state for chunk in chunks])
        for row, (own, start, end, logits, state, skipped, adapter, _) in zip(rows, chunks, strict=True):
            table += row.index, start, end, logits, state.position_shift, adapter
            tokens += own[start:end]
            if skipped:
                unneeded += (len(tokens) - end + position for position in skipped)
            if row.filled < len(state.pages):
                pages += ((row.index, *page) for page in enumerate(state.pages[row.filled :], row.filled))
                row.filled = len(state.pages)
        states = list(map(_ints, lay_out_states(chunks))) if self._is_recurrent else []
        return BatchUpdate(
            _ints(table).reshape(-1, 6), _ints(tokens), _ints(unneeded), _ints(pages).reshape(-1, 3), states
        )

    def apply(self, update: BatchUpdate) -> Layout:
        if len(update.pages):
            self._add_pages(*update.pages.T)
        table_rows, starts, ends = update.chunks.T[:3]
        sizes = ends - starts
        own_rows, _, own_ends, logits, shifts, adapters = update.chunks.repeat(sizes, 0).T
        indices = np.arange(len(own_rows)) + (ends - sizes.cumsum()).repeat(sizes)
        columns, offsets = np.divmod(indices, self._page_size)
        slots = self.block_table[own_rows, columns] * self._page_size + offsets
        is_wanted = indices >= own_ends - logits
        is_wanted[update.unneeded] = False
        per_token = (update.tokens, indices, indices + shifts, adapters, slots)
        return Layout(self.block_table, table_rows, starts, ends, *per_token, is_wanted.nonzero()[0], update.states)

    def _add_pages(self, rows: Ints, columns: Ints, pages: Ints) -> None:
        needed = (int(rows.max()) + 1, int(columns.max()) + 1)
        growth = [
            (0, 2 * own - size if own > size else 0) for own, size in zip(needed, self.block_table.shape, strict=True)
        ]
        if any(after for _, after in growth):
            self.block_table = np.pad(self.block_table, growth)
        self.block_table[rows, columns] = pages


def _ints(values: list[int] | list[tuple[int, int, int]]) -> Ints:
    return np.array(values, np.int64)
