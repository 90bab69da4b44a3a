"""CUDA graphs of the forward pass, for a fixed set of batch sizes."""

import logging
from collections.abc import Callable
from functools import partial

import torch

from maskwright.engine.cuda.capture import Recorder, Work
from maskwright.engine.cuda.layout import Inputs, Shape, Tiling
from maskwright.engine.models.persistent_batch import Layout, PersistentBatch
from maskwright.engine.models.transfer import staged
from maskwright.reporting import first_line

logger = logging.getLogger(__name__)

SIZES = (1, 2, 4, 8, 16, 32, 48, 64, 96, 128, 160, 192, 256, 320, 384, 512)
"""Captured batch sizes, in tokens. Above these, GPU time exceeds the kernel launch overhead."""
FEW_ROWS = 32
"""Larger sizes get a second graph, whose head runs on only this many rows, as suits a prefill. Up to about here, the
head takes as long to read its weights as to multiply with them."""
_COPIED_EXPERT_BYTES = 1 << 30
"""In a graph, transformers may copy a layer's experts for each token. No size that would copy more is captured."""


class Graphs:
    """Replays any small batch, with any mix of decode and prefill, padded to the next captured size.

    A graph records addresses. So all graphs share one input buffer and one logits buffer, and are valid only for the KV
    cache and the block table that `run` used during capture.
    """

    def __init__(
        self,
        run: Callable[[Inputs], torch.Tensor],
        tiling: Tiling,
        device: torch.device,
        max_sequences: int,
        max_tokens: int,
        expert_bytes: int = 0,
    ) -> None:
        """`expert_bytes` are those that one token is routed to in a layer. Raises if no size can be captured."""
        sizes = sorted({min(size, max_tokens) for size in SIZES}, reverse=True)
        shapes = [
            tiling.shape_for(size, max_sequences, rows)
            for size in sizes
            for rows in ((size, FEW_ROWS) if size > 2 * FEW_ROWS else (size,))
        ]
        self._tiling = tiling
        self._max_sequences = max_sequences
        self._array = torch.zeros(sum(shapes[0].sections), dtype=torch.int64, device=device)
        empty = PersistentBatch(tiling.page_size, tiling.is_recurrent)
        nothing = empty.apply(empty.update_for([]))
        self._logits = torch.empty_like(run(self._send(nothing, shapes[0])))
        self._replays: dict[Shape, Work] = {}
        recorder = Recorder(device)
        for shape in shapes:  # largest first, so that the others reuse its pool memory
            work = partial(_run_into, self._logits[: shape.rows], run, self._send(nothing, shape))
            # Experts wait for the device in a launched pass, but not while it is captured.
            may_sync = 0 < expert_bytes * shape.tokens <= _COPIED_EXPERT_BYTES
            try:
                self._replays[shape] = recorder.record(work, may_sync)
            except Exception as failure:
                if shape is shapes[-1] and not self._replays:
                    raise
                logger.debug("no CUDA graph for %d tokens: %s", shape.tokens, first_line(failure))

    def forward(self, layout: Layout) -> torch.Tensor | None:
        """Returns the logits, or None if no graph is large enough."""
        tokens, rows = len(layout.tokens), len(layout.rows)
        shape = next((each for each in reversed(self._replays) if tokens <= each.tokens and rows <= each.rows), None)
        if shape is None or len(layout.starts) > self._max_sequences:
            return None
        self._send(layout, shape)
        self._replays[shape]()
        return self._logits[:rows].clone()

    def _send(self, layout: Layout, shape: Shape) -> Inputs:
        array, _ = self._tiling.pack(layout, shape)
        self._array[: len(array)].copy_(staged(array, self._array.device), non_blocking=True)
        return shape.split(self._array)


def _run_into(logits: torch.Tensor, run: Callable[[Inputs], torch.Tensor], inputs: Inputs) -> None:
    logits.copy_(run(inputs))
