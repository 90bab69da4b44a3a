"""How many threads a forward pass gets on a CPU.

Each operation ends at a barrier. So one thread that waits for a core stalls them all, hundreds of times in a step, and
one thread too many is far slower than one too few.
"""

import math
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from time import monotonic, process_time
from typing import NamedTuple

import psutil
import torch

_INTERVAL_S = 0.25
_SLACK = 0.3
"""The share of a core that others may take before it counts as theirs."""


def default_threads(root: Path = Path("/")) -> int:
    """torch's own count, which follows `OMP_NUM_THREADS`, within the affinity mask and the cgroup's CPU quota."""
    return max(1, int(min(torch.get_num_threads(), len(_own_cpus()), *_cpu_quotas(root))))


def _own_cpus() -> set[int]:
    return os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else set(range(os.cpu_count() or 1))


def _cpu_quotas(root: Path) -> Iterator[float]:
    """The quota of this process's cgroup and of each above it, in CPUs. A container sees its own as the root."""
    if not (listing := root / "proc/self/cgroup").exists():
        return
    for line in listing.read_text().splitlines():
        _, controllers, path = line.split(":", 2)
        names = ("cpu.cfs_quota_us", "cpu.cfs_period_us") if controllers else ("cpu.max",)  # cgroup v1, or v2
        own = Path(path.lstrip("/"))
        for group in (own, *own.parents):
            with suppress(OSError, ValueError):  # no such controller, or "max"
                folder = root / "sys/fs/cgroup" / controllers / group
                quota, period = map(int, " ".join((folder / name).read_text() for name in names).split())
                if quota > 0:
                    yield quota / period


class CpuLoad(NamedTuple):
    """Seconds since some start. The difference of two, divided by its `wall`, is in cores."""

    wall: float
    own: float
    waiting: float
    """What this process's threads have spent in the kernel's run queues. Only Linux tells."""
    idle: float
    """Of the CPUs in the affinity mask."""

    @classmethod
    def read(cls) -> "CpuLoad":
        waiting, cpus = 0.0, _own_cpus()
        for path in Path("/proc/self/task").glob("*/schedstat"):
            with suppress(OSError):  # the thread has ended
                waiting += int(path.read_text().split()[1]) / 1e9
        times = enumerate(psutil.cpu_times(percpu=True))
        idle = sum(each.idle + getattr(each, "iowait", 0) for cpu, each in times if cpu in cpus)
        return cls(monotonic(), process_time(), waiting, idle)


def fitting_threads(threads: int, before: CpuLoad, after: CpuLoad) -> int:
    """Gives up a thread for each that had to wait, and takes the cores that were idle."""
    _, own, waiting, idle = ((new - old) / (after.wall - before.wall) for old, new in zip(before, after, strict=True))
    if waiting > _SLACK:
        return max(1, threads - math.ceil(waiting - _SLACK))
    # Between requests, the cores of our own threads are among the idle ones.
    return max(threads, math.floor(min(own, threads) + idle + _SLACK))


class ThreadGovernor:
    """Sets torch's thread count for the calling thread: at most `limit`, and fewer while other work takes cores."""

    def __init__(self, limit: int) -> None:
        self._limit = self._threads = limit
        self._original = torch.get_num_threads()
        self._load = CpuLoad.read()
        torch.set_num_threads(limit)

    def adjust(self) -> None:
        """Call it between steps."""
        if self._limit > 1 and monotonic() - self._load.wall > _INTERVAL_S:
            before, self._load = self._load, CpuLoad.read()
            if (threads := min(self._limit, fitting_threads(self._threads, before, self._load))) != self._threads:
                torch.set_num_threads(threads)
                self._threads = threads

    def close(self) -> None:
        torch.set_num_threads(self._original)  # threads that start later inherit the last count that was set
