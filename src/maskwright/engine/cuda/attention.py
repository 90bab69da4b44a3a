"""Paged attention on the Triton kernels."""

import torch

from maskwright.engine.cuda.layout import Inputs, Tiling
from maskwright.engine.kernels.attention import attend_with_triton, store_with_triton
from maskwright.engine.models.attention import AttentionSpec, KVCache, PagedPass


class KernelPass(PagedPass):
    """Keeps all batch metadata in device tensors, so that the forward pass can be captured in a CUDA graph."""

    def __init__(self, inputs: Inputs, block_table: torch.Tensor, kv_cache: KVCache, tiling: Tiling) -> None:
        self.layers = 0
        self._inputs = inputs
        self._pages = block_table.view(-1)
        self._kv_cache = kv_cache
        self._tiling = tiling

    def attend(self, query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, spec: AttentionSpec) -> torch.Tensor:
        inputs = self._inputs
        keys, values = self._kv_cache.layer(self.layers, key, value)
        self.layers += 1
        store_with_triton(key, value, keys, values, inputs.slots)
        tile_tokens, page_size, _ = self._tiling
        return attend_with_triton(query, keys, values, inputs.jobs, self._pages, tile_tokens, page_size, spec)
