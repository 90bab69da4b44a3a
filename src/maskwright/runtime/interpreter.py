"""Tunes the GIL and the garbage collector for a process whose threads must all answer quickly."""

import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager

_SWITCH_INTERVAL_S = 0.0002
"""A step acquires the GIL hundreds of times. At the default 5 ms, one busy thread would slow a step to a second."""
_HTTP_SWITCH_INTERVAL_S = 0.002
"""For a process without the step loop, where frequent switches between request threads would only cost time."""
_YOUNG_OBJECTS = 20_000
"""More than a step of a large batch allocates. At the default 700, its short-lived tuples would be collected as old."""


@contextmanager
def tuned_for_serving(has_engine: bool = True) -> Iterator[None]:
    """Enter after loading the model. It freezes live objects: a full collection over torch's pauses for 0.3 s."""
    interval, thresholds = sys.getswitchinterval(), gc.get_threshold()
    sys.setswitchinterval(_SWITCH_INTERVAL_S if has_engine else _HTTP_SWITCH_INTERVAL_S)
    gc.collect()
    gc.freeze()
    gc.set_threshold(_YOUNG_OBJECTS)
    try:
        yield
    finally:
        gc.set_threshold(*thresholds)
        gc.unfreeze()
        sys.setswitchinterval(interval)
