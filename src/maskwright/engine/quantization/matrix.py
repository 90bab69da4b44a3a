"""Quantized weights in the layout of the native matmul, `cpu/matmul.cpp`.

The rows of `QuantizedRows` are cut into tiles of two SIMD vectors' lanes, and each tile is transposed. So one load
gives the same word or scale of consecutive rows, and a matmul reads memory from front to back.
"""

import logging
import mmap
from dataclasses import replace
from functools import cache

import torch

from maskwright.engine.cpu import _kernels, address
from maskwright.engine.quantization.rows import QuantizedRows, round_weights

logger = logging.getLogger(__name__)

KERNELS = _kernels.matmul_kernels()
"""Those that this CPU runs, by name, the fastest first."""
_HUGE_PAGE = 2 << 20


class QuantizedMatrix:
    def __init__(self, rows: QuantizedRows, kernel: str | None = None) -> None:
        native = KERNELS[kernel or best_kernel()]
        self.height, self.width, self.bits = len(rows), rows.width, rows.bits
        self._tile_rows = size = native.tile_rows
        offsets = None if rows.offsets is None else _tiled(rows.offsets, size)
        self._tiles = tiles = replace(
            rows, words=_tiled(rows.words, size), scales=_tiled(rows.scales, size), offsets=offsets
        )
        self._arguments = (
            *(native, rows.bits, rows.group_size, len(rows), rows.scales.shape[1]),
            *map(address, (tiles.words, tiles.scales, tiles.offsets, tiles.column_scales)),
        )

    def multiply(self, inputs: torch.Tensor, outputs: torch.Tensor, first_column: int = 0) -> None:
        """Writes `inputs @ weights.T` to columns of `outputs`. Both are contiguous float32 of any rank."""
        tokens, out = inputs.numel() // self.width, outputs.data_ptr() + 4 * first_column
        _kernels.matmul(*self._arguments, inputs.data_ptr(), tokens, self.width, out, outputs.shape[-1])

    def rows(self, indices: torch.Tensor | None = None) -> QuantizedRows:
        indices = torch.arange(self.height) if indices is None else indices
        tiles, at = self._tiles, (indices // self._tile_rows, slice(None), indices % self._tile_rows)
        offsets = None if tiles.offsets is None else tiles.offsets[at]
        return replace(tiles, words=tiles.words[at], scales=tiles.scales[at], offsets=offsets)


@cache
def best_kernel() -> str:
    """The fastest kernel that agrees with the portable one on a small product."""
    generator = torch.Generator().manual_seed(0)
    weight, inputs = torch.randn(2, 41, 128, generator=generator)
    samples = [round_weights(weight, bits) for bits in (4, 8)]

    def products(kernel: str) -> torch.Tensor:
        outputs = torch.empty(len(samples), len(inputs), len(weight))
        for rows, own in zip(samples, outputs, strict=True):
            QuantizedMatrix(rows, kernel).multiply(inputs, own)
        return outputs

    for kernel in KERNELS:
        if products(kernel).allclose(products("portable"), atol=1e-3):
            break
        logger.warning("the %s matmul gives wrong results here, so a slower one is used", kernel)
    return kernel


def _tiled(rows: torch.Tensor, size: int) -> torch.Tensor:
    tiles = _allocate(-(-len(rows) // size) * size * rows[0].nbytes).view(rows.dtype).view(-1, rows.shape[1], size)
    whole, rest = divmod(len(rows), size)
    tiles[:whole] = rows[: whole * size].unflatten(0, (whole, size)).mT
    tiles[whole:, :, :rest] = rows[whole * size :].T
    return tiles


def _allocate(size: int) -> torch.Tensor:
    """Returns zeroed bytes. Large blocks ask for huge pages, since each decode step streams them all."""
    if size < _HUGE_PAGE or not hasattr(mmap, "MADV_HUGEPAGE"):
        return torch.zeros(size, dtype=torch.uint8)
    memory = mmap.mmap(-1, size, mmap.MAP_PRIVATE)
    memory.madvise(mmap.MADV_HUGEPAGE)
    return torch.frombuffer(memory, dtype=torch.uint8)
