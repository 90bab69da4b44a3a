# mypy: allow-untyped-defs
"""Fused finiteness check, masking and sampling, in one read of the logits.

One kernel finds the best token in each block of a row, and a second reduces over the blocks. The torch reference is the
argmax of `scores` in `sampling/sampler.py`.
"""

from typing import NamedTuple

import torch
import triton
import triton.language as tl

from maskwright.engine.kernels.launch import launch, with_dense_rows
from maskwright.engine.kernels.mask import BLOCK, read_block


class Noise(NamedTuple):
    """Sampling parameters, with one element per row of logits."""

    keys: torch.Tensor
    temperatures: torch.Tensor
    """A row with 0 is greedy."""
    floors: torch.Tensor
    """Logits below these were filtered out by top_k, top_p or min_p."""


def sample_with_triton(
    logits: torch.Tensor, pool: torch.Tensor, rows: torch.Tensor, noise: Noise | None
) -> torch.Tensor:
    """For each row of `logits`, a token that `pool[rows[i]]` allows, or -1 if any of its logits is not finite.

    Without `noise` all rows are greedy, and the kernel needs far fewer registers.
    """
    assert logits.shape[1] <= 32 * pool.shape[1]
    logits = with_dense_rows(logits)
    count, width = logits.shape
    blocks = triton.cdiv(width, BLOCK)
    keys, temperatures, floors = noise or (None, None, None)
    best = [logits.new_empty(count, blocks, dtype=dtype) for dtype in (torch.float32, torch.float32, torch.int32)]
    tokens = logits.new_empty(count, dtype=torch.int64)
    inputs = (logits, logits.stride(0), pool, pool.stride(0), rows, keys, temperatures, floors)
    launch(_best_in_block, (count, blocks), *inputs, *best, WIDTH=width, BLOCK=BLOCK)
    sizes = {"WIDTH": width, "BLOCKS": blocks, "PADDED": triton.next_power_of_2(blocks)}
    launch(_best_of_blocks, (count,), tokens, temperatures, *best, **sizes, num_warps=1)
    return tokens


@triton.jit
def _best_in_block(
    logits, logits_stride, pool, pool_stride, rows, keys, temperatures, floors,
    peaks, best_scores, best_tokens,
    WIDTH: tl.constexpr, BLOCK: tl.constexpr,
):  # fmt: skip
    """Finds each block's best token and score.

    Scores are relative to the block's peak, its highest allowed logit, or a low temperature would round the noise away.
    The peak is -inf if the block allows no token, and +inf if it has a non-finite logit.
    """
    row, block = tl.program_id(0).to(tl.int64), tl.program_id(1)
    logits += row * logits_stride
    tokens, values, allowed = read_block(logits, pool, pool_stride, rows, row, block, WIDTH, BLOCK)
    scores = tl.where(tl.abs(values) < float("inf"), tl.where(allowed, values, float("-inf")), float("inf"))
    peak = tl.max(tl.max(scores, 1), 0)
    best = peak
    if temperatures is not None:
        temperature = tl.load(temperatures + row)
        if (temperature > 0) & (tl.abs(peak) < float("inf")):
            noisy = (scores - peak) / temperature + gumbel(tokens, tl.load(keys + row))
            scores = tl.where(scores >= tl.load(floors + row), noisy, float("-inf"))
            best = tl.max(tl.max(scores, 1), 0)
    at = row * tl.num_programs(1) + block
    tl.store(peaks + at, peak)
    tl.store(best_scores + at, best)
    tl.store(best_tokens + at, tl.min(tl.min(tl.where(scores == best, tokens, WIDTH), 1), 0))


@triton.jit
def _best_of_blocks(
    results, temperatures, peaks, best_scores, best_tokens,
    WIDTH: tl.constexpr, BLOCKS: tl.constexpr, PADDED: tl.constexpr,
):  # fmt: skip
    row, blocks = tl.program_id(0), tl.arange(0, PADDED)
    at, inside = row * BLOCKS + blocks, blocks < BLOCKS
    own_peaks = tl.load(peaks + at, mask=inside, other=float("-inf"))
    scores = tl.load(best_scores + at, mask=inside, other=float("-inf"))
    tokens = tl.load(best_tokens + at, mask=inside, other=WIDTH)
    peak = tl.max(own_peaks, 0)
    finite = tl.abs(peak) < float("inf")
    if temperatures is not None:
        temperature = tl.load(temperatures + row)
        if (temperature > 0) & finite:
            scores += (own_peaks - peak) / temperature
    token = tl.min(tl.where(scores == tl.max(scores, 0), tokens, WIDTH), 0)
    tl.store(results + row, tl.where(finite, token, -1))


@triton.jit
def gumbel(tokens, key):
    """The same noise as `sampler._gumbel`."""
    bits = _fmix32(_fmix32(tokens.to(tl.uint32)) ^ key.to(tl.uint32))
    u = tl.minimum(((bits & 0x7FFFFFFF).to(tl.float32) + 0.5) * 2.0**-31, 1 - 2.0**-24)
    # Triton has no log1p, and 1 - u would round away the small values that decide the argmax.
    series = u * (1 + u * (1 / 2 + u * (1 / 3 + u * (1 / 4 + u * (1 / 5)))))
    return -tl.log(tl.where(u < 1 / 16, series, -tl.log(1 - u)))


@triton.jit
def _fmix32(bits):
    bits = (bits ^ (bits >> 16)) * 0x85EBCA6B
    bits = (bits ^ (bits >> 13)) * 0xC2B2AE35
    return bits ^ (bits >> 16)
