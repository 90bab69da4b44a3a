"""The sampling kernel against its torch reference, which runs on the CPU."""

import numpy as np
import pytest
import torch
import triton
import triton.language as tl

from maskwright.engine import SamplingParams
from maskwright.engine.kernels.filters import floors_with_triton
from maskwright.engine.kernels.mask import BLOCK
from maskwright.engine.kernels.sample import gumbel
from maskwright.engine.sampling import sampler
from maskwright.engine.sampling.masks import MaskPool, mask_with_torch
from maskwright.engine.sampling.sampler import NOT_FINITE, SamplingInput
from maskwright.guided.masks import mask_of

WIDTH = 2 * BLOCK + 37
SETTINGS = [
    {},
    {"temperature": 0},
    {"temperature": 0, "top_k": 3},
    {"temperature": 0.3},
    {"temperature": 1e6},
    {"top_k": 1},
    {"top_k": 5, "temperature": 5},
    {"top_k": 10**30, "top_p": 0.1},
    {"top_p": 0.0},
    {"top_p": 0.6, "temperature": 2},
    {"min_p": 0.3},
    {"top_k": 400, "top_p": 0.3, "min_p": 0.02, "temperature": 1.5},
]


def sampling_inputs(settings):
    return [SamplingInput(SamplingParams(**one), seed, 3 * seed) for seed, one in enumerate(settings)]


def random_masks(count):
    return np.random.default_rng(0).integers(-(2**31), 2**31, (count, len(mask_of((), WIDTH))), np.int32)


def by_kernel(logits, masks, inputs, device):
    pool = MaskPool(WIDTH, device, len(masks), max_bytes=0)
    rows = [pool.row(key, masks[key].copy) for key in reversed(range(len(masks)))][::-1]
    wider = torch.full((len(logits), WIDTH + 3), torch.nan, dtype=logits.dtype, device=device)
    on_device = wider[:, :WIDTH].copy_(logits)
    tokens = sampler.sample(on_device, pool, rows, inputs).tolist()
    torch.testing.assert_close(on_device.cpu(), logits, atol=0, rtol=0, equal_nan=True)
    return tokens


def by_twin(logits, masks, inputs):
    scores = logits.to(torch.float32, copy=True)
    mask_with_torch(scores, torch.from_numpy(np.stack(masks)), torch.arange(len(masks)))
    sampler.perturb(scores, inputs)
    return scores.argmax(-1).tolist()


@pytest.mark.parametrize(
    ("settings", "dtype"),
    [
        (SETTINGS, torch.float32),
        (SETTINGS, torch.bfloat16),
        ([{"temperature": 0}] * 3, torch.float16),
        ([{"top_k": 7, "top_p": 0.8}, {"top_k": 300}], torch.float16),
    ],
    ids=["float32", "bfloat16", "all greedy", "top_k"],
)
def test_a_seed_gives_the_twins_tokens(settings, dtype, device, generator):
    logits = torch.randn(len(settings), WIDTH, generator=generator).to(dtype)
    case = logits, random_masks(len(settings)), sampling_inputs(settings)
    assert by_kernel(*case, device) == by_twin(*case)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16])
def test_the_search_keeps_the_tokens_that_a_sort_keeps(dtype, device, generator):
    settings = [*SETTINGS[5:], {"top_k": WIDTH - 1}, {"top_k": 3000, "top_p": 0.99}]
    inputs, masks = sampling_inputs(settings), torch.from_numpy(random_masks(len(settings)))
    logits = (3 * torch.randn(len(settings), WIDTH, generator=generator) - torch.arange(len(settings))[:, None] * 3).to(
        dtype
    )
    rows, table = torch.arange(len(settings)), torch.from_numpy(sampler._settings(inputs, WIDTH)).float()
    floors = floors_with_triton(*(each.to(device) for each in (logits, masks, rows, table))).cpu()
    masked = logits.to(torch.float32, copy=True)
    mask_with_torch(masked, masks, rows)
    params = [each.params for each in inputs]
    scores = sampler._apply_temperature(masked, params)
    assert ((masked >= floors[:, None]) == (scores >= sampler._cutoffs(scores, params))).all()


@pytest.mark.parametrize("temperature", [0, 1e-5])
def test_equal_logits_in_several_blocks_are_told_apart_as_the_twin_does(temperature, device):
    logits = torch.zeros(4, WIDTH)
    logits[:, 100::500] = 3000.0
    case = logits, [~mask_of((), WIDTH)] * 4, sampling_inputs([{"temperature": temperature}] * 4)
    tokens = by_kernel(*case, device)
    assert tokens == by_twin(*case)
    assert len(set(tokens)) > 1 if temperature else tokens == [100] * 4


def test_the_one_allowed_token_is_taken_however_unlikely(device):
    tokens = [0, 31, BLOCK, WIDTH - 1]
    logits = torch.full((4, WIDTH), 3e4)
    logits[range(4), tokens] = -3e4
    masks = [mask_of([token, WIDTH], WIDTH) for token in tokens]
    inputs = sampling_inputs([{"temperature": 0}, {"temperature": 1e-5}, {"top_k": 9, "min_p": 1}, {"top_p": 0.5}])
    assert by_kernel(logits, masks, inputs, device) == tokens


@pytest.mark.parametrize("settings", [{"temperature": 0}, {"top_p": 0.5}], ids=str)
def test_a_logit_that_is_not_finite_spoils_its_row_even_if_masked(settings, device):
    logits = torch.zeros(5, WIDTH, dtype=torch.float16)
    logits[range(4), [WIDTH - 1, BLOCK, 0, 7]] = logits.new_tensor([torch.nan, torch.inf, -torch.inf, torch.nan])
    masks = [mask_of([7], WIDTH)] * 5
    assert by_kernel(logits, masks, sampling_inputs([settings] * 5), device) == [NOT_FINITE] * 4 + [7]


@triton.jit
def write_noise(results, keys, BLOCK: tl.constexpr):
    tokens = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(results + tokens, gumbel(tokens, tl.load(keys)))


@pytest.mark.parametrize("key", [0, 2**31 - 1])
def test_the_noise_is_the_twins_out_to_its_tail(key, device):
    noise = torch.empty(1 << 17, device=device)
    write_noise[(32,)](noise, torch.tensor([key], dtype=torch.int32, device=device), 4096, enable_fp_fusion=True)
    torch.testing.assert_close(
        noise.cpu(), sampler._gumbel([key], len(noise), torch.device("cpu"))[0], atol=1e-5, rtol=0
    )
