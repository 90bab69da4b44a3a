"""The limits on a compile in a worker, and the disk cache for its result."""

import math
from dataclasses import dataclass

from maskwright.fsm_cache import DiskCache


@dataclass(frozen=True)
class CompileSettings:
    timeout_s: float = 20.0
    memory_bytes: int = 2 << 30
    """In addition to the worker's idle address space."""
    disk: DiskCache | None = None

    def __post_init__(self) -> None:
        if not 0 < self.timeout_s < math.inf:
            raise ValueError(f"the compile time-out is a number of seconds above 0, not {self.timeout_s!r}")
