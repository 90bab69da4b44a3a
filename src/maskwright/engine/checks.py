"""Parameter validation. Each check raises `InvalidParameter` with the field's name."""

import math
from collections.abc import Collection
from numbers import Integral, Real
from typing import TypeGuard

from maskwright.engine.errors import InvalidParameter


def is_integer(value: object) -> TypeGuard[int]:
    """True also for numpy's integers, but not for a bool."""
    return type(value) is int or (isinstance(value, Integral) and not isinstance(value, bool))


def check_number(name: str, value: object, low: float, high: float = math.inf, *, open_low: bool = False) -> None:
    """Requires a finite number in `[low, high]`, or in `(low, high]` with `open_low`."""
    if isinstance(value, Real) and not isinstance(value, bool):
        above_low = not value <= low if open_low else not value < low
        if above_low and value <= high and value < math.inf:
            return
    bounds = f"above {low}" if open_low else f"at least {low}"
    if high < math.inf:
        bounds += f" and at most {high}"
    raise InvalidParameter(name, f"{name} must be a number {bounds}, not {value!r}")


def check_integer(name: str, value: object, low: int, high: int | None = None) -> None:
    """Requires an integer from `low` to `high`."""
    if is_integer(value) and low <= value and (high is None or value <= high):
        return
    bounds = f"of at least {low}" if high is None else f"from {low} to {high}"
    raise InvalidParameter(name, f"{name} must be an integer {bounds}, not {value!r}")


def check_option(name: str, value: object, options: Collection[str]) -> None:
    """Requires one of `options`."""
    if not isinstance(value, str) or value not in options:
        raise InvalidParameter(name, f"{name} must be one of {', '.join(options)}, not {value!r}")
