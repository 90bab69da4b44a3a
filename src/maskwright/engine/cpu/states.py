"""The recurrent scan on the native CPU kernel. `StatePass` is the torch reference."""

import torch

from maskwright.engine.cpu import LANES, _kernels, address
from maskwright.engine.models.states import Scan, StatePass


class NativeStatePass(StatePass):
    def _scan(self, scan: Scan, states: torch.Tensor, outputs: torch.Tensor) -> None:
        slots, heads, key_width, value_width = states.shape
        if value_width % LANES:
            super()._scan(scan, states, outputs)
            return
        inputs = self._inputs
        _kernels.scan(
            *map(address, (*scan, states, outputs, inputs.sources, inputs.targets, inputs.spans)),
            *(len(inputs.spans) // 2, slots, heads, scan.key.shape[1], key_width, value_width),
        )
