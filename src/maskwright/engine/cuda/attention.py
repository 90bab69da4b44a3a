"""Paged attention on the Triton kernels."""

import torch

from maskwright.engine.cuda.layout import Inputs, Tiling
from maskwright.engine.kernels.attention import attend_with_triton, store_with_triton
from maskwright.engine.models.attention import KVCache, PagedPass


class KernelPass(PagedPass):
    """Keeps all batch metadata in device tensors, so that the forward pass can be captured in a CUDA graph."""

    def __init__(self, inputs: Inputs, kv_cache: KVCache, tiling: Tiling) -> None:
        self.windows = []
        self._inputs = inputs
        self._kv_cache = kv_cache
        self._tiling = tiling

    def attend(
        self,
        query: torch.Tensor,
        key: torch.Tensor,
        value: torch.Tensor,
        scaling: float | None,
        window: int | None,
        softcap: float | None,
    ) -> torch.Tensor:
        inputs = self._inputs
        keys, values = self._kv_cache.layer(len(self.windows), key, value)
        self.windows.append(window)
        store_with_triton(key, value, keys, values, inputs.slots)
        scale = query.shape[2] ** -0.5 if scaling is None else scaling
        return attend_with_triton(query, keys, values, inputs.jobs, inputs.pages, *self._tiling, scale, window, softcap)
