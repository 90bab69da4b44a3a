"""Packs a batch's inputs and attention metadata into one integer array: one copy, and one CUDA graph input."""

from typing import NamedTuple

import numpy as np
import torch

from maskwright.engine.kernels.attention import SPLIT_JOBS
from maskwright.engine.models.persistent_batch import Ints, Layout
from maskwright.engine.models.states import DISCARD, EMPTY, StateInputs

_PART_KEYS = 128
"""The minimum number of keys in one part of a split tile."""


class Job(NamedTuple):
    """Work for the attention kernel: `count` queries of one sequence, against one of `parts` splits of their keys."""

    first_token: int
    """The first query's index in the flattened batch."""
    count: int  # type: ignore[assignment]
    start: int
    """The first query's position in its sequence."""
    table: int
    """The offset of the sequence's row in the flattened block table."""
    part: int = 0
    parts: int = 1


class Inputs(NamedTuple):
    """Views of the packed array's sections."""

    tokens: torch.Tensor
    positions: torch.Tensor
    adapters: torch.Tensor
    slots: torch.Tensor
    """The slot mapping: each token's KV cache slot, or -1 for padding."""
    rows: torch.Tensor
    """The tokens whose logits are wanted."""
    jobs: torch.Tensor
    states: StateInputs | None


class Shape(NamedTuple):
    """The lengths of the array's sections."""

    tokens: int
    rows: int
    jobs: int
    states: tuple[int, ...] = ()
    """For a recurrent model, the length of each field of `StateInputs`."""

    @property
    def sections(self) -> list[int]:
        return [*[self.tokens] * 4, self.rows, self.jobs * len(Job._fields), *self.states]

    def split(self, array: torch.Tensor) -> Inputs:
        tokens, positions, adapters, slots, rows, jobs, *states = array[: sum(self.sections)].split(self.sections)
        state_inputs = StateInputs(*states) if states else None
        return Inputs(tokens, positions, adapters, slots, rows, jobs.view(self.jobs, -1), state_inputs)


class Tiling(NamedTuple):
    """Cuts a batch into attention jobs of at most `tile_tokens` queries."""

    tile_tokens: int
    page_size: int
    is_recurrent: bool = False

    def shape_for(self, tokens: int, sequences: int, rows: int | None = None) -> Shape:
        """Returns a shape that fits any batch of up to so many tokens, sequences and rows of logits."""
        tiles = min(tokens, sequences + 1 + tokens // self.tile_tokens)
        states = (tokens, tokens, tokens, tokens, 2 * min(tokens, sequences)) if self.is_recurrent else ()
        return Shape(tokens, tokens if rows is None else rows, tiles + SPLIT_JOBS, states)

    def pack(self, layout: Layout, shape: Shape | None = None) -> tuple[Ints, Shape]:
        """Returns the packed array and its shape. Pads it to `shape` if one is given."""
        # Padding is one more chunk, at negative positions. So it attends to no keys and its attention output is zero.
        padding = shape.tokens - len(layout.tokens) if shape else 0
        tables = np.append(layout.table_rows * layout.block_table.shape[1], 0)
        jobs = _split(self._tiles(np.append(layout.starts, -padding), np.append(layout.ends, 0), tables))
        shape = shape or Shape(len(layout.tokens), len(layout.rows), len(jobs), tuple(map(len, layout.states)))
        contents = (layout.tokens, layout.positions, layout.adapters, layout.slots, layout.rows, jobs.ravel())
        fills = (0, 0, 0, -1, 0, 0, *((EMPTY, 0, DISCARD, 0, 0) if layout.states else ()))
        array, first = np.repeat(fills, shape.sections), 0
        for size, content in zip(shape.sections, (*contents, *layout.states), strict=True):
            array[first : first + size][: len(content)] = content
            first += size
        return array, shape

    def _tiles(self, starts: Ints, ends: Ints, tables: Ints) -> Ints:
        """Returns the first four fields of a `Job` for each tile."""
        sizes = ends - starts
        counts = -(-sizes // self.tile_tokens)
        offsets = _ranges(counts) * self.tile_tokens
        firsts, sizes, starts, tables = np.stack([sizes.cumsum() - sizes, sizes, starts, tables]).repeat(counts, 1)
        return np.stack([firsts + offsets, np.minimum(self.tile_tokens, sizes - offsets), starts + offsets, tables], 1)


def _split(tiles: Ints) -> Ints:
    """Split-KV: divides `SPLIT_JOBS` jobs among the tiles by key count, so that a few long sequences fill the GPU.

    The longest come first: the kernels expect split jobs at the front, and the launch then ends on short jobs.
    """
    keys = np.maximum(0, tiles[:, 1] + tiles[:, 2])
    order = np.argsort(-keys, kind="stable")
    parts = np.maximum(1, keys[order] // max(_PART_KEYS, -(-keys.sum() // SPLIT_JOBS)))
    return np.column_stack([tiles[order].repeat(parts, 0), _ranges(parts), parts.repeat(parts)])


def _ranges(counts: Ints) -> Ints:
    """`range(count)` for each count, concatenated."""
    return np.arange(counts.sum()) - (counts.cumsum() - counts).repeat(counts)
