"""Worker processes that compile constraints under a time limit and a memory limit.

Threads cannot do this: the libraries hold the GIL, cannot be interrupted, or abort when memory runs out.
"""

import errno
import mmap
import os
import resource
import signal
import subprocess
import sys
import threading
import weakref
from contextlib import suppress
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from maskwright.guided.backends.settings import CompileSettings
from maskwright.guided.errors import CompilerUnavailable, ConstraintError, blaming, raise_if_unavailable
from maskwright.guided.vocabulary import Vocabulary
from maskwright.processes import Child

_START_TIMEOUT_S = 180  # importing torch from a cold disk is slow, and is not the constraint's fault
_EXIT_TIMEOUT_S = 30
_MAX_IDLE = 2
_NICENESS = 5  # a quarter of a contended core: the engine has priority, but compiles do not starve
_MAX_RESULT_BYTES = 128 << 20  # loading it holds the GIL for about 4 ms a megabyte
_PROBE_MARGIN_BYTES = 1 << 20  # what Python may map while the probe runs
_EXIT_MEMORY_SHORT = os.EX_TEMPFAIL
_CRASH_SIGNALS = (signal.SIGABRT, signal.SIGBUS, signal.SIGFPE, signal.SIGILL, signal.SIGSEGV, signal.SIGTRAP)
"""The signals that a process brings on itself. Any other comes from outside."""


class Workers:
    """A thread-safe pool that keeps one worker warm, and starts another when all are busy."""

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
        """Runs the adapter's `build(source)` in a worker, within the time and memory limits.

        Raises `ConstraintError` if the constraint is at fault, and `CompilerUnavailable` if the machine is.
        """
        worker = self._take()
        try:
            answer = self._ask(worker, source)
        except BaseException:
            worker.kill()
            worker.channel.close()
            # A replacement that cannot start must not hide this error. The next compile starts one.
            with self._lock, suppress(CompilerUnavailable):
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
        """Kills all workers, which fails the running compiles."""
        with self._lock:
            self._is_closed = True
            for worker in list(self._all):
                worker.kill()

    def _start(self) -> "_Worker":
        try:
            worker = _Worker()
        except OSError as error:
            raise self._unavailable(f"its worker could not be started: {error.strerror}") from error
        self._all.add(worker)
        return worker

    def _take(self) -> "_Worker":
        with self._lock:
            self._check_open()
            self._idle = sorted((each for each in self._idle if each.is_alive), key=lambda each: each.is_ready)
            return self._idle.pop() if self._idle else self._start()

    def _check_open(self) -> None:
        if self._is_closed:
            raise ConstraintError(f"the {self._name} backend was closed")

    def _unavailable(self, cause: str) -> CompilerUnavailable:
        return CompilerUnavailable.because(self._name, cause)

    def _set_up(self, worker: "_Worker") -> None:
        try:
            worker.channel.send(self._setup)
            failure = worker.receive(_START_TIMEOUT_S)
        except TimeoutError:
            failure = f"it was not ready after {_START_TIMEOUT_S} s"
        except (EOFError, OSError) as error:
            failure = f"it {_describe_exit(self._exit_status(worker, error))}"
        if failure is not None:
            raise self._unavailable(f"its worker did not start: {failure}")
        worker.is_ready = True

    def _ask(self, worker: "_Worker", source: Any) -> bytes | ConstraintError:
        if not worker.is_ready:
            self._set_up(worker)
        limits, is_memory_short = self._settings, False
        try:
            worker.channel.send(source)
            is_memory_short = worker.receive(limits.timeout_s)
            answer = worker.receive(limits.timeout_s)
        except TimeoutError:
            reason = f"took more than {limits.timeout_s:g} s to compile this, and was stopped"
        except (EOFError, OSError) as error:
            status = self._exit_status(worker, error)
            # Rust and C++ abort when an allocation fails.
            if status == _EXIT_MEMORY_SHORT or (status == -signal.SIGABRT and is_memory_short):
                raise self._unavailable("the system refused its worker more memory") from error
            if status < 0 and -status not in _CRASH_SIGNALS:
                raise self._unavailable(f"its worker {_describe_exit(status)}") from error
            reason = f"crashed, or needed more than {limits.memory_bytes >> 20} MiB, while compiling this"
        else:
            if isinstance(answer, CompilerUnavailable):
                raise answer
            return answer
        advice = "simplify the constraint" + ("" if self._name == "native" else ", or use the native backend")
        raise ConstraintError(f"{self._name} {reason}: {advice}")

    def _exit_status(self, worker: "_Worker", error: Exception) -> int:
        """The return code of a worker whose channel failed with `error`. Raises if the cause is on our side."""
        self._check_open()  # `close` sends SIGKILL, as the OOM killer does
        raise_if_unavailable(self._name, error)
        try:
            return worker.process.wait(_EXIT_TIMEOUT_S)
        except subprocess.TimeoutExpired:
            raise self._unavailable("the connection to its worker broke") from error


class _Worker(Child):
    def __init__(self) -> None:
        env = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1", "RUST_BACKTRACE": "0"}
        super().__init__(serve, env, is_silent=True)  # libraries quote the constraint on standard error
        self.is_ready = False

    @property
    def is_alive(self) -> bool:
        return self.process.poll() is None

    def receive(self, timeout_s: float) -> Any:
        if not self.channel.poll(timeout_s):
            raise TimeoutError
        return self.channel.recv()


def _describe_exit(status: int) -> str:
    if status >= 0:
        return f"exited with status {status}"
    names = {each.value: each.name for each in signal.Signals}
    return f"was killed by {names.get(-status, f'signal {-status}')}"


def serve(channel: Connection) -> None:
    """The worker's main loop. It ends when the parent hangs up or memory runs out.

    It answers the setup with None or the reason that it failed. It answers each source twice: first with whether
    memory is short, since it cannot say so after an abort, and then with the result or the error.
    """
    os.nice(_NICENESS)
    try:
        name, adapter_type, tokens, stop_ids, memory_bytes = channel.recv()
        sys.modules.update(dict.fromkeys(adapter_type.needless_imports))
        adapter = adapter_type(Vocabulary(tokens, stop_ids))
    except Exception as error:
        channel.send(f"{type(error).__name__}: {error}".removesuffix(": "))
        return
    limit = _limit_memory(memory_bytes)
    channel.send(None)
    with suppress(MemoryError):
        while True:
            source = channel.recv()
            channel.send(limit is not None and _is_memory_short(limit))
            channel.send(_build(name, adapter, source))
    os._exit(_EXIT_MEMORY_SHORT if limit is None or _is_memory_short(limit) else 1)


def _build(name: str, adapter: Any, source: Any) -> bytes | ConstraintError | CompilerUnavailable:
    try:
        with blaming(name):
            built: bytes = b"" if source is None else adapter.build(source)
            if len(built) > _MAX_RESULT_BYTES:
                raise ValueError(f"its tables would take more than {_MAX_RESULT_BYTES >> 20} MiB")
        return built
    except (ConstraintError, CompilerUnavailable) as error:
        cause = error.__cause__
        if getattr(cause, "errno", None) == errno.ENOMEM or str(cause).strip() == "std::bad_alloc":  # XGrammar's form
            raise MemoryError from None  # `serve` decides whose limit it was
        return error


def _limit_memory(extra_bytes: int) -> int | None:
    """Lets the address space grow by `extra_bytes`. Returns that limit, or None where the platform has none."""
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    limit = None
    with suppress(OSError, ValueError):  # not Linux, or a lower hard limit was inherited
        limit = _address_space_bytes() + extra_bytes
        resource.setrlimit(resource.RLIMIT_AS, (limit, limit))
    return limit


def _is_memory_short(limit: int) -> bool:
    """Whether the system would refuse memory well below `limit`, by an inherited rlimit or its commit limit.

    The memory in use cannot tell, since one huge allocation fails at `limit` while little is in use. So this maps
    most of what `limit` leaves, and touches none of it.
    """
    try:
        size = (limit - _address_space_bytes()) * 7 // 8 - _PROBE_MARGIN_BYTES
        if size > 0:
            mmap.mmap(-1, size, mmap.MAP_PRIVATE).close()
    except OSError:
        return True
    return False


def _address_space_bytes() -> int:
    return int(Path("/proc/self/statm").read_bytes().split()[0]) * resource.getpagesize()
