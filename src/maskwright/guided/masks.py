"""Token bitmasks."""

from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

Mask = NDArray[np.int32]
"""Token `t` is bit `t % 32` of word `t // 32`."""


def mask_of(tokens: Iterable[int], size: int) -> Mask:
    """Returns the mask that allows only `tokens`, for a vocabulary of `size` tokens."""
    return edited(np.zeros(-(-size // 32), np.int32), allow=tokens)


def edited(mask: Mask, allow: Iterable[int] = (), refuse: Iterable[int] = ()) -> Mask:
    """A copy of `mask` with some tokens set and others cleared."""
    bits = allowed(mask)
    bits[np.fromiter(allow, np.int64)] = True
    bits[np.fromiter(refuse, np.int64)] = False
    return np.packbits(bits, bitorder="little").view(np.int32)


def allowed(mask: Mask, size: int | None = None) -> NDArray[np.bool_]:
    """Unpacks `mask` to one boolean per token."""
    return np.unpackbits(np.ascontiguousarray(mask).view(np.uint8), count=size, bitorder="little").view(np.bool_)


def allows_any(mask: Mask, tokens: NDArray[np.int64]) -> bool:
    return bool(((mask[tokens >> 5] >> (tokens & 31)) & 1).any())
