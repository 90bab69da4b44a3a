"""Paged attention on the native CPU kernel, for decodes and short appends. `PagedPass` is the torch reference."""

from itertools import accumulate

import numpy as np
import torch

from maskwright.engine.cpu import _kernels
from maskwright.engine.models.attention import KVCache, PagedPass
from maskwright.engine.scheduling.batch import Chunk

_MAX_QUERIES = 128
"""Longer chunks go to torch, whose tiled matmuls are faster at that size."""
_LANES = 8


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

    def attend(
        self,
        query: torch.Tensor,
        key: torch.Tensor,
        value: torch.Tensor,
        scaling: float | None,
        window: int | None,
        softcap: float | None,
    ) -> torch.Tensor:
        tokens, heads, width = query.shape
        _, kv_heads, value_width = value.shape
        if (
            not self._count
            or width != value_width
            or width % _LANES
            or not query.dtype == key.dtype == value.dtype == torch.float32
        ):
            return super().attend(query, key, value, scaling, window, softcap)
        query, key, value = _contiguous_heads(query), _contiguous_heads(key), _contiguous_heads(value)
        keys, values = self._kv_cache.layer(len(self.windows), key, value)
        out = query.new_empty(tokens, heads, width)
        _kernels.store_and_attend(
            *(query.data_ptr(), query.stride(0), key.data_ptr(), key.stride(0), value.data_ptr(), value.stride(0)),
            *(keys.data_ptr(), values.data_ptr(), self._table.data_ptr(), self._queries.data_ptr(), self._count),
            *(heads, kv_heads, width, window or 0, softcap or 0, width**-0.5 if scaling is None else scaling),
            *(out.data_ptr(), self._threads),
        )
        if self._long is not None:
            rows, self._long.windows = self._long_rows, list(self.windows)
            out[rows] = self._long.attend(query[rows], key[rows], value[rows], scaling, window, softcap)
        self.windows.append(window)
        return out


def _contiguous_heads(heads: torch.Tensor) -> torch.Tensor:
    """Returns `heads` with each token's heads contiguous. The stride between tokens may be anything."""
    return heads if heads.stride()[1:] == (heads.shape[2], 1) else heads.clone(memory_format=torch.contiguous_format)
