"""Weights in the layouts that a CPU multiplies fastest.

torch's `linear` repacks a weight for each product, and with the few tokens of a decode step that
takes longer than the product itself. What remains is bound by memory, so fewer bytes are faster.
"""

import warnings
from collections.abc import Callable

import torch
from transformers.pytorch_utils import Conv1D

from maskwright.engine.config import EngineConfig
from maskwright.engine.cpu.layers import spread
from maskwright.engine.errors import InvalidParameter

Packer = Callable[[torch.Tensor, torch.Tensor | None], torch.nn.Module]
"""Makes a stand-in for `torch.nn.Linear` from its weight and bias."""


class Packed(torch.nn.Module):
    """Stands in for `torch.nn.Linear`, in inference only."""

    label = ""

    def __init__(self, weight: torch.Tensor, bias: torch.Tensor | None) -> None:
        super().__init__()
        self.out_features, self.in_features = weight.shape
        self.weight = weight.new_empty(0)  # some models read its type
        self.bias = None if bias is None else bias.detach()

    def dense(self) -> torch.Tensor:
        raise InvalidParameter("quantization", "quantization does not work with this architecture")


class PackedLinear(Packed):
    """oneDNN's layout."""

    label = "packed weights"
    _TYPICAL_TOKENS = 64
    """A hint for the layout. With a hint of 1, products of 2 to 8 tokens took 1.5 times as long."""

    def __init__(self, weight: torch.Tensor, bias: torch.Tensor | None) -> None:
        super().__init__(weight, bias)
        self._packed = torch.ops.mkldnn._reorder_linear_weight(weight.detach().contiguous(), self._TYPICAL_TOKENS)
        self._multiply = torch.ops.mkldnn._linear_pointwise.default

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        outputs: torch.Tensor = self._multiply(inputs, self._packed, self.bias, "none", [], "")
        return outputs

    def dense(self) -> torch.Tensor:
        weight: torch.Tensor = self._packed.to_dense()
        return weight


class HalfLinear(Packed):
    """FBGEMM's float32 product with weights that are stored in 16 bits."""

    label = "weights packed in 16 bits"

    def __init__(self, weight: torch.Tensor, bias: torch.Tensor | None) -> None:
        super().__init__(weight, bias)
        self._packed = torch.ops.quantized.linear_prepack_fp16(weight.detach().contiguous(), self.bias)
        self._multiply = torch.ops.quantized.linear_dynamic_fp16.default

    @staticmethod
    def holds(weight: torch.Tensor) -> bool:
        """True of a 16-bit checkpoint's weights, of which only those near zero move at all."""
        return all((rows.half() - rows).abs().max() <= 2**-25 for rows in weight.split(1024))

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        outputs: torch.Tensor = self._multiply(inputs, self._packed)
        return outputs

    def dense(self) -> torch.Tensor:
        weight: torch.Tensor = torch.ops.quantized.linear_unpack_fp16(self._packed)[0]
        return weight


class Int8Linear(Packed):
    """FBGEMM's integer product, with a scale for each row of the weight and for each token.

    A few inputs are hundreds of times the rest. So inputs and weights are both turned by a Hadamard
    matrix, which spreads those out and leaves the product as it was. On SmolLM2-135M that cuts the
    KL divergence from 0.18 nats to 0.015.
    """

    label = "int8 weights"
    _LEVELS = 63  # with 8 bits for the inputs, AVX2's sums of two products would saturate

    def __init__(self, weight: torch.Tensor, bias: torch.Tensor | None) -> None:
        super().__init__(weight, bias)
        rotated, scales = spread(weight.detach())
        rotated, scales = rotated.mul_(scales), scales.flatten().double() / 127
        with warnings.catch_warnings(action="ignore"):  # the tensor type is deprecated, but it is the kernel's way in
            rounded = torch.quantize_per_channel(rotated, scales, torch.zeros_like(scales).long(), 0, torch.qint8)
        self._packed = torch.ops.quantized.linear_prepack(rounded, None)
        self._multiply = torch.ops.quantized.linear_with_input_q_dq_qweight_dq_output_fp32.default

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        rotated, scales = spread(inputs)
        outputs: torch.Tensor = self._multiply(rotated, 1 / self._LEVELS, self._LEVELS, self._packed)
        return outputs.mul_(scales) if self.bias is None else torch.addcmul(self.bias, outputs, scales)


def linear(weight: torch.Tensor, bias: torch.Tensor | None) -> torch.nn.Linear:
    plain = torch.nn.Linear(weight.shape[1], weight.shape[0], bias=False, device="meta")
    plain.weight = torch.nn.Parameter(weight, requires_grad=False)
    if bias is not None:
        plain.bias = torch.nn.Parameter(bias, requires_grad=False)
    return plain


def choose_packer(device: torch.device, dtype: torch.dtype, config: EngineConfig) -> Packer | None:
    """None where plain weights are best."""
    if config.quantization is not None:
        if device.type != "cpu" or dtype != torch.float32 or not runs(Int8Linear, dtype):
            raise InvalidParameter("quantization", "quantization needs an x86 CPU, and the dtype auto or float32")
        return Int8Linear
    if device.type != "cpu" or not runs(PackedLinear, dtype):
        return None
    if config.dtype == "auto" and dtype == torch.float32 and runs(HalfLinear, dtype):
        return lambda weight, bias: (HalfLinear if HalfLinear.holds(weight) else PackedLinear)(weight, bias)
    return PackedLinear


def runs(packer: Packer, dtype: torch.dtype) -> bool:
    """Whether this build of torch has the operators, which are private, and this processor runs them."""
    try:
        packer(torch.ones(8, 8, dtype=dtype), None)(torch.ones(2, 8, dtype=dtype))
    except (AttributeError, RuntimeError):
        return False
    return True


def pack(module: torch.nn.Module, packer: Packer) -> None:
    """Packs the linear layers in `module`, one by one so that no second copy of all weights is held."""
    for name in [name for name, _ in module.named_children()]:
        child = getattr(module, name)
        if type(child) is torch.nn.Linear:
            setattr(module, name, packer(child.weight, child.bias))
        elif type(child) is Conv1D:
            setattr(module, name, packer(child.weight.T, child.bias))
        else:
            pack(child, packer)


def unpack(module: torch.nn.Module) -> None:
    """Gives `module` plain linear layers again."""
    for name, child in list(module.named_children()):
        if isinstance(child, Packed):
            setattr(module, name, linear(child.dense(), child.bias))
        else:
            unpack(child)


def labels(module: torch.nn.Module) -> list[str]:
    """The ways in which the weights of `module` are packed."""
    return sorted({child.label for child in module.modules() if isinstance(child, Packed)})
