"""Child processes that never outlive their parent.

A child is a fresh interpreter, since forking a process with threads is unsafe, and `multiprocessing`
would run the user's main script again.
"""

import fcntl
import importlib
import os
import signal
import subprocess
import sys
import weakref
from collections.abc import Callable, Mapping
from multiprocessing.connection import Connection, Pipe

_MAIN = f"import sys; sys.path[:] = sys.argv[4:]; from {__name__} import _enter; _enter(*sys.argv[1:4])"


class Child:
    """Runs the module-level function `main` with the other end of `channel`. Killed when garbage-collected."""

    def __init__(self, main: Callable[[Connection], None], env: Mapping[str, str], is_silent: bool = False) -> None:
        self.channel, theirs = Pipe()
        with theirs:
            self.process = subprocess.Popen(
                [
                    sys.executable,
                    "-c",
                    _MAIN,
                    main.__module__,
                    main.__name__,
                    str(theirs.fileno()),
                    *map(str, sys.path),
                ],
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL if is_silent else None,
                pass_fds=[theirs.fileno()],
                env={**os.environ, **env},
                process_group=0,  # Ctrl-C reaches only the parent, which may still drain its requests
            )
        self.kill = weakref.finalize(self, _end, self.process)


def _end(process: subprocess.Popen[bytes]) -> None:
    with process:
        process.kill()


def _enter(module: str, name: str, descriptor: str) -> None:
    # When the parent dies, our stdin closes and Linux sends SIGIO. That kills us even while a library holds the GIL.
    signal.signal(signal.SIGIO, signal.SIG_DFL)
    fcntl.fcntl(0, fcntl.F_SETOWN, os.getpid())
    fcntl.fcntl(0, fcntl.F_SETFL, fcntl.fcntl(0, fcntl.F_GETFL) | os.O_ASYNC)
    getattr(importlib.import_module(module), name)(Connection(int(descriptor)))
