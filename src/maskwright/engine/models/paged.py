"""The paged runner: runs a transformers model on whole batches, over the paged KV cache."""

import numpy as np
import torch
from transformers import PreTrainedModel

from maskwright.engine.cpu import is_native
from maskwright.engine.cpu.attention import NativePass
from maskwright.engine.cpu.states import NativeStatePass
from maskwright.engine.lora.adapters import Adapters
from maskwright.engine.models.attention import KVCache, PagedPass
from maskwright.engine.models.forward_batch import Decoder, ForwardBatch, ImageBatch
from maskwright.engine.models.persistent_batch import BatchUpdate, Layout, PersistentBatch
from maskwright.engine.models.states import StateCache, StateInputs, StatePass
from maskwright.engine.models.transfer import upload
from maskwright.engine.models.transformers_decoder import TransformersDecoder
from maskwright.engine.models.vision import Vision, image_refusal
from maskwright.engine.quantization.layers import is_quantized
from maskwright.engine.scheduling.batch import Chunk, ImageSupport

PLACEHOLDER = 1 << 30
"""The token `PLACEHOLDER + i` stands for the one last sampled from row `i`, which only the device knows yet."""


class PagedRunner:
    """Runs all chunks in one forward pass."""

    is_paged = True

    def __init__(
        self, model: PreTrainedModel, page_size: int, absorbs: bool = True, adapters: Adapters | None = None
    ) -> None:
        self.token_bytes = self.state_bytes = 0
        refusal = image_refusal(model)
        self.own_layers = TransformersDecoder(model, absorbs)
        self.decoder: Decoder = self.own_layers
        self._adapters = adapters or Adapters(model, {})
        is_bidirectional = any(each.is_bidirectional for each in self.own_layers.patterns)
        self.image_support = ImageSupport(refusal, is_bidirectional)
        self._vision = None if refusal else Vision(model, self._adapters, is_bidirectional)
        self._sampled: torch.Tensor | None = None
        self._model = model
        self._device = model.device
        self._pass = NativePass if is_native(model.device, model.dtype) else PagedPass
        # Beside activations that are rounded to 8 bits, float32 keys would only cost memory and bandwidth.
        is_rounded = self._pass is NativePass and is_quantized(model)
        self._kv_cache = KVCache(0, page_size, torch.bfloat16 if is_rounded else None)
        self._state_cache = StateCache(0)
        self.batch = PersistentBatch(page_size, self.own_layers.is_recurrent)
        self._state_pass = NativeStatePass if model.device.type == "cpu" else StatePass

    def reserve(self, pages: int, states: int = 0) -> None:
        self.token_bytes = self._kv_cache.token_bytes or self.token_bytes
        self._kv_cache = KVCache(pages, self._kv_cache.page_size, self._kv_cache.dtype)
        self.state_bytes = self._state_cache.state_bytes or self.state_bytes
        self._state_cache = StateCache(states)

    def allow_placeholders(self, rows: int) -> torch.Tensor:
        """Returns the tensor that must hold the sampled tokens. Call it before `capture`."""
        self._sampled = torch.zeros(rows, dtype=torch.int64, device=self._device)
        return self._sampled

    def capture(self, max_sequences: int, max_batch_tokens: int, max_model_len: int) -> None:
        """No-op: `PagedPass` builds its indices on the host, so it cannot be captured in a CUDA graph."""

    def forward(self, chunks: list[Chunk]) -> torch.Tensor:
        images = self._vision.prepare(chunks) if self._vision else None
        return self.run(self.batch.update_for(chunks), images)

    def run(self, update: BatchUpdate, images: ImageBatch | None = None) -> torch.Tensor:
        """As `forward`, for an update from `batch`, or from that of the first tensor parallel rank."""
        return self._launch(self.batch.apply(update), images)

    def close(self) -> None:
        self.reserve(0)
        self.own_layers.close()

    def _launch(self, layout: Layout, images: ImageBatch | None) -> torch.Tensor:
        sections = [layout.tokens, layout.positions, layout.rows, layout.adapters, *layout.states]
        inputs = upload(np.concatenate(sections), self._device).split_with_sizes(list(map(len, sections)))
        states = self._state_pass(StateInputs(*inputs[4:]), self._state_cache) if inputs[4:] else None
        if images is not None and images.lookahead is not None:  # the kernels are causal
            paged = PagedPass(layout, self._kv_cache, self._device, images.lookahead)
        else:
            paged = self._pass(layout, self._kv_cache, self._device)
        adapter_ids = inputs[3] if layout.adapters.any() else None
        return self._decode(ForwardBatch(inputs[0], inputs[1], inputs[2], paged, states, adapter_ids, images))

    def _decode(self, batch: ForwardBatch) -> torch.Tensor:
        if self._sampled is not None:  # a row that was not finite has -1
            sampled = self._sampled[(batch.tokens - PLACEHOLDER).clamp_(min=0)].clamp_(min=0)
            batch = batch._replace(tokens=sampled.where(batch.tokens >= PLACEHOLDER, batch.tokens))
        with self._adapters.applied(batch.adapters, batch.rows):
            return self.decoder(batch)
