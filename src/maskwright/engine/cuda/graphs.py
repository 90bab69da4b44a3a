"""CUDA graphs of the forward pass, for a fixed set of batch sizes."""

from collections.abc import Callable
from functools import partial

import torch

from maskwright.engine.cuda.capture import Recorder, Work
from maskwright.engine.cuda.layout import Inputs, Shape, Tiling
from maskwright.engine.models.transfer import staged
from maskwright.engine.scheduling.batch import Chunk

SIZES = (1, 2, 4, 8, 16, 32, 48, 64, 96, 128, 160, 192, 256, 320, 384, 512)
"""Captured batch sizes, in tokens. Above these, GPU time exceeds the kernel launch overhead."""


class Graphs:
    """Replays any small batch, with any mix of decode and prefill, padded to the next captured size.

    A graph records addresses. So all graphs share one input buffer and one logits buffer, and are valid only for the KV
    cache that `run` used during capture.
    """

    def __init__(
        self,
        run: Callable[[Inputs], torch.Tensor],
        tiling: Tiling,
        device: torch.device,
        max_sequences: int,
        max_tokens: int,
        max_pages: int,
    ) -> None:
        """`max_pages` is per sequence. Raises if the forward pass cannot be captured."""
        sizes = {min(size, max_tokens) for size in SIZES}
        shapes = [tiling.shape_for(size, max_sequences) for size in sorted(sizes, reverse=True)]
        self._tiling = tiling
        self._max_sequences = max_sequences
        length = sum(shapes[0].sections) + max_sequences * max_pages
        self._array = torch.zeros(length, dtype=torch.int64, device=device)
        self._logits = torch.empty_like(run(self._send([], shapes[0])))
        self._replays: dict[Shape, Work] = {}
        recorder = Recorder(device)
        for shape in shapes:  # largest first, so that the others reuse its pool memory
            padding_only = self._send([], shape)
            self._replays[shape] = recorder.record(partial(_run_into, self._logits[: shape.rows], run, padding_only))

    def forward(self, chunks: list[Chunk]) -> torch.Tensor | None:
        """Returns the chunks' logits, or None if no graph is large enough."""
        tokens = sum(chunk.end - chunk.start for chunk in chunks)
        shape = next((shape for shape in reversed(self._replays) if tokens <= shape.tokens), None)
        if shape is None or len(chunks) > self._max_sequences:
            return None
        self._send(chunks, shape)
        self._replays[shape]()
        return self._logits[: sum(len(chunk.positions) for chunk in chunks)].clone()

    def _send(self, chunks: list[Chunk], shape: Shape) -> Inputs:
        array, _ = self._tiling.lay_out(chunks, shape)
        self._array[: len(array)].copy_(staged(array, self._array.device), non_blocking=True)
        return shape.split(self._array)


def _run_into(logits: torch.Tensor, run: Callable[[Inputs], torch.Tensor], inputs: Inputs) -> None:
    logits.copy_(run(inputs))
