"""Sets Python up for a process in which the engine's thread runs beside the server's."""

import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager

_SWITCH_INTERVAL_S = 0.0002
"""A step takes the GIL hundreds of times. At Python's 5 ms, one busy thread beside it makes that a second."""


@contextmanager
def tuned_for_serving() -> Iterator[None]:
    """Enter it once the model is loaded: a full collection that walks torch's objects stops all for 0.3 s."""
    interval = sys.getswitchinterval()
    sys.setswitchinterval(_SWITCH_INTERVAL_S)
    gc.collect()
    gc.freeze()
    try:
        yield
    finally:
        gc.unfreeze()
        sys.setswitchinterval(interval)
