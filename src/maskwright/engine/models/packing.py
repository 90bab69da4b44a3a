"""Prepacked linear layers for CPUs.

torch's `linear` repacks the weight on every call, which at decode batch sizes takes longer than the matmul. The matmul
itself is memory-bound, so smaller weights are faster.
"""

from collections.abc import Callable, Sequence

import torch
from transformers.pytorch_utils import Conv1D

from maskwright.engine.config import EngineConfig
from maskwright.engine.models.experts import SplitExperts, is_experts, split_experts

Packer = Callable[[torch.Tensor, torch.Tensor | None], torch.nn.Module]
"""Builds a replacement for `torch.nn.Linear` from its weight and bias."""


class Packed(torch.nn.Module):
    """An inference-only replacement for `torch.nn.Linear`."""

    label = ""

    def __init__(self, shape: Sequence[int], dtype: torch.dtype, bias: torch.Tensor | None) -> None:
        super().__init__()
        self.out_features, self.in_features = shape
        self.weight = torch.empty(0, dtype=dtype)  # some models read `weight.dtype`
        self.bias = None if bias is None else bias.detach().to(dtype, copy=True)

    def dense(self) -> torch.Tensor:
        raise NotImplementedError


class PackedLinear(Packed):
    """Weights prepacked for oneDNN."""

    label = "packed weights"
    _TYPICAL_TOKENS = 64
    """The batch size hint for packing. With a hint of 1, matmuls of 2 to 8 tokens took 1.5 times as long."""
    _MAX_PLAIN_WEIGHTS = 1 << 14
    """Up to this size the plain matmul is faster. oneDNN would also spend 0.7 ms compiling for each new batch size."""

    def __init__(self, weight: torch.Tensor, bias: torch.Tensor | None) -> None:
        super().__init__(weight.shape, weight.dtype, bias)
        self._packed = torch.ops.mkldnn._reorder_linear_weight(weight.detach().contiguous(), self._TYPICAL_TOKENS)
        self._plain = weight.detach().clone() if weight.numel() <= self._MAX_PLAIN_WEIGHTS else None
        self._multiply = torch.ops.mkldnn._linear_pointwise.default

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        if self._plain is not None:
            return torch.nn.functional.linear(inputs, self._plain, self.bias)
        outputs: torch.Tensor = self._multiply(inputs, self._packed, self.bias, "none", [], "")
        return outputs

    def dense(self) -> torch.Tensor:
        weight: torch.Tensor = self._packed.to_dense()
        return weight


class HalfLinear(Packed):
    """FBGEMM's float32 matmul, with weights stored as float16."""

    label = "weights packed in 16 bits"

    def __init__(self, weight: torch.Tensor, bias: torch.Tensor | None) -> None:
        super().__init__(weight.shape, weight.dtype, bias)
        self._packed = torch.ops.quantized.linear_prepack_fp16(weight.detach().contiguous(), self.bias)
        self._multiply = torch.ops.quantized.linear_dynamic_fp16.default

    @staticmethod
    def holds(weight: torch.Tensor) -> bool:
        """Whether float16 holds `weight` to within 2**-25. True of 16-bit checkpoints: only tiny values round."""
        return all((rows.half() - rows).abs().max() <= 2**-25 for rows in weight.split(1024))

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        outputs: torch.Tensor = self._multiply(inputs, self._packed)
        return outputs

    def dense(self) -> torch.Tensor:
        weight: torch.Tensor = torch.ops.quantized.linear_unpack_fp16(self._packed)[0]
        return weight


def linear(weight: torch.Tensor, bias: torch.Tensor | None) -> torch.nn.Linear:
    plain = torch.nn.Linear(weight.shape[1], weight.shape[0], bias=False, device="meta")
    plain.weight = torch.nn.Parameter(weight, requires_grad=False)
    if bias is not None:
        plain.bias = torch.nn.Parameter(bias, requires_grad=False)
    return plain


def is_plain(module: torch.nn.Module) -> bool:
    """Whether `module` is a linear layer and no more. Quantization libraries add hooks or replace `forward`."""
    is_patched = module._forward_hooks or module._forward_pre_hooks or "forward" in vars(module)
    return type(module) is torch.nn.Linear and not is_patched


def choose_packer(device: torch.device, dtype: torch.dtype, config: EngineConfig) -> Packer | None:
    """Returns the packer for this device and config, or None to leave the weights unpacked."""
    if device.type != "cpu" or not runs(PackedLinear, dtype):
        return None
    if config.dtype == "auto" and dtype == torch.float32 and runs(HalfLinear, dtype):
        return lambda weight, bias: (HalfLinear if HalfLinear.holds(weight) else PackedLinear)(weight, bias)
    return PackedLinear


def runs(packer: Packer, dtype: torch.dtype) -> bool:
    """Whether `packer` works on this torch build and CPU. It relies on private operators."""
    try:
        packer(torch.ones(256, 256, dtype=dtype), None)(torch.ones(2, 256, dtype=dtype))
    except (AttributeError, RuntimeError):
        return False
    return True


def pack(module: torch.nn.Module, packer: Packer) -> None:
    """Packs the linear layers in `module`, one by one so that no second copy of all weights is held."""
    for name in [name for name, _ in module.named_children()]:
        child = getattr(module, name)
        if is_plain(child) and name != "dt_proj":  # Mamba multiplies with that weight directly
            setattr(module, name, packer(child.weight, child.bias))
        elif type(child) is Conv1D:
            setattr(module, name, packer(child.weight.T, child.bias))
        elif is_experts(child):
            setattr(module, name, _pack_experts(child, packer))
        else:
            pack(child, packer)


def _pack_experts(experts: torch.nn.Module, packer: Packer) -> SplitExperts:
    return SplitExperts(experts, lambda name: [packer(*each) for each in split_experts(experts, name)])


def unpack(module: torch.nn.Module) -> None:
    """Restores ordinary `torch.nn.Linear` layers in `module`."""
    for name, child in list(module.named_children()):
        if isinstance(child, Packed):
            setattr(module, name, linear(child.dense(), child.bias))
        else:
            unpack(child)
            if isinstance(child, SplitExperts):
                setattr(module, name, child.restack())


def labels(module: torch.nn.Module) -> list[str]:
    """Returns the distinct labels of the packed layers in `module`."""
    return sorted({child.label for child in module.modules() if isinstance(child, Packed)})
