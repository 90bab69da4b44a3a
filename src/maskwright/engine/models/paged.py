"""The paged runner: runs a transformers model on whole batches, over the paged KV cache."""

import torch
from transformers import PreTrainedModel

from maskwright.engine.cpu import is_native
from maskwright.engine.cpu.attention import NativePass
from maskwright.engine.models.attention import KVCache, PagedPass
from maskwright.engine.models.forward_batch import Decoder, ForwardBatch
from maskwright.engine.models.transfer import upload
from maskwright.engine.models.transformers_decoder import TransformersDecoder
from maskwright.engine.scheduling.batch import Chunk


class PagedRunner:
    """Runs all chunks in one forward pass."""

    is_paged = True

    def __init__(self, model: PreTrainedModel, page_size: int, absorbs: bool = True) -> None:
        self.token_bytes = 0
        self.own_layers = TransformersDecoder(model, absorbs)
        self.decoder: Decoder = self.own_layers
        self._model = model
        self._device = model.device
        self._kv_cache = KVCache(0, page_size)
        self._pass = NativePass if is_native(model.device, model.dtype) else PagedPass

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
        return self.decoder(ForwardBatch(input_ids, position_ids, row_ids, paged))

    def close(self) -> None:
        self.reserve(0)
        self.own_layers.close()
