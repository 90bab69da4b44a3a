"""The paged runner: runs a transformers model on whole batches, over the paged KV cache."""

from collections.abc import Callable
from typing import Any

import torch
from transformers import AttentionInterface, PreTrainedModel

from maskwright.engine.cpu import is_native
from maskwright.engine.cpu.attention import NativePass
from maskwright.engine.models.attention import KVCache, PagedPass
from maskwright.engine.models.transfer import upload
from maskwright.engine.scheduling.batch import Chunk

ATTENTION = "maskwright"
"""The name of our implementation in transformers' `AttentionInterface`."""

Decoder = Callable[[torch.Tensor, torch.Tensor, torch.Tensor, PagedPass], torch.Tensor]
"""`(tokens, positions, rows, paged) -> logits`, where `rows` selects the tokens that need logits."""


class Unsupported(Exception):
    """The architecture cannot use paged attention. The message says why."""


def _paged_attention(
    module: torch.nn.Module,
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    attention_mask: torch.Tensor | None,
    *,
    paged: PagedPass,
    scaling: float | None = None,
    sliding_window: int | None = None,
    softcap: float | None = None,
    position_ids: torch.Tensor | None = None,
    **others: Any,
) -> tuple[torch.Tensor, None]:
    # Any other tensor (a mask, attention sinks, a position bias) affects the result, and we would ignore it.
    for name, other in (("attention_mask", attention_mask), *others.items()):
        if isinstance(other, torch.Tensor):
            raise Unsupported(f"its attention takes {name}")
    query, key, value = query[0].transpose(0, 1), key[0].transpose(0, 1), value[0].transpose(0, 1)
    return paged.attend(query, key, value, scaling, sliding_window, softcap)[None], None


AttentionInterface.register(ATTENTION, _paged_attention)


class PagedRunner:
    """Runs all chunks in one forward pass."""

    is_paged = True

    def __init__(self, model: PreTrainedModel, page_size: int) -> None:
        self.windows: list[int | None] = []
        """The sliding window that each layer asked for in the last pass."""
        self.token_bytes = 0
        self.decoder: Decoder = self.through_transformers
        self._model = model
        self._device = model.device
        self._kv_cache = KVCache(0, page_size)
        self._pass = NativePass if is_native(model.device, model.dtype) else PagedPass
        self._own_attention = model.config._attn_implementation
        model.set_attn_implementation(ATTENTION)

    def reserve(self, pages: int) -> None:
        self.token_bytes = self._kv_cache.token_bytes or self.token_bytes
        self._kv_cache = KVCache(pages, self._kv_cache.page_size)

    def capture(self, max_sequences: int, max_batch_tokens: int, max_model_len: int) -> None:
        """No-op: `PagedPass` builds its indices on the host, so it cannot be captured in a CUDA graph."""

    def forward(self, chunks: list[Chunk]) -> torch.Tensor:
        tokens: list[int] = []
        positions: list[int] = []
        rows: list[int] = []
        for chunk in chunks:
            tokens += chunk.tokens[chunk.start : chunk.end]
            positions += range(chunk.start, chunk.end)
            rows += [len(tokens) - chunk.end + position for position in chunk.positions]
        inputs = upload(tokens + positions + rows, self._device)
        paged = self._pass(chunks, self._kv_cache, self._device)
        input_ids, position_ids, row_ids = inputs.split([len(tokens), len(tokens), len(rows)])
        logits = self.decoder(input_ids, position_ids, row_ids, paged)
        self.windows = paged.windows
        return logits

    def through_transformers(
        self, tokens: torch.Tensor, positions: torch.Tensor, rows: torch.Tensor, paged: PagedPass
    ) -> torch.Tensor:
        # The model applies its own head, since some scale or cap the logits after it.
        logits: torch.Tensor = self._model(
            input_ids=tokens[None], position_ids=positions[None], logits_to_keep=rows, use_cache=False, paged=paged
        ).logits[0]
        return logits

    def close(self) -> None:
        self.reserve(0)
        self._model.set_attn_implementation(self._own_attention)
