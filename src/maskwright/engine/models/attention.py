"""Paged attention in plain torch, for a ragged batch.

A forward pass concatenates its chunks into one row of tokens. For attention, chunks of similar shape are padded into a
few rectangular groups, so a layer makes one attention call per group rather than per sequence. Indices and masks are
computed once per pass and reused by all layers.
"""

from collections import defaultdict
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from maskwright.engine.models.persistent_batch import Layout

_TILE_QUERIES = 256
"""A long chunk is cut into tiles of this many queries, each of which skips the keys after it."""
_TILE_ROWS = 2048
"""Maximum queries times query heads per KV head in a tile. With MLA, all heads share one."""
_GROUP_SCORES = 1 << 22
"""Maximum query-key pairs per group, which bounds the memory of its mask and scores."""


class Pattern(NamedTuple):
    """Which keys a layer's queries attend to. By default, all up to their own."""

    window: int | None = None
    """Sliding window attention: only this many keys."""
    chunk_size: int | None = None
    """Chunked local attention: only the keys in the query's own chunk of this many positions."""
    is_bidirectional: bool = False
    """Whether an image's tokens also attend to its later ones."""

    def first_key(self, positions: Any) -> Any:
        """Returns the first key that the query at each position sees. Takes an integer or an array."""
        if self.chunk_size:
            return positions - positions % self.chunk_size
        return (positions - self.window + 1) * (positions >= self.window) if self.window else positions * 0


class AttentionSpec(NamedTuple):
    """One layer's variant of attention."""

    scale: float
    pattern: Pattern = Pattern()
    softcap: float | None = None
    sinks: torch.Tensor | None = None
    """One logit per query head, which joins the softmax's denominator."""
    is_latent: bool = False
    """Absorbed MLA: queries are multiplied with each key and its value, concatenated. The values are the latents."""


class KVCache:
    """Keys and values by layer and slot. A page is `page_size` consecutive slots. `dtype` defaults to the keys'."""

    def __init__(self, pages: int, page_size: int, dtype: torch.dtype | None = None) -> None:
        self.page_size, self.dtype = page_size, dtype
        self._slots = pages * page_size
        self._layers: list[tuple[torch.Tensor, torch.Tensor]] = []

    @property
    def token_bytes(self) -> int:
        return sum(keys[0].nbytes + values[0].nbytes for keys, values in self._layers)

    def layer(self, layer: int, keys: torch.Tensor, values: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """Returns the layer's cache tensors. The first call allocates them to match these `[tokens, heads, width]`."""
        if layer == len(self._layers):
            # Take the shapes from the first pass: the config may not give them, as when keys are wider than values.
            keys, values = (each.new_empty(self._slots, *each.shape[1:], dtype=self.dtype) for each in (keys, values))
            self._layers.append((keys, values))
        return self._layers[layer]

    def write(
        self, layer: int, slots: torch.Tensor, keys: torch.Tensor, values: torch.Tensor
    ) -> tuple[torch.Tensor, torch.Tensor]:
        """Writes keys and values to `slots`, and returns the layer's cache tensors."""
        all_keys, all_values = self.layer(layer, keys, values)
        all_keys.index_copy_(0, slots, keys.to(all_keys.dtype))
        all_values.index_copy_(0, slots, values.to(all_values.dtype))
        return all_keys, all_values


class _Tile(NamedTuple):
    """Queries at positions `start:end` of one sequence, which attend to its keys at `first_key:end_key`."""

    row: int
    """The first query's index in the flattened batch."""
    start: int
    end: int
    first_key: int
    end_key: int
    table_row: int


class _Group(NamedTuple):
    """Tiles padded to one shape. With grouped-query attention, query heads are folded into the query dimension."""

    queries: torch.Tensor
    """`[tiles * kv_heads * queries]` indices into the pass's `[tokens * heads]`."""
    slots: torch.Tensor
    """`[tiles * keys]`"""
    bias: torch.Tensor
    """`[tiles, 1, queries, keys]`: 0 where a query sees a key, else -inf."""


class _Plan(NamedTuple):
    groups: list[_Group]
    results: torch.Tensor
    """For each of `[tokens * heads]`, its index in the groups' concatenated outputs."""


class PagedPass:
    """Attention metadata for one forward pass: each token's KV cache slot, and the keys that it attends to."""

    def __init__(
        self, layout: Layout, kv_cache: KVCache, device: torch.device, lookahead: list[int] | None = None
    ) -> None:
        """`lookahead` has for each token the number of later ones that it sees in a bidirectional layer."""
        self.layers = 0
        """How many layers have attended so far."""
        self._layout = layout
        self._kv_cache = kv_cache
        self._device = device
        self._written = self._tensor(layout.slots)
        self._lookahead = None if lookahead is None else np.array(lookahead)
        self._plans: dict[tuple[Pattern, int, int], _Plan] = {}

    def attend(self, query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, spec: AttentionSpec) -> torch.Tensor:
        """Caches the next layer's keys and values, and attends. Inputs and output are `[tokens, heads, width]`."""
        keys, values = self._kv_cache.write(self.layers, self._written, key, value)
        self.layers += 1
        tokens, heads, width = query.shape
        kv_heads, value_width = value.shape[1:]
        kind = (spec.pattern, heads, kv_heads)
        if kind not in self._plans:
            self._plans[kind] = self._plan(*kind, query.dtype)
        plan = self._plans[kind]

        query = query.reshape(-1, width)
        results = []
        for group in plan.groups:
            tiles = len(group.bias)
            own_keys, own_values = (
                cache.index_select(0, group.slots).to(query.dtype).unflatten(0, (tiles, -1)).transpose(1, 2)
                for cache in (keys, values)
            )
            if spec.is_latent:
                own_keys = torch.cat([own_keys, own_values], -1)
            own_queries = query.index_select(0, group.queries).view(tiles, kv_heads, -1, width)
            result = _attention(own_queries, own_keys, own_values, group.bias, spec)
            results.append(result.reshape(-1, value_width))
        joined = results[0] if len(results) == 1 else torch.cat(results)
        return joined.index_select(0, plan.results).view(tokens, heads, value_width)

    def _plan(self, pattern: Pattern, heads: int, kv_heads: int, dtype: torch.dtype) -> _Plan:
        shared, page_size = heads // kv_heads, self._kv_cache.page_size
        head_ids = np.arange(heads).reshape(1, kv_heads, 1, shared)
        results = np.empty(len(self._written) * heads, np.int64)
        groups, offset = [], 0
        for tiles in _group(self._tiles(pattern, max(1, min(_TILE_QUERIES, _TILE_ROWS // shared)))):
            row, start, end, first_key, end_key, table_row = np.array(tiles).T[:, :, None]
            # Padding repeats a tile's own last query and key. It must never read a slot of another
            # sequence, nor one that was not written: a NaN there would survive the bias.
            query_positions = np.minimum(start + np.arange((end - start).max()), end - 1)
            key_positions = first_key + np.arange((end_key - first_key).max())
            columns, offsets = np.divmod(np.minimum(key_positions, end_key - 1), page_size)
            slots = (self._layout.block_table[table_row, columns] * page_size + offsets).ravel()

            rows = row + query_positions - start
            queries = (rows[:, None, :, None] * heads + head_ids).ravel()
            results[queries] = offset + np.arange(len(queries))
            offset += len(queries)

            bounds = np.stack([pattern.first_key(query_positions), query_positions + self._ahead(pattern, rows)])
            first, last = self._tensor(bounds.repeat(shared, axis=2))[:, :, None, :, None]
            key_at = self._tensor(key_positions)[:, None, None, :]
            hidden = (key_at < first) | (key_at > last)
            bias = torch.zeros_like(hidden, dtype=dtype).masked_fill_(hidden, -torch.inf)
            groups.append(_Group(self._tensor(queries), self._tensor(slots), bias))
        return _Plan(groups, self._tensor(results))

    def _tiles(self, pattern: Pattern, size: int) -> list[_Tile]:
        tiles, row, layout = [], 0, self._layout
        for first, last, table_row in np.column_stack([layout.starts, layout.ends, layout.table_rows]).tolist():
            for start in range(first, last, size):
                end = min(start + size, last)
                end_key = end + int(self._ahead(pattern, row + end - start - 1))
                tiles.append(_Tile(row, start, end, pattern.first_key(start), end_key, table_row))
                row += end - start
        return tiles

    def _ahead(self, pattern: Pattern, rows: Any) -> Any:
        return self._lookahead[rows] if pattern.is_bidirectional and self._lookahead is not None else 0

    def _tensor(self, array: NDArray[Any]) -> torch.Tensor:
        return torch.from_numpy(array).to(self._device, non_blocking=True)


def _group(tiles: list[_Tile]) -> list[list[_Tile]]:
    """Buckets tiles by query and key counts, rounded up to powers of two to bound the padding.

    Up to 256 keys, an extra call costs more than padding, so decodes and short appends share a bucket.
    """
    by_shape = defaultdict(list)
    for tile in tiles:
        keys = max(256, 1 << (tile.end_key - tile.first_key - 1).bit_length())
        queries = 1 << (tile.end - tile.start - 1).bit_length()
        if queries > 1 or keys == 256:
            queries = max(8, queries)
        by_shape[queries, keys].append(tile)
    groups = []
    for (queries, keys), alike in by_shape.items():
        size = max(1, _GROUP_SCORES // (queries * keys))
        groups += [alike[first : first + size] for first in range(0, len(alike), size)]
    return groups


def _attention(
    query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, bias: torch.Tensor, spec: AttentionSpec
) -> torch.Tensor:
    if spec.softcap is None and spec.sinks is None:
        return torch.nn.functional.scaled_dot_product_attention(query, key, value, bias, scale=spec.scale)
    scores = (query @ key.mT).float() * spec.scale
    if spec.softcap is not None:
        scores = torch.tanh(scores / spec.softcap) * spec.softcap
    scores += bias
    if spec.sinks is not None:
        tiles, kv_heads, rows, _ = scores.shape
        sinks = spec.sinks.float().view(1, kv_heads, -1, 1)
        scores = torch.cat([scores, sinks.repeat(tiles, 1, rows // sinks.shape[2], 1)], -1)
    return scores.softmax(-1)[..., : key.shape[2]].to(value.dtype) @ value
