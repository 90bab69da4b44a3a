"""Processes that compile for a backend, so that a compile can be stopped.

A thread would not do: these libraries hold the GIL, or cannot be interrupted, or abort when memory runs out.
"""

import os
import resource
import sys
import threading
import weakref
from contextlib import suppress
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from maskwright.guided.backends.settings import CompileSettings
from maskwright.guided.errors import ConstraintError, blaming
from maskwright.guided.vocabulary import Vocabulary
from maskwright.processes import Child

_START_TIMEOUT_S = 180  # importing torch from a cold disk is slow, and is not the constraint's fault
_MAX_IDLE = 2
_NICENESS = 5  # a quarter of a busy core: the engine comes first, and yet a compile ends
_MAX_RESULT_BYTES = 128 << 20  # loading it holds the GIL for about 4 ms a megabyte


class Workers:
    """Keeps a worker warm, and starts another for a compile that finds all busy. Safe to call from any thread."""

    def __init__(self, name: str, adapter: type, vocabulary: Vocabulary, settings: CompileSettings) -> None:
        self._name = name
        self._settings = settings
        self._setup = (name, adapter, vocabulary.tokens, vocabulary.stop_ids, settings.memory_bytes)
        self._lock = threading.Lock()
        self._all: weakref.WeakSet[_Worker] = weakref.WeakSet()
        self._idle: list[_Worker] = []
        self._is_closed = False
        self._idle.append(self._start())

    def build(self, source: Any) -> bytes:
        """The adapter's `build(source)`, within the limits."""
        worker = self._take()
        try:
            answer = self._ask(worker, source)
        except BaseException:
            worker.kill()
            with self._lock:
                if not self._idle and not self._is_closed:
                    self._idle.append(self._start())
            raise
        with self._lock:
            if len(self._idle) < _MAX_IDLE:
                self._idle.append(worker)
        if isinstance(answer, ConstraintError):
            raise answer
        return answer

    def wait_until_warm(self) -> None:
        self.build(None)

    def close(self) -> None:
        """Ends all workers, and so the compiles that are running."""
        with self._lock:
            self._is_closed = True
            for worker in list(self._all):
                worker.kill()

    def _start(self) -> "_Worker":
        worker = _Worker()
        self._all.add(worker)
        return worker

    def _take(self) -> "_Worker":
        with self._lock:
            if self._is_closed:
                raise ConstraintError(f"the {self._name} backend was closed")
            self._idle = sorted((each for each in self._idle if each.is_alive), key=lambda each: each.is_ready)
            return self._idle.pop() if self._idle else self._start()

    def _ask(self, worker: "_Worker", source: Any) -> bytes | ConstraintError:
        if not worker.is_ready:
            try:
                worker.ask(self._setup, _START_TIMEOUT_S)
            except (EOFError, OSError) as error:
                raise ConstraintError(f"the process that compiles for {self._name} did not start") from error
            worker.is_ready = True
        limits = self._settings
        try:
            return worker.ask(source, limits.timeout_s)
        except TimeoutError:
            reason = f"took more than {limits.timeout_s:g} s to compile this, and was stopped"
        except (EOFError, OSError):
            reason = f"crashed, or needed more than {limits.memory_bytes >> 20} MiB, while compiling this"
        advice = "simplify the constraint" + ("" if self._name == "native" else ", or use the native backend")
        raise ConstraintError(f"{self._name} {reason}: {advice}")


class _Worker(Child):
    def __init__(self) -> None:
        env = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1", "RUST_BACKTRACE": "0"}
        super().__init__(serve, env, is_silent=True)  # libraries quote the constraint on standard error
        self.is_ready = False

    @property
    def is_alive(self) -> bool:
        return self.process.poll() is None

    def ask(self, message: Any, timeout_s: float) -> Any:
        self.channel.send(message)
        if not self.channel.poll(timeout_s):
            raise TimeoutError
        return self.channel.recv()


def serve(channel: Connection) -> None:
    """The worker's life. It ends with an `EOFError` if the parent hangs up, and a `MemoryError` at the limit."""
    os.nice(_NICENESS)
    name, adapter_type, tokens, stop_ids, memory_bytes = channel.recv()
    sys.modules.update(dict.fromkeys(adapter_type.needless_imports))
    adapter = adapter_type(Vocabulary(tokens, stop_ids))
    _limit_memory(memory_bytes)
    channel.send(None)
    while True:
        source = channel.recv()
        try:
            with blaming(name):
                built = b"" if source is None else adapter.build(source)
                if len(built) > _MAX_RESULT_BYTES:
                    raise ValueError(f"its tables would take more than {_MAX_RESULT_BYTES >> 20} MiB")
            channel.send(built)
        except ConstraintError as error:
            channel.send(error)


def _limit_memory(extra_bytes: int) -> None:
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    with suppress(OSError, ValueError):  # not Linux, or a lower limit holds already
        pages = int(Path("/proc/self/statm").read_text(encoding="ascii").split()[0])
        limit = pages * resource.getpagesize() + extra_bytes
        resource.setrlimit(resource.RLIMIT_AS, (limit, limit))
