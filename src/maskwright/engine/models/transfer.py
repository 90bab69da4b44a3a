"""Asynchronous host-to-device copies."""

from typing import Any

import torch


def upload(values: Any, device: torch.device, dtype: torch.dtype | None = None) -> torch.Tensor:
    """Copies a list or array to `device` without blocking. On a CPU the result may share the array's memory."""
    return staged(values, device, dtype).to(device, non_blocking=True)


def staged(values: Any, device: torch.device, dtype: torch.dtype | None = None) -> torch.Tensor:
    """Returns a host tensor, pinned if `device` is CUDA. torch reuses pinned memory only after pending copies end."""
    tensor = torch.as_tensor(values, dtype=dtype)
    if device.type != "cuda":
        return tensor
    with torch.cuda.device(device):
        return tensor.pin_memory()
