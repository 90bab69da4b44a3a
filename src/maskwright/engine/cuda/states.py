"""The recurrent scan on the Triton kernel."""

import torch

from maskwright.engine.kernels.scan import scan_with_triton
from maskwright.engine.models.states import Scan, StatePass


class KernelStatePass(StatePass):
    """Reads nothing on the host, so that the forward pass can be captured in a CUDA graph."""

    def _scan(self, scan: Scan, states: torch.Tensor, outputs: torch.Tensor) -> None:
        scan_with_triton(scan, states, outputs, self._inputs)
