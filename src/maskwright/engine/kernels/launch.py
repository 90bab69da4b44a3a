"""Helpers for launching Triton kernels."""

from typing import Any

import torch


def launch(kernel: Any, grid: tuple[int, ...], /, *arguments: Any, **options: Any) -> None:
    """Launches `kernel` on its first argument's device. Triton alone would use the thread's current device."""
    with torch.cuda.device_of(arguments[0]):
        kernel[grid](*arguments, enable_fp_fusion=True, **options)


def with_dense_rows(tensor: torch.Tensor) -> torch.Tensor:
    """Makes the last dimension contiguous. The kernels accept any other strides."""
    return tensor if tensor.stride(-1) == 1 else tensor.contiguous()
