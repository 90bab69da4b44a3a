"""Native float32 kernels for what lies between a layer's matrix products. Each has a twin in torch.

A product streams its weights through the processor's caches and leaves them cold, so each small
torch operation after it costs several microseconds, and together they cost half as much as the
products. And torch cannot attend to pages without first copying them.
"""

import torch


def is_native(device: torch.device, dtype: torch.dtype) -> bool:
    return device.type == "cpu" and dtype == torch.float32
