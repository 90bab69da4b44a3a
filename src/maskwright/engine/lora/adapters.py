"""Attaches adapters to a model's layers, and selects among them for each forward pass."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import torch
from transformers.pytorch_utils import Conv1D

from maskwright.engine.errors import InvalidParameter
from maskwright.engine.lora.checkpoint import LowRank, read_adapter
from maskwright.engine.lora.layers import LoraLinear, Routing
from maskwright.reporting import first_line


class Adapters:
    """Wraps the layers that `sources` adapt. The n-th adapter has the id n, and the base model 0."""

    def __init__(self, model: Any, sources: Mapping[str, str]) -> None:
        self._count = len(sources)
        self._tokens, self._rows = Routing(), Routing()
        layers = {name: module for name, module in model.named_modules() if _shape(module)} if sources else {}
        updates: defaultdict[str, dict[int, LowRank]] = defaultdict(dict)
        for adapter, (name, source) in enumerate(sources.items(), 1):
            try:
                for saved_name, update in read_adapter(source).items():
                    target = _match(saved_name, update, layers)
                    if target not in updates and not _is_projection(layers[target], update.down.shape[1], model):
                        raise ValueError(f"it adapts {saved_name}, which is more than a linear layer")
                    updates[target][adapter] = update
            except Exception as error:  # a damaged file can raise anything
                problem = f"cannot load the LoRA adapter {name} from {source}: {first_line(error)}"
                raise InvalidParameter("lora_modules", problem) from None
        head = model.get_output_embeddings()
        for name, own in updates.items():
            down = torch.cat([update.down for update in own.values()]).to(model.device, model.dtype)
            up = torch.cat([update.up for update in own.values()], 1).to(model.device, model.dtype)
            owners = torch.tensor([adapter for adapter, update in own.items() for _ in update.down])
            routing = self._rows if layers[name] is head else self._tokens
            model.set_submodule(name, LoraLinear(layers[name], routing, down, up, owners.to(model.device)))

    def __len__(self) -> int:
        return self._count

    @contextmanager
    def applied(self, ids: torch.Tensor | None, rows: torch.Tensor | slice = slice(None)) -> Iterator[None]:
        """`ids` has each token's adapter, or one for all. `rows` selects the tokens that reach the model's head."""
        if self._count and ids is not None:
            self._tokens.ids, self._rows.ids = ids, ids[rows]
        try:
            yield
        finally:
            self._tokens.ids = self._rows.ids = None


def _shape(layer: Any) -> tuple[int, int] | None:
    """A linear layer's output and input widths, also if it is quantized. None for any other module."""
    if isinstance(layer, Conv1D):
        return layer.nf, layer.nx
    return (layer.out_features, layer.in_features) if hasattr(layer, "in_features") else None


@torch.no_grad()
def _is_projection(layer: Any, width: int, model: Any) -> bool:
    """An MoE router may subclass `Linear`, yet return its choice of experts."""
    return isinstance(layer(torch.zeros(1, width, device=model.device, dtype=model.dtype)), torch.Tensor)


def _match(saved_name: str, update: LowRank, layers: Mapping[str, torch.nn.Module]) -> str:
    """Finds the layer that an update was trained for.

    Multimodal wrappers nest their language model differently from release to release, and a text-only class not at all.
    So the names must agree from the layer's number on, and the best match of their prefixes wins.
    """
    parts = saved_name.split(".")
    if "experts" in parts:
        raise ValueError(f"it adapts {saved_name}, but LoRA on routed experts is not supported")
    numbered = next((index for index, part in enumerate(parts) if part.isdecimal()), len(parts) - 1)
    ending, shape = "." + ".".join(parts[numbered:]), (len(update.up), update.down.shape[1])
    named = [saved_name] if saved_name in layers else [name for name in layers if f".{name}".endswith(ending)]
    if not named:
        raise ValueError(f"the model has no linear layer {saved_name}: the adapter is for another model")
    name = min(named, key=lambda name: len(set(name.split(".")) ^ set(parts)))
    if (own := _shape(layers[name])) != shape:
        raise ValueError(f"its {saved_name} has the shape {shape}, not {own}: the adapter is for another model")
    return name
