"""Triton kernels, each with a torch reference. Import their modules only if `kernels_run_on` returns True."""

import logging
import os
from functools import cache

import torch

logger = logging.getLogger(__name__)


@cache
def kernels_run_on(device: torch.device) -> bool:
    """Whether to use the kernels: on CUDA where Triton works, and on a CPU under Triton's interpreter."""
    if device.type != "cuda":
        return os.environ.get("TRITON_INTERPRET") == "1"
    if torch.cuda.get_device_capability(device) < (8, 0):
        logger.warning("%s is older than Ampere, so it runs without kernels and CUDA graphs", device)
        return False
    try:
        from maskwright.engine.kernels.mask import mask_with_triton

        zeros = torch.zeros(1, 1, dtype=torch.int32, device=device)
        mask_with_triton(zeros.float(), zeros, zeros[0])
    except Exception as failure:  # Triton may be absent, or lack the C compiler that it needs at run time
        logger.warning("Triton does not work here, so %s runs without kernels and CUDA graphs: %r", device, failure)
        return False
    return True
