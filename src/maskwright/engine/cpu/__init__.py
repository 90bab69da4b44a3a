"""Native float32 CPU kernels for attention and the small operations between matmuls. Each has a torch equivalent.

A matmul streams its weights through the CPU caches and leaves them cold. Each small torch operation after it then costs
several microseconds, which adds up to half the time of the matmuls. torch also cannot attend to KV cache pages without
copying them first.
"""

import torch

LANES = 8
"""The kernels' SIMD width, of which a head's size must be a multiple."""


def is_native(device: torch.device, dtype: torch.dtype) -> bool:
    return device.type == "cpu" and dtype == torch.float32


def address(tensor: torch.Tensor | None) -> int:
    assert tensor is None or tensor.is_contiguous()
    return 0 if tensor is None else tensor.data_ptr()
