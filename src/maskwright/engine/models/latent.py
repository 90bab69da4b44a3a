"""Multi-head latent attention (MLA) with weight absorption, so that the KV cache holds only the latent.

That is 576 numbers per token and layer for DeepSeek V3, where its expanded keys and values are 40,960.
"""

from typing import Any

import torch

from maskwright.engine.lora.layers import LoraLinear
from maskwright.engine.models.attention import AttentionSpec, PagedPass


def is_latent(module: Any) -> bool:
    """Whether `module` is an attention layer that expands a latent with one linear map, the same for all tokens."""
    projection = getattr(module, "kv_b_proj", None) if hasattr(module, "expand_kv") else None
    return projection is not None and projection.bias is None and not isinstance(projection, LoraLinear)


def keep_latent(latent: torch.Tensor, rotary_key: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """Replaces the layer's `expand_kv`. Attention then gets one KV head, whose value is the latent."""
    return rotary_key, latent


class AbsorbedAttention:
    """Applies the key half of `kv_b_proj` to the queries, and its value half to the attention output."""

    def __init__(self, module: Any, dtype: torch.dtype, device: torch.device) -> None:
        weight = module.kv_b_proj(torch.eye(module.kv_lora_rank, dtype=dtype, device=device))  # it may be quantized
        widths = [module.qk_nope_head_dim, module.v_head_dim]
        keys, values = weight.unflatten(1, (-1, sum(widths))).transpose(0, 1).split(widths, 2)
        self._to_latent, self._from_latent = keys.mT.contiguous(), values.contiguous()

    def attend(
        self, paged: PagedPass, query: torch.Tensor, rotary_key: torch.Tensor, latent: torch.Tensor, spec: AttentionSpec
    ) -> torch.Tensor:
        plain, rotary = query.tensor_split([self._to_latent.shape[1]], 2)
        query = torch.cat([rotary, _per_head(plain, self._to_latent)], 2)
        return _per_head(paged.attend(query, rotary_key, latent, spec._replace(is_latent=True)), self._from_latent)


def _per_head(heads: torch.Tensor, weights: torch.Tensor) -> torch.Tensor:
    return torch.bmm(heads.transpose(0, 1), weights).transpose(0, 1)
