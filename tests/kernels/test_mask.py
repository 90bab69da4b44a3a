import pytest
import torch

from maskwright.engine.kernels.mask import BLOCK, mask_with_triton
from maskwright.engine.sampling.masks import mask_with_torch
from maskwright.guided.masks import mask_of

WIDTH = 2 * BLOCK + 37


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16], ids=str)
def test_the_kernel_matches_its_twin(dtype, device, generator):
    pool = torch.randint(-(2**31), 2**31, (5, len(mask_of((), WIDTH))), generator=generator).int()
    expected, rows = torch.randn(3, WIDTH + 7, generator=generator).to(dtype), torch.tensor([4, 0, 4])
    wider = expected.to(device, copy=True)
    mask_with_torch(expected[:, :WIDTH], pool, rows)
    mask_with_triton(wider[:, :WIDTH], pool.to(device), rows.to(device))
    assert torch.equal(wider.cpu(), expected)
