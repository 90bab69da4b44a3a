"""The deadline of the validation in progress."""

import time
from contextvars import ContextVar

_deadline: ContextVar[float] = ContextVar("deadline")


def allow(seconds: float) -> None:
    _deadline.set(time.monotonic() + seconds)


def time_left() -> float:
    left = _deadline.get() - time.monotonic()
    if left <= 0:
        raise TimeoutError
    return left
