"""Asynchronous copies between the host and the device."""

from collections.abc import Callable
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


def download(tensor: torch.Tensor) -> Callable[[], list[Any]]:
    """Starts a copy to the host. The result waits for that copy, but not for work that is launched after it."""
    if tensor.device.type != "cuda":
        return tensor.tolist
    on_host = torch.empty_like(tensor, device="cpu", pin_memory=True).copy_(tensor, non_blocking=True)
    copied = torch.cuda.current_stream(tensor.device).record_event()

    def wait() -> list[Any]:
        copied.synchronize()
        return on_host.tolist()

    return wait
