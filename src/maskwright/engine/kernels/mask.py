# mypy: allow-untyped-defs
"""Applies bitmasks from the mask pool to logits. The torch reference is `mask_with_torch` in `sampling/masks.py`."""

import torch
import triton
import triton.language as tl

from maskwright.engine.kernels.launch import launch

BLOCK = 2048
"""Tokens per program. A row of 128k logits takes 63 programs, and each thread holds 16 logits."""


def mask_with_triton(logits: torch.Tensor, pool: torch.Tensor, rows: torch.Tensor) -> None:
    """Sets `logits[i, t]` to -inf unless `pool[rows[i]]` allows `t`."""
    assert logits.stride(1) == 1 and logits.shape[1] <= 32 * pool.shape[1]
    count, width = logits.shape
    grid = (count, triton.cdiv(width, BLOCK))
    launch(_mask, grid, logits, logits.stride(0), pool, pool.stride(0), rows, WIDTH=width, BLOCK=BLOCK)


@triton.jit
def read_block(logits, pool, pool_stride, rows, row, block, WIDTH: tl.constexpr, BLOCK: tl.constexpr):
    """Returns a block's token ids, logits and allowed flags, each with one row per 32-bit mask word."""
    word_ids = block * (BLOCK // 32) + tl.arange(0, BLOCK // 32)[:, None]
    bits = tl.arange(0, 32)[None, :]
    tokens = word_ids * 32 + bits
    values = tl.load(logits + tokens, mask=tokens < WIDTH, other=0.0)
    words = tl.load(pool + tl.load(rows + row) * pool_stride + word_ids, mask=word_ids * 32 < WIDTH, other=0)
    return tokens, values.to(tl.float32), (((words >> bits) & 1) != 0) & (tokens < WIDTH)


@triton.jit
def _mask(logits, logits_stride, pool, pool_stride, rows, WIDTH: tl.constexpr, BLOCK: tl.constexpr):
    row = tl.program_id(0).to(tl.int64)
    logits += row * logits_stride
    tokens, values, allowed = read_block(logits, pool, pool_stride, rows, row, tl.program_id(1), WIDTH, BLOCK)
    # Storing only the masked logits would move fewer bytes, but could not use 16-byte stores.
    tl.store(logits + tokens, tl.where(allowed, values, float("-inf")), mask=tokens < WIDTH)
