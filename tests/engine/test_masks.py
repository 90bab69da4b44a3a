"""The mask pool."""

import numpy as np
import pytest
import torch

from maskwright.engine import GenerationError
from maskwright.engine.sampling.masks import MaskPool, mask_with_torch
from maskwright.guided.masks import mask_of

WIDTH = 4133  # more than one block of the kernel, and no multiple of 32
CPU = torch.device("cpu")


def allowed(pool, rows):
    logits = torch.zeros(len(rows), WIDTH, device=pool._masks.device)
    pool.apply(logits, rows)
    return [row.isfinite().nonzero().flatten().tolist() for row in logits]


def only(*tokens):
    return lambda: mask_of(tokens, WIDTH)


def test_masking_reads_each_bit():
    generator = torch.Generator().manual_seed(0)
    pool = torch.randint(-(2**31), 2**31, (5, len(mask_of((), WIDTH))), generator=generator).int()
    wider, rows = torch.randn(3, WIDTH + 7, generator=generator), torch.tensor([4, 0, 4])
    expected = [
        [
            logit if token >= WIDTH or words[token // 32] >> token % 32 & 1 else -np.inf
            for token, logit in enumerate(own)
        ]
        for own, words in zip(wider.tolist(), pool[rows].tolist(), strict=True)
    ]
    mask_with_torch(wider[:, :WIDTH], pool, rows)
    assert wider.tolist() == expected


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_a_full_pool_evicts_the_mask_used_longest_ago(device):
    pool = MaskPool(WIDTH, torch.device(device), batch=2, max_bytes=0)
    first, second = pool.row("a", only(31)), pool.row("b", only(0, WIDTH - 1))
    assert allowed(pool, [second, first]) == [[0, WIDTH - 1], [31]]
    assert pool.row("a", lambda: pytest.fail("a known mask was made again")) == first
    assert pool.row("c", only(7)) == second
    assert allowed(pool, [first, second]) == [[31], [7]]
    assert allowed(pool, [pool.row("b", only(0))]) == [[0]]


def test_the_pool_copies_a_mask_that_its_matcher_reuses():
    pool, mask = MaskPool(WIDTH, CPU, batch=2), only(5)()
    row = pool.row("a", lambda: mask)
    mask[:] = -1
    assert allowed(pool, [row]) == [[5]]


@pytest.mark.parametrize(("mask", "code"), [(mask_of((), WIDTH), "empty_mask"), (mask_of((), 64) + 1, "guide_failed")])
def test_an_unusable_mask_is_an_error(mask, code):
    with pytest.raises(GenerationError) as caught:
        MaskPool(WIDTH, CPU, batch=2).row("a", lambda: mask)
    assert caught.value.code == code
