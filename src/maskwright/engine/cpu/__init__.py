"""Native float32 CPU kernels for attention and the small operations between matmuls. Each has a torch equivalent.

A matmul streams its weights through the CPU caches and leaves them cold. Each small torch operation after it then costs
several microseconds, which adds up to half the time of the matmuls. torch also cannot attend to KV cache pages without
copying them first.
"""

import torch


def is_native(device: torch.device, dtype: torch.dtype) -> bool:
    return device.type == "cpu" and dtype == torch.float32
