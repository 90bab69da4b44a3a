"""What all kernels' launches share."""

from typing import Any

import torch


def launch(kernel: Any, grid: tuple[int, ...], /, *arguments: Any, **options: Any) -> None:
    """Runs `kernel` on the device of its first argument, where Triton would take the thread's current one."""
    with torch.cuda.device_of(arguments[0]):
        kernel[grid](*arguments, enable_fp_fusion=True, **options)


def with_dense_rows(tensor: torch.Tensor) -> torch.Tensor:
    """Kernels take any strides but the last."""
    return tensor if tensor.stride(-1) == 1 else tensor.contiguous()
