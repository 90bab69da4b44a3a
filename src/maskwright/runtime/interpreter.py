"""Tunes the GIL and the garbage collector for a process whose threads must all answer quickly."""

import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager

_SWITCH_INTERVAL_S = 0.0002
"""A step acquires the GIL hundreds of times. At the default 5 ms, one busy thread would slow a step to a second."""


@contextmanager
def tuned_for_serving() -> Iterator[None]:
    """Enter after loading the model. It freezes live objects: a full collection over torch's pauses for 0.3 s."""
    interval = sys.getswitchinterval()
    sys.setswitchinterval(_SWITCH_INTERVAL_S)
    gc.collect()
    gc.freeze()
    try:
        yield
    finally:
        gc.unfreeze()
        sys.setswitchinterval(interval)
