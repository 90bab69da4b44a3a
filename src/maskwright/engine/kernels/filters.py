# mypy: allow-untyped-defs
"""Finds each row's cutoff for top_k, top_p and min_p without sorting it.

The cutoff's bits are found from the top, four in each pass over the row. The torch reference is `_cutoffs` in
`sampling/sampler.py`.
"""

import torch
import triton
import triton.language as tl

from maskwright.engine.kernels.launch import launch, with_dense_rows
from maskwright.engine.kernels.mask import BLOCK, read_block

_PASSES = {torch.bfloat16: 4, torch.float16: 5, torch.float32: 8}
"""Enough for all the bits that a logit of this type can have as a float32."""


def floors_with_triton(
    logits: torch.Tensor, pool: torch.Tensor, rows: torch.Tensor, settings: torch.Tensor
) -> torch.Tensor:
    """The lowest logit that passes in each row. A row of `settings` starts with temperature, top_k, top_p, min_p."""
    logits = with_dense_rows(logits)
    floors = logits.new_empty(len(logits), dtype=torch.float32)
    inputs = (logits, logits.stride(0), pool, pool.stride(0), rows, settings, settings.stride(0), floors)
    sizes = {"WIDTH": logits.shape[1], "BLOCK": BLOCK, "PASSES": _PASSES[logits.dtype]}
    launch(_floor, (len(logits),), *inputs, **sizes, num_warps=8)
    return floors


@triton.jit
def _floor(
    logits, logits_stride, pool, pool_stride, rows, settings, settings_stride, floors,
    WIDTH: tl.constexpr, BLOCK: tl.constexpr, PASSES: tl.constexpr,
):  # fmt: skip
    row = tl.program_id(0).to(tl.int64)
    logits += row * logits_stride
    settings += row * settings_stride
    temperature, top_k = tl.load(settings), tl.load(settings + 1)
    top_p, min_p = tl.load(settings + 2), tl.load(settings + 3)
    floor = tl.full((), float("-inf"), tl.float32)
    if (temperature > 0) & ((top_k > 0) | (top_p < 1) | (min_p > 0)):
        peak = floor
        for block in range((WIDTH + BLOCK - 1) // BLOCK):
            _, values, allowed = read_block(logits, pool, pool_stride, rows, row, block, WIDTH, BLOCK)
            peak = tl.maximum(peak, tl.max(tl.max(tl.where(allowed, values, float("-inf")), 1), 0))
        if top_k > 0:  # at an infinite temperature, each token weighs 1
            floor = _search(logits, pool, pool_stride, rows, row, floor, peak, 0.0, top_k, 0.0, WIDTH, BLOCK, PASSES)
        if top_p < 1:
            scale = 1 / temperature
            floor = _search(logits, pool, pool_stride, rows, row, floor, peak, scale, 1.0, top_p, WIDTH, BLOCK, PASSES)
        if min_p > 0:
            floor = tl.maximum(floor, peak + temperature * tl.log(min_p))
    tl.store(floors + row, floor)


@triton.jit
def _search(
    logits, pool, pool_stride, rows, row, floor, peak, scale, least, share,
    WIDTH: tl.constexpr, BLOCK: tl.constexpr, PASSES: tl.constexpr,
):  # fmt: skip
    """The highest logit such that those from it up weigh at least `least`, and `share` of all those from `floor` up.

    A logit weighs `exp((logit - peak) * scale)`. If all together weigh too little, the result is `floor`.
    """
    digits = tl.arange(0, 16)
    found = tl.zeros((), tl.uint32)
    goal = tl.zeros((), tl.float32) + least
    for step in range(PASSES):
        shift = tl.full((), 28, tl.uint32) - 4 * tl.cast(step, tl.uint32)
        pivots = found | (digits.to(tl.uint32) << shift)
        masses = tl.zeros((16, BLOCK // 32), tl.float32)
        for block in range((WIDTH + BLOCK - 1) // BLOCK):
            _, values, allowed = read_block(logits, pool, pool_stride, rows, row, block, WIDTH, BLOCK)
            weights = tl.where(allowed & (values >= floor), tl.exp((values - peak) * scale), 0.0)
            masses += tl.sum(tl.where(_ordered(values)[None] >= pivots[:, None, None], weights[None], 0.0), 2)
        totals = tl.sum(masses, 1)
        goal = tl.maximum(goal, share * tl.max(totals, 0) * (step == 0))
        found |= tl.max(tl.where(totals >= goal, digits, 0), 0).to(tl.uint32) << shift
    # The bits below those that were searched are 0 in any logit.
    bits = tl.where(
        found >> 31 == 1, found ^ 0x80000000, (found ^ 0xFFFFFFFF) >> (32 - 4 * PASSES) << (32 - 4 * PASSES)
    )
    return tl.where(found == 0, floor, bits.to(tl.float32, bitcast=True))


@triton.jit
def _ordered(values):
    """Maps floats to unsigned integers of the same order."""
    bits = values.to(tl.uint32, bitcast=True)
    return tl.where(bits >> 31 == 1, bits ^ 0xFFFFFFFF, bits | 0x80000000)
