"""Paged attention on the native CPU kernel, for decodes and short appends. `PagedPass` is the torch reference."""

from itertools import accumulate

import numpy as np
import torch

from maskwright.engine.cpu import LANES, _kernels, address
from maskwright.engine.models.attention import AttentionSpec, KVCache, PagedPass
from maskwright.engine.scheduling.batch import Chunk

_MAX_QUERIES = 128
"""Longer chunks go to torch, whose tiled matmuls are faster at that size."""


class NativePass(PagedPass):
    """Falls back to `PagedPass` for long chunks, and for head shapes that the kernel does not support."""

    def __init__(self, chunks: list[Chunk], kv_cache: KVCache, device: torch.device) -> None:
        super().__init__(chunks, kv_cache, device)
        sizes = [chunk.end - chunk.start for chunk in chunks]
        rows = [range(end - size, end) for size, end in zip(sizes, accumulate(sizes), strict=True)]
        long = [index for index, size in enumerate(sizes) if size > _MAX_QUERIES]
        self._long = PagedPass([chunks[index] for index in long], kv_cache, device) if long else None
        self._long_rows = torch.tensor([row for index in long for row in rows[index]])
        self._table = torch.from_numpy(np.concatenate(self._slots))
        queries = [
            (row, position, first_slot)
            for chunk, own, first_slot in zip(chunks, rows, accumulate(map(len, self._slots), initial=0), strict=False)
            if len(own) <= _MAX_QUERIES
            for position, row in enumerate(own, chunk.start)
        ]
        self._queries, self._count = torch.tensor(queries), len(queries)
        self._threads = torch.get_num_threads()

    def attend(self, query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, spec: AttentionSpec) -> torch.Tensor:
        tokens, heads, _ = query.shape
        _, kv_heads, key_width = key.shape
        value_width = value.shape[2]
        if (
            not self._count
            or key_width % LANES
            or value_width % LANES
            or not query.dtype == key.dtype == value.dtype == torch.float32
        ):
            return super().attend(query, key, value, spec)
        query, key, value = _contiguous_heads(query), _contiguous_heads(key), _contiguous_heads(value)
        keys, values = self._kv_cache.layer(self.layers, key, value)
        sinks = None if spec.sinks is None else spec.sinks.float().contiguous()
        out = query.new_empty(tokens, heads, value_width)
        _kernels.store_and_attend(
            *(query.data_ptr(), query.stride(0), key.data_ptr(), key.stride(0), value.data_ptr(), value.stride(0)),
            *(keys.data_ptr(), values.data_ptr(), self._table.data_ptr(), self._queries.data_ptr(), self._count),
            *(heads, kv_heads, key_width, value_width, spec.pattern.window or 0, spec.pattern.chunk_size or 0),
            *(spec.softcap or 0, spec.scale, address(sinks), spec.is_latent, keys.dtype == torch.bfloat16),
            *(out.data_ptr(), self._threads),
        )
        if self._long is not None:
            rows, self._long.layers = self._long_rows, self.layers
            out[rows] = self._long.attend(query[rows], key[rows], value[rows], spec)
        self.layers += 1
        return out


def _contiguous_heads(heads: torch.Tensor) -> torch.Tensor:
    """Returns `heads` with each token's heads contiguous. The stride between tokens may be anything."""
    return heads if heads.stride()[1:] == (heads.shape[2], 1) else heads.clone(memory_format=torch.contiguous_format)
