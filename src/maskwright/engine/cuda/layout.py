"""Packs a batch's inputs and attention metadata into one integer array: one copy, and one CUDA graph input."""

from collections.abc import Iterator
from itertools import chain
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from maskwright.engine.kernels.attention import SPLIT_JOBS
from maskwright.engine.models.states import StateInputs, lay_out_states
from maskwright.engine.scheduling.batch import Chunk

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
    """The offset of the sequence's page table in `Inputs.pages`."""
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
    pages: torch.Tensor
    states: StateInputs | None


class Shape(NamedTuple):
    """The lengths of the array's sections. The page tables come last and fill the remainder."""

    tokens: int
    rows: int
    jobs: int
    states: tuple[int, ...] = ()
    """For a recurrent model, the length of each field of `StateInputs`."""

    @property
    def sections(self) -> list[int]:
        return [*[self.tokens] * 4, self.rows, self.jobs * len(Job._fields), *self.states]

    def split(self, array: torch.Tensor) -> Inputs:
        sections = array.split([*self.sections, len(array) - sum(self.sections)])
        tokens, positions, adapters, slots, rows, jobs, *states, pages = sections
        state_inputs = StateInputs(*states) if states else None
        return Inputs(tokens, positions, adapters, slots, rows, jobs.view(self.jobs, -1), pages, state_inputs)


class Tiling(NamedTuple):
    """Cuts a batch into attention jobs of at most `tile_tokens` queries."""

    tile_tokens: int
    page_size: int
    is_recurrent: bool = False

    def shape_for(self, tokens: int, sequences: int) -> Shape:
        """Returns a shape that fits any batch of up to `tokens` tokens and `sequences` sequences, padding included."""
        tiles = min(tokens, sequences + 1 + tokens // self.tile_tokens)
        states = (tokens, tokens, tokens, tokens, 2 * min(tokens, sequences)) if self.is_recurrent else ()
        return Shape(tokens, tokens, tiles + SPLIT_JOBS, states)

    def lay_out(self, chunks: list[Chunk], shape: Shape | None = None) -> tuple[NDArray[np.int64], Shape]:
        """Returns the packed array for `chunks` and its shape. Pads it to `shape` if one is given."""
        tokens: list[int] = []
        positions: list[int] = []
        adapters: list[int] = []
        slots: list[int] = []
        rows: list[int] = []
        pages: list[int] = []
        tiles: list[Job] = []
        size = self.page_size
        for chunk in chunks:
            own, fed = chunk.cache_state.pages, range(chunk.start, chunk.end)
            tiles += self._tiles(len(tokens), fed, len(pages))
            tokens += chunk.tokens[chunk.start : chunk.end]
            positions += chunk.rope_positions
            adapters += [chunk.adapter] * len(fed)
            slots += [own[position // size] * size + position % size for position in fed]
            rows += [len(tokens) - chunk.end + position for position in chunk.positions]
            pages += own[: (chunk.end - 1) // size + 1]
        if shape is not None:
            # Padding gets negative positions, so it attends to no keys and its attention output is zero.
            tiles += self._tiles(len(tokens), range(len(tokens) - shape.tokens, 0), 0)
            slots += [-1] * (shape.tokens - len(tokens))
        jobs = list(_split(tiles))
        states = lay_out_states(chunks, len(slots)) if self.is_recurrent else []
        shape = shape or Shape(len(tokens), len(rows), len(jobs), tuple(map(len, states)))

        array = np.zeros(sum(shape.sections) + len(pages), np.int64)
        contents = (tokens, positions, adapters, slots, rows, list(chain.from_iterable(jobs)), *states, pages)
        for section, content in zip(np.split(array, np.cumsum(shape.sections)), contents, strict=True):
            section[: len(content)] = content
        return array, shape

    def _tiles(self, first_token: int, positions: range, table: int) -> Iterator[Job]:
        for offset in range(0, len(positions), self.tile_tokens):
            yield Job(first_token + offset, min(self.tile_tokens, len(positions) - offset), positions[offset], table)


def _split(tiles: list[Job]) -> Iterator[Job]:
    """Split-KV: divides `SPLIT_JOBS` jobs among the tiles by key count, so that a few long sequences fill the GPU.

    Yields the longest first: the kernels expect split jobs at the front, and the launch then ends on short jobs.
    """
    by_keys = sorted(((max(0, tile.start + tile.count), tile) for tile in tiles), reverse=True)
    share = max(_PART_KEYS, -(-sum(keys for keys, _ in by_keys) // SPLIT_JOBS))
    for keys, tile in by_keys:
        if (parts := keys // share) > 1:
            yield from (tile._replace(part=part, parts=parts) for part in range(parts))
        else:
            yield tile
