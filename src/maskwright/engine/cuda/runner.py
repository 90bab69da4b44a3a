"""The paged runner on the Triton kernels."""

import logging

import torch
from transformers import PreTrainedModel

from maskwright.engine.cuda.attention import KernelPass
from maskwright.engine.cuda.graphs import Graphs
from maskwright.engine.cuda.layout import Inputs, Tiling
from maskwright.engine.cuda.states import KernelStatePass
from maskwright.engine.kernels.attention import QUERY_ROWS
from maskwright.engine.lora.adapters import Adapters
from maskwright.engine.models.experts import routed_bytes
from maskwright.engine.models.forward_batch import ForwardBatch, ImageBatch
from maskwright.engine.models.latent import is_latent
from maskwright.engine.models.paged import PagedRunner
from maskwright.engine.models.persistent_batch import BatchUpdate, PersistentBatch
from maskwright.engine.models.transfer import upload
from maskwright.engine.scheduling.limits import pages_for

logger = logging.getLogger(__name__)


class KernelRunner(PagedRunner):
    """Replays a CUDA graph if one fits the batch, and otherwise runs eagerly. Neither syncs with the device."""

    def __init__(
        self, model: PreTrainedModel, page_size: int, absorbs: bool = True, adapters: Adapters | None = None
    ) -> None:
        super().__init__(model, page_size, absorbs, adapters)
        # Any tile size is correct. The fastest one exactly fills a Triton program's `QUERY_ROWS`.
        config = model.config.get_text_config()
        heads = getattr(config, "num_attention_heads", 1)
        kv_heads = getattr(config, "num_key_value_heads", None) or heads
        if absorbs and any(map(is_latent, model.modules())):
            kv_heads = 1
        self._tiling = Tiling(max(1, QUERY_ROWS * kv_heads // heads), page_size, self.own_layers.is_recurrent)
        self._graphs: Graphs | None = None
        self._capturable = True
        self._block_table = self._copy_block_table()

    def reserve(self, pages: int, states: int = 0) -> None:
        self._graphs = None
        super().reserve(pages, states)

    def capture(self, max_sequences: int, max_batch_tokens: int, max_model_len: int) -> None:
        if not self._capturable:
            return
        page_size, is_recurrent = self._tiling[1:]
        self.batch = PersistentBatch(page_size, is_recurrent, max_sequences, pages_for(max_model_len, page_size))
        self._graphs, self._block_table = None, self._copy_block_table()
        try:
            limits = (max_sequences, max_batch_tokens, routed_bytes(self._model))
            self._graphs = Graphs(self._run, self._tiling, self._device, *limits)
        except Exception as failure:  # model code may use operations that cannot be captured
            self._capturable = False
            logger.warning("%s runs without CUDA graphs, which is slower: %s", type(self._model).__name__, failure)

    def run(self, update: BatchUpdate, images: ImageBatch | None = None) -> torch.Tensor:
        layout = self.batch.apply(update)
        if layout.block_table.shape != self._block_table.shape:  # never within the limits of `capture`
            self._graphs, self._block_table = None, self._copy_block_table()
        elif len(update.pages):
            rows, columns, pages = upload(update.pages, self._device).T
            self._block_table[rows, columns] = pages
        if images is not None and images.lookahead is not None:
            return self._launch(layout, images)
        if images is None and self._graphs is not None and (logits := self._graphs.forward(layout)) is not None:
            return logits
        array, shape = self._tiling.pack(layout)
        return self._run(shape.split(upload(array, self._device)), images)

    def _copy_block_table(self) -> torch.Tensor:
        return upload(self.batch.block_table.copy(), self._device)

    def _run(self, inputs: Inputs, images: ImageBatch | None = None) -> torch.Tensor:
        paged = KernelPass(inputs, self._block_table, self._kv_cache, self._tiling)
        states = KernelStatePass(inputs.states, self._state_cache) if inputs.states else None
        adapters = inputs.adapters if self._adapters else None
        return self._decode(ForwardBatch(inputs.tokens, inputs.positions, inputs.rows, paged, states, adapters, images))
