"""Paged attention on the native CPU kernel, for decodes and short appends. `PagedPass` is the torch reference."""

import numpy as np
import torch

from maskwright.engine.cpu import LANES, _kernels, address
from maskwright.engine.models.attention import AttentionSpec, KVCache, PagedPass
from maskwright.engine.models.persistent_batch import Layout

_MAX_QUERIES = 128
"""Longer chunks go to torch, whose tiled matmuls are faster at that size."""


class NativePass(PagedPass):
    """Falls back to `PagedPass` for long chunks, and for head shapes that the kernel does not support."""

    def __init__(self, layout: Layout, kv_cache: KVCache, device: torch.device) -> None:
        super().__init__(layout, kv_cache, device)
        sizes = layout.ends - layout.starts
        is_long = sizes > _MAX_QUERIES
        first_pages = (layout.table_rows * layout.block_table.shape[1]).repeat(sizes)
        self._queries = np.column_stack([np.arange(len(first_pages)), layout.indices, first_pages])
        self._long = None
        if is_long.any():
            in_long = is_long.repeat(sizes)
            chunks = {name: getattr(layout, name)[is_long] for name in ("table_rows", "starts", "ends")}
            self._long = PagedPass(layout._replace(**chunks, slots=layout.slots[in_long]), kv_cache, device)
            self._long_rows, self._queries = torch.from_numpy(in_long.nonzero()[0]), self._queries[~in_long]
        self._batch = (
            layout.block_table.ctypes.data,
            kv_cache.page_size,
            self._queries.ctypes.data,
            len(self._queries),
        )
        self._threads = torch.get_num_threads()

    def attend(self, query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, spec: AttentionSpec) -> torch.Tensor:
        tokens, heads, _ = query.shape
        _, kv_heads, key_width = key.shape
        value_width = value.shape[2]
        if (
            not len(self._queries)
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
            *(keys.data_ptr(), values.data_ptr(), *self._batch),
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
