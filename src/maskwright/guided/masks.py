"""Token bitmasks."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from maskwright.guided import core

Mask = NDArray[np.int32]
"""Token `t` is bit `t % 32` of word `t // 32`."""


def fill_bitmask(
    matchers: Sequence[Any],
    bitmask: Any,
    rows: Sequence[int] | None = None,
    budgets: Sequence[int | None] | None = None,
) -> None:
    """Writes each native matcher's mask into a row of `bitmask`, with the GIL released.

    `bitmask` is a contiguous 2-D int32 array or CPU tensor. `rows` default to 0, 1, 2 and so on. A matcher that has a
    budget writes `mask_within(budget)`. Bits past the vocabulary are cleared, and other rows are not touched.
    """
    core.fill_bitmask(matchers, bitmask, rows, budgets)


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
