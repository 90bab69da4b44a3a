"""Sends host data to the device without waiting for the work that is queued there."""

from typing import Any

import torch


def upload(values: Any, device: torch.device, dtype: torch.dtype | None = None) -> torch.Tensor:
    """A list or an array as a tensor on `device`. On a CPU it may share the array's memory."""
    return staged(values, device, dtype).to(device, non_blocking=True)


def staged(values: Any, device: torch.device, dtype: torch.dtype | None = None) -> torch.Tensor:
    """A host tensor that `device` can copy in its own time. torch reuses pinned memory only after that copy."""
    tensor = torch.as_tensor(values, dtype=dtype)
    if device.type != "cuda":
        return tensor
    with torch.cuda.device(device):
        return tensor.pin_memory()
