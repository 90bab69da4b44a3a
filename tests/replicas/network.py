"""A network that has only loopback, and a record of where its programs connect. Ray is started nowhere else."""

import os
import re
import socket
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

from support.programs import lacking, program

_OUTER = "MASKWRIGHT_TEST_OUTER_NETWORK"
_ONLY_LOOPBACK = "import socket; names = [name for _, name in socket.if_nameindex()]; assert names == ['lo'], names"
_OWN_ADDRESSES = ("127.0.0.1", "::1", "::ffff:127.0.0.1")


def run_inside(*arguments):
    """Runs Python in a new network namespace. Without one, the test skips or fails as `lacking` decides."""
    if sys.platform != "linux":
        lacking("needs Linux's network namespaces")
    enter = [program("unshare"), "--map-root-user", "--net", "sh", "-c", '"$0" link set lo up && exec "$@"']
    enter += [program("ip", "/usr/sbin/ip", "/sbin/ip"), sys.executable]
    trial = subprocess.run([*enter, "-c", _ONLY_LOOPBACK], capture_output=True, text=True)
    if trial.returncode:
        lacking(f"cannot make a network namespace with only loopback: {trial.stderr.strip()}")
    return subprocess.run([*enter, *arguments], env={**os.environ, _OUTER: _network()}, capture_output=True, text=True)


def is_inside():
    """Whether this process is in a namespace that `run_inside` made, with no way out."""
    is_new = _OUTER in os.environ and os.environ[_OUTER] != _network()
    return is_new and [name for _, name in socket.if_nameindex()] == ["lo"]


def others_inside():
    """The ids of the other living processes in the namespace, all of which this one started."""
    assert is_inside()
    found = set()
    for folder in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            if _network(folder.name) == _network():
                found.add(int(folder.name))
    return found - {os.getpid()}


def tracing(trace):
    """Put before a command, it notes the connects of all its processes. The command keeps the process's id."""
    # strace stops a thread at every call until it makes one that is traced, and set_robust_list is a thread's first.
    calls = ["--seccomp-bpf", "--trace=connect,set_robust_list", "--signal=none"]
    return [program("strace"), "-DD", "-f", "-qq", *calls, "-o", trace]


def calls_out(trace):
    """The traced addresses other than our own, with name servers wherever they are."""
    calls = re.findall(r'sin6?_port=htons\((\d+)\)[^"\n]*"([^"]+)"', trace.read_text())
    assert calls, "the trace saw nothing"
    return {address for port, address in calls if address not in _OWN_ADDRESSES or port == "53"}


def _network(process="self"):
    return os.readlink(f"/proc/{process}/ns/net")
