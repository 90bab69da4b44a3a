"""An adapter that fails on request. Compile workers import it, so it is not in a test module."""

import errno
import mmap
import os
import resource
import signal
from pathlib import Path

HUGE = 1 << 40


def lower_rlimit(pid, kind=resource.RLIMIT_AS):
    """Leaves the process 16 MiB more address space or data than it has."""
    fields = Path(f"/proc/{pid}/statm").read_text().split()
    limit = int(fields[0 if kind == resource.RLIMIT_AS else 5]) * resource.getpagesize() + (16 << 20)
    resource.prlimit(pid, kind, (limit, limit))


class Adapter:
    """A source is the name of one of its methods, and the method's arguments."""

    needless_imports = ()

    def __init__(self, vocabulary):
        pass

    def build(self, source):
        getattr(self, source[0])(*source[1:])
        return b"built"

    def succeed(self):
        pass

    def kill(self, number):
        os.kill(os.getpid(), number)
        signal.pause()

    def exit(self, status):
        os._exit(status)

    def hang(self, marker=os.devnull):
        Path(marker).write_text("")
        signal.pause()

    def allocate(self, size):
        bytearray(size)

    def map(self, size):
        mmap.mmap(-1, size, mmap.MAP_PRIVATE)

    def abort(self, size):
        """Allocates as Rust does."""
        try:
            bytearray(size)
        except MemoryError:
            os.abort()

    def throw(self, size):
        """Allocates as XGrammar does."""
        try:
            bytearray(size)
        except MemoryError:
            raise RuntimeError("std::bad_alloc") from None

    def lose_memory(self):
        lower_rlimit(os.getpid())
        bytearray(64 << 20)

    def lose_files(self):
        resource.setrlimit(resource.RLIMIT_NOFILE, (3, 3))
        Path(os.devnull).read_bytes()


class RaisesAtStart(Adapter):
    def __init__(self, vocabulary):
        raise OSError(errno.EMFILE, os.strerror(errno.EMFILE))


class DiesAtStart(Adapter):
    def __init__(self, vocabulary):
        os.abort()
