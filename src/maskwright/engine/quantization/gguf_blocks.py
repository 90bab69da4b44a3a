"""Reads ggml's block formats as `QuantizedRows`. The codes are kept, and each group's scale is rounded to float16."""

from collections.abc import Callable

import torch

from maskwright.engine.quantization.rows import QuantizedRows, pack_codes

_Parts = tuple[torch.Tensor, torch.Tensor, torch.Tensor | None]
"""Of `[blocks, bytes]`: unsigned codes, each group's scale, and the value of its code 0 if the format stores that."""


def _half(blocks: torch.Tensor, at: int) -> torch.Tensor:
    return blocks[:, at : at + 2].contiguous().view(torch.float16).float()


def _fields(packed: torch.Tensor, run: int, bits: int) -> torch.Tensor:
    """Splits bytes into fields of `bits` bits. Each `run` bytes give all their lowest fields, then the next."""
    shifts = torch.arange(0, 8, bits, dtype=torch.uint8)[:, None]
    return (packed.unflatten(1, (-1, 1, run)) >> shifts).bitwise_and_((1 << bits) - 1).flatten(1)


def _q4_0(blocks: torch.Tensor) -> _Parts:
    return _fields(blocks[:, 2:], 16, 4), _half(blocks, 0), None


def _q4_1(blocks: torch.Tensor) -> _Parts:
    return _fields(blocks[:, 4:], 16, 4), _half(blocks, 0), _half(blocks, 2)


def _q5_0(blocks: torch.Tensor) -> _Parts:
    return _fields(blocks[:, 6:], 16, 4) | _fields(blocks[:, 2:6], 1, 1) << 4, _half(blocks, 0), None


def _q5_1(blocks: torch.Tensor) -> _Parts:
    return _fields(blocks[:, 8:], 16, 4) | _fields(blocks[:, 4:8], 1, 1) << 4, _half(blocks, 0), _half(blocks, 2)


def _q8_0(blocks: torch.Tensor) -> _Parts:
    return blocks[:, 2:] ^ 0x80, _half(blocks, 0), None


def _q4_k(blocks: torch.Tensor) -> _Parts:
    # Twelve bytes hold eight 6-bit scales and eight minimums. The last four of each borrow the first four's top bits.
    scales, minimums, rest = blocks[:, 4:16].split(4, 1)
    scales = torch.cat([scales & 63, rest & 15 | scales >> 6 << 4], 1)
    minimums = torch.cat([minimums & 63, rest >> 4 | minimums >> 6 << 4], 1)
    return _fields(blocks[:, -128:], 32, 4), _half(blocks, 0) * scales, -_half(blocks, 2) * minimums


def _q5_k(blocks: torch.Tensor) -> _Parts:
    codes, scales, minimums = _q4_k(blocks)
    return codes | _fields(blocks[:, 16:48], 32, 1) << 4, scales, minimums


def _q6_k(blocks: torch.Tensor) -> _Parts:
    codes = _fields(blocks[:, :128], 64, 4) | _fields(blocks[:, 128:192], 32, 2) << 4
    return codes, _half(blocks, 208) * blocks[:, 192:208].view(torch.int8), None


FORMATS: dict[str, tuple[int, int, Callable[[torch.Tensor], _Parts]]] = {
    "Q4_0": (4, 18, _q4_0),
    "Q4_1": (4, 20, _q4_1),
    "Q5_0": (5, 22, _q5_0),
    "Q5_1": (5, 24, _q5_1),
    "Q8_0": (8, 34, _q8_0),
    "Q4_K": (4, 144, _q4_k),
    "Q5_K": (5, 176, _q5_k),
    "Q6_K": (6, 210, _q6_k),
}
"""By ggml's name: the bits of a code, the bytes of a block, and its reader."""


def read_blocks(data: torch.Tensor, kind: str) -> QuantizedRows:
    """`data` is `[rows, bytes]`."""
    bits, block_bytes, read = FORMATS[kind]
    codes, scales, minimums = read(data.reshape(-1, block_bytes))
    codes, scales = codes.reshape(len(data), -1), scales.view(len(data), -1).half()
    offsets = None if minimums is None else (minimums.view_as(scales) + scales.float() * (1 << bits - 1)).half()
    width = codes.shape[1]
    return QuantizedRows(bits, width // scales.shape[1], width, pack_codes(codes, bits), scales, offsets)
