"""Replays tokens through a guide to inspect its masks, without a model."""

from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from maskwright.doctor.experiments import Candidate
from maskwright.guided.masks import allowed
from maskwright.guided.protocol import Guide


def walk(guide: Guide, tokens: Sequence[Candidate]) -> Iterator[NDArray[np.bool_]]:
    """Yields the unpacked token mask before each of `tokens`, until one is unknown or rejected."""
    try:
        matcher = guide.matcher()
        for token in tokens:
            yield allowed(matcher.mask())
            if token.id is None or not matcher.advance(token.id):
                return
    except Exception:  # a faulty backend may raise anything; the replay already reports that
        return
