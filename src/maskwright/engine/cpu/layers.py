"""Bindings to the native kernels used by `models/fused.py`, for contiguous float32 tensors."""

import torch

from maskwright.engine.cpu import _kernels, address


def add_and_norm(
    hidden: torch.Tensor, change: torch.Tensor | None, weight: torch.Tensor, epsilon: float
) -> torch.Tensor:
    out = torch.empty_like(hidden)
    _kernels.add_and_norm(address(hidden), address(change), address(weight), epsilon, *hidden.shape, out.data_ptr())
    return out


def rotate(
    heads: torch.Tensor, count: int, freqs_cis: torch.Tensor, norms: torch.Tensor | None, epsilon: float
) -> None:
    rows, all_heads, width = heads.shape
    _kernels.rotate(address(heads), rows, all_heads * width, count, width, address(freqs_cis), address(norms), epsilon)


def silu_gate(gate_up: torch.Tensor) -> torch.Tensor:
    rows, both = gate_up.shape
    out = gate_up.new_empty(rows, both // 2)
    _kernels.silu_gate(address(gate_up), rows, both // 2, out.data_ptr())
    return out
