"""What another library's compile may cost, and where its result is kept."""

import math
from dataclasses import dataclass

from maskwright.fsm_cache import DiskCache


@dataclass(frozen=True)
class CompileSettings:
    timeout_s: float = 20.0
    memory_bytes: int = 2 << 30
    """On top of what the worker takes when it is idle."""
    disk: DiskCache | None = None

    def __post_init__(self) -> None:
        if not 0 < self.timeout_s < math.inf:
            raise ValueError(f"the compile time-out is a number of seconds above 0, not {self.timeout_s!r}")
