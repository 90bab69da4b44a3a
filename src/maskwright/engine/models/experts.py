"""The routed experts of an MoE layer as one linear layer each, so that they can be packed or quantized."""

from collections.abc import Callable, Iterator
from typing import Any

import torch


def is_experts(module: torch.nn.Module) -> bool:
    """Whether `module` follows transformers' `ExpertsInterface`, with plain weights stacked in 3-D parameters."""
    weight = getattr(module, "down_proj", None)
    is_stacked = type(weight) is torch.nn.Parameter and weight.ndim == 3 and weight.is_floating_point()
    return is_stacked and hasattr(module, "has_gate") and "forward" not in vars(module)


def routed_bytes(model: Any) -> int:
    """The most weights that one token is routed to in one layer. 0 for a dense model."""
    sizes = [
        sum(getattr(layer, name)[0].nbytes for name in projection_names(layer))
        for layer in filter(is_experts, model.modules())
    ]
    return max(sizes, default=0) * int(getattr(model.config.get_text_config(), "num_experts_per_tok", None) or 8)


def projection_names(experts: Any) -> tuple[str, str]:
    return "gate_up_proj" if experts.has_gate else "up_proj", "down_proj"


def split_experts(experts: Any, name: str) -> Iterator[tuple[torch.Tensor, torch.Tensor | None]]:
    """Yields each expert's `[outputs, inputs]` weight and its bias."""
    for index, weight in enumerate(getattr(experts, name).detach()):
        bias = getattr(experts, f"{name}_bias")[index] if experts.has_bias else None
        yield weight.T if experts.is_transposed else weight, bias


class SplitExperts(torch.nn.Module):
    """Runs each chosen expert once, on its own tokens. `stacked` loses its weights, and still gives the activation."""

    def __init__(self, stacked: Any, layers_for: Callable[[str], list[torch.nn.Module]]) -> None:
        super().__init__()
        self.stacked = stacked
        self.up, self.down = (torch.nn.ModuleList(layers_for(name)) for name in projection_names(stacked))
        for name in projection_names(stacked):
            setattr(stacked, name, None)

    def forward(
        self, hidden_states: torch.Tensor, top_k_index: torch.Tensor, top_k_weights: torch.Tensor
    ) -> torch.Tensor:
        stacked: Any = self.stacked
        chosen, order = top_k_index.flatten().sort(stable=True)
        experts, counts = (part.tolist() for part in chosen.unique_consecutive(return_counts=True))

        def project(layers: torch.nn.ModuleList, inputs: torch.Tensor) -> torch.Tensor:
            return torch.cat([layers[expert](own) for expert, own in zip(experts, inputs.split(counts), strict=True)])

        tokens = order // top_k_index.shape[1]
        activate = stacked._apply_gate if stacked.has_gate else stacked.act_fn
        outputs = project(self.down, activate(project(self.up, hidden_states[tokens])))
        if getattr(stacked, "has_post_expert_norm", False):
            outputs = stacked._apply_post_expert_norm(outputs, chosen)
        weighted = outputs.float() * top_k_weights.flatten()[order, None]
        return weighted.new_zeros(hidden_states.shape).index_add_(0, tokens, weighted).to(hidden_states.dtype)

    def restack(self) -> torch.nn.Module:
        """Gives `stacked` its weights back from plain layers, and returns it."""
        for name, layers in zip(projection_names(self.stacked), (self.up, self.down), strict=True):
            weights = torch.stack([layer.get_parameter("weight") for layer in layers])
            weights = weights.mT.contiguous() if self.stacked.is_transposed else weights
            setattr(self.stacked, name, torch.nn.Parameter(weights, requires_grad=False))
        stacked: torch.nn.Module = self.stacked
        return stacked
