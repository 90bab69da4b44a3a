"""Looks into a guide without a model."""

from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from maskwright.doctor.experiments import Candidate
from maskwright.guided.protocol import Guide, Mask


def allowed(mask: Mask, size: int | None = None) -> NDArray[np.bool_]:
    """For each token, whether `mask` has it."""
    return np.unpackbits(np.ascontiguousarray(mask).view(np.uint8), count=size, bitorder="little").astype(bool)


def walk(guide: Guide, tokens: Sequence[Candidate]) -> Iterator[NDArray[np.bool_]]:
    """What `guide` allows before each of `tokens`, as far as it can follow them."""
    try:
        matcher = guide.matcher()
        for token in tokens:
            yield allowed(matcher.mask())
            if token.id is None or not matcher.advance(token.id):
                return
    except Exception:  # a faulty backend may raise anything, and its replay has told of that
        return
