"""A matrix of quantized weights, row by row.

A weight is `scale * (code - 2 ** (bits - 1)) + offset`, with a float16 scale and offset for each group of columns.
Each 32 codes of a row take `bits` words. Below 8 bits, four words hold the low nibbles of codes 0-15 and, above those,
of codes 16-31. The other words hold the high bits.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import reduce

import torch
from torch.nn.functional import pad

from maskwright.engine.cpu import _kernels, address

ROTATED_GROUP = 64
_HADAMARD = reduce(torch.kron, [torch.tensor([[1.0, 1.0], [1.0, -1.0]])] * 6)
_WEIGHTS_AT_ONCE = 1 << 19  # their float32 copy stays in cache


@dataclass(frozen=True)
class QuantizedRows:
    bits: int
    group_size: int
    width: int
    """The number of columns, without the padding to whole groups."""
    words: torch.Tensor
    scales: torch.Tensor
    offsets: torch.Tensor | None = None
    column_scales: torch.Tensor | None = None
    """If set, the weights are rotated: inputs must be multiplied by these, and each group by a Hadamard matrix."""

    def __len__(self) -> int:
        return len(self.words)

    def __getitem__(self, rows: torch.Tensor | slice) -> "QuantizedRows":
        offsets = None if self.offsets is None else self.offsets[rows]
        return replace(self, words=self.words[rows], scales=self.scales[rows], offsets=offsets)

    def is_like(self, other: "QuantizedRows") -> bool:
        """Whether the two can be joined."""
        if self.column_scales is None or other.column_scales is None:
            is_rotated_alike = self.column_scales is other.column_scales
        else:
            is_rotated_alike = self.column_scales.equal(other.column_scales)
        is_same_format = (self.bits, self.group_size) == (other.bits, other.group_size)
        return is_same_format and is_rotated_alike and (self.offsets is None) == (other.offsets is None)

    @staticmethod
    def join(parts: Sequence["QuantizedRows"]) -> "QuantizedRows":
        if len(parts) == 1:
            return parts[0]
        words, scales = torch.cat([part.words for part in parts]), torch.cat([part.scales for part in parts])
        offsets = [part.offsets for part in parts if part.offsets is not None]
        return replace(parts[0], words=words, scales=scales, offsets=torch.cat(offsets) if offsets else None)

    def dense(self) -> torch.Tensor:
        """The weights in float32."""
        levels = unpack_codes(self.words, self.bits).float().sub_(1 << self.bits - 1)
        groups = levels.unflatten(1, (-1, self.group_size)).mul_(self.scales[..., None])
        if self.offsets is not None:
            groups += self.offsets[..., None]
        if self.column_scales is None:
            return groups.flatten(1)[:, : self.width]
        return ((groups @ _HADAMARD).flatten(1) * self.column_scales)[:, : self.width]


def round_weights(weight: torch.Tensor, bits: int, input_scales: torch.Tensor | None = None) -> QuantizedRows:
    """Quantizes a matrix of any float dtype. Its inputs will be divided by `input_scales`, and its columns multiplied.

    Some activations are hundreds of times larger than the rest. Rotating both activations and weights by a Hadamard
    matrix spreads those out, and leaves the product unchanged.
    """
    width = weight.shape[1]
    groups = -(-width // ROTATED_GROUP)
    scaled = pad(torch.ones(width) if input_scales is None else input_scales, (0, -width % ROTATED_GROUP), value=1)
    scaled /= ROTATED_GROUP**0.5
    words = torch.empty(len(weight), groups * ROTATED_GROUP * bits // 32, dtype=torch.int32)
    scales = torch.empty(len(weight), groups)
    step = max(16, _WEIGHTS_AT_ONCE // width)
    for first in range(0, len(weight), step):
        some = slice(first, first + step)
        rows = weight[some].float().contiguous()
        codes = torch.empty(len(rows), groups * ROTATED_GROUP, dtype=torch.uint8)
        _kernels.round_weights(
            address(rows), len(rows), width, groups, address(scaled), bits, address(codes), address(scales[some])
        )
        words[some] = pack_codes(codes, bits)
    return QuantizedRows(bits, ROTATED_GROUP, width, words, scales.half(), None, 1 / (ROTATED_GROUP * scaled))


def pack_codes(codes: torch.Tensor, bits: int) -> torch.Tensor:
    """Packs `[rows, columns]` uint8 codes into words. Each operation works on the four bytes of a word at once."""
    words = codes.contiguous().view(torch.int32)
    if bits == 8:
        return words
    blocks = words.unflatten(1, (-1, 8))
    planes = [blocks[..., :4] & 0x0F0F0F0F | (blocks[..., 4:] & 0x0F0F0F0F) << 4]
    if bits > 4:
        high = (blocks >> 4 & 0x0F0F0F0F).unflatten(2, (bits - 4, -1)) << _high_shifts(bits)
        planes.append(high.sum(3, dtype=torch.int32))
    return torch.cat(planes, 2).flatten(1)


def unpack_codes(words: torch.Tensor, bits: int) -> torch.Tensor:
    if bits < 8:
        low, high = words.unflatten(1, (-1, bits)).tensor_split([4], 2)
        words = torch.cat([low, low >> 4], 2) & 0x0F0F0F0F
        if bits > 4:
            words |= (high[..., None] >> _high_shifts(bits) & ((1 << bits - 4) - 1) * 0x01010101).flatten(2) << 4
    return words.flatten(1).contiguous().view(torch.uint8)


def _high_shifts(bits: int) -> torch.Tensor:
    return torch.arange(0, 8, bits - 4, dtype=torch.int32)
