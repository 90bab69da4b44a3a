"""A linear layer with the updates of all adapters, of which each token gets its own."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch.nn.functional import linear


@dataclass
class Routing:
    """Each input row's adapter id in the current pass, or a single id for all rows. 0 is the base model."""

    ids: torch.Tensor | None = None


class LoraLinear(torch.nn.Module):
    """Stacks the adapters along their rank, and zeroes the ranks that a token's adapter does not own.

    So any mix of adapters takes two matmuls of a fixed shape, which a CUDA graph can capture.
    """

    def __init__(
        self, base: torch.nn.Module, routing: Routing, down: torch.Tensor, up: torch.Tensor, owners: torch.Tensor
    ) -> None:
        super().__init__()
        self.base, self.routing = base, routing
        self.down, self.up, self.owners = down, up, owners

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        outputs: torch.Tensor = self.base(inputs)
        if (ids := self.routing.ids) is None:
            return outputs
        ranks = linear(inputs.to(self.down.dtype), self.down).where(ids[:, None] == self.owners, 0)
        return outputs + linear(ranks, self.up).to(outputs.dtype)

    def __getattr__(self, name: str) -> Any:
        """Models read attributes of their linear layers, such as `weight.dtype`."""
        return super().__getattr__(name) if name == "base" else getattr(super().__getattr__("base"), name)


def base_of(layer: Any) -> Any:
    return layer.base if isinstance(layer, LoraLinear) else layer


def carry_over(parts: Sequence[Any], whole: torch.nn.Module, order: torch.Tensor) -> torch.nn.Module:
    """Gives `whole` the adapters of `parts`. Its outputs are theirs, concatenated and then indexed by `order`."""
    adapted = [part for part in parts if isinstance(part, LoraLinear)]
    if not adapted:
        return whole
    ups = [part.up if part in adapted else adapted[0].up.new_empty(part.out_features, 0) for part in parts]
    down, owners = torch.cat([part.down for part in adapted]), torch.cat([part.owners for part in adapted])
    return LoraLinear(whole, adapted[0].routing, down, torch.block_diag(*ups)[order], owners)
