"""Which failures of a compile worker are the constraint's fault, and which are the machine's."""

import errno
import os
import resource
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from unittest.mock import Mock

import pytest
from backends import scripted
from support.guides import BYTES, accepts

import maskwright as mw
from maskwright.guided.backends import offload, outlines, worker
from maskwright.guided.backends.settings import CompileSettings
from maskwright.guided.errors import CompilerUnavailable, blaming
from maskwright.metrics import Metrics
from maskwright.runtime import GuidedOptions
from maskwright.runtime.guides import Guides

ALLOCATIONS = ["allocate", "map", "abort", "throw"]

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="the memory limit needs Linux")


def start(adapter=scripted.Adapter, **settings):
    return closing(worker.Workers("acme", adapter, BYTES, CompileSettings(**settings)))


def failing_with(number):
    def fail(*_, **__):
        raise OSError(number, os.strerror(number))

    return fail


def unavailable(cause):
    return pytest.raises(CompilerUnavailable, match=f"{cause}.*try again")


@pytest.fixture
def workers():
    with start(memory_bytes=256 << 20) as workers:
        yield workers


def test_the_error_has_a_code_and_is_no_constraint_error():
    assert CompilerUnavailable.code == "compiler_unavailable" and not issubclass(CompilerUnavailable, ValueError)


@pytest.mark.parametrize("name", ["SIGKILL", "SIGTERM", "SIGINT"])
def test_a_worker_that_is_killed_is_unavailable_and_replaced(workers, name):
    with unavailable(f"killed by {name}"):
        workers.build(["kill", signal.Signals[name]])
    assert workers.build(["succeed"]) == b"built"


@pytest.mark.parametrize("source", [["kill", signal.SIGSEGV], ["kill", signal.SIGABRT], ["exit", 1]])
def test_a_crash_is_the_constraints_fault(workers, source):
    with pytest.raises(mw.ConstraintError, match="crashed"):
        workers.build(source)


@linux_only
@pytest.mark.parametrize("way", ALLOCATIONS)
def test_one_allocation_past_our_limit_is_the_constraints_fault(workers, way):
    with pytest.raises(mw.ConstraintError, match="more than 256 MiB"):
        workers.build([way, scripted.HUGE])


@linux_only
@pytest.mark.parametrize(
    ("way", "kind"), [*((way, resource.RLIMIT_AS) for way in ALLOCATIONS), ("allocate", resource.RLIMIT_DATA)]
)
def test_memory_refused_below_our_limit_is_the_machines_fault(workers, way, kind):
    workers.wait_until_warm()
    scripted.lower_rlimit(workers._idle[0].process.pid, kind)
    assert workers.build([way, 1 << 20]) == b"built"
    with unavailable("memory"):
        workers.build([way, 64 << 20])
    assert workers.build([way, 64 << 20]) == b"built"


@linux_only
def test_an_inherited_memory_limit_is_the_machines_fault():
    with start(memory_bytes=scripted.HUGE) as workers:
        resource.prlimit(workers._idle[0].process.pid, resource.RLIMIT_AS, (4 << 30, 4 << 30))  # before its setup
        with unavailable("memory"):
            workers.build(["allocate", 8 << 30])


@linux_only
@pytest.mark.parametrize(("way", "cause"), [("lose_memory", "memory"), ("lose_files", "Too many open files")])
def test_a_shortage_that_begins_during_the_compile(workers, way, cause):
    [first] = workers._idle
    with unavailable(cause):
        workers.build([way])
    assert workers.build(["succeed"]) == b"built" and not first.is_alive


@pytest.mark.parametrize(
    ("adapter", "cause"), [(scripted.RaisesAtStart, "Too many open files"), (scripted.DiesAtStart, "SIGABRT")]
)
def test_a_worker_that_fails_at_start(adapter, cause):
    with start(adapter) as workers, unavailable(f"did not start.*{cause}"):
        workers.build(["succeed"])


def test_a_worker_that_is_not_ready_in_time(workers, monkeypatch):
    monkeypatch.setattr(worker, "_START_TIMEOUT_S", 0)
    workers._idle[0].process.send_signal(signal.SIGSTOP)
    with unavailable("not ready after"):
        workers.build(["succeed"])


@pytest.mark.parametrize("number", [errno.EMFILE, errno.ENOMEM, errno.EAGAIN])
def test_a_backend_whose_worker_cannot_be_started(monkeypatch, number):
    monkeypatch.setattr(subprocess, "Popen", failing_with(number))
    with unavailable(os.strerror(number)):
        mw.load_backend("outlines", BYTES)


def test_a_library_that_cannot_be_imported_for_lack_of_files(monkeypatch):
    monkeypatch.setattr(outlines.Adapter, "__init__", failing_with(errno.EMFILE))
    with unavailable("Too many open files"):
        mw.load_backend("outlines", BYTES)


def test_a_replacement_that_cannot_be_started_fails_the_next_compile(monkeypatch):
    with start(timeout_s=0.5) as workers:
        with monkeypatch.context() as patch:
            patch.setattr(subprocess, "Popen", failing_with(errno.EAGAIN))
            with pytest.raises(mw.ConstraintError, match="took more than"):
                workers.build(["hang"])
            with unavailable("could not be started"):
                workers.build(["succeed"])
        workers._settings = CompileSettings()
        assert workers.build(["succeed"]) == b"built"


def test_closing_is_not_taken_for_a_kill_from_outside(tmp_path):
    with ThreadPoolExecutor() as threads, start(timeout_s=600) as workers:
        running = threads.submit(workers.build, ["hang", tmp_path / "started"])
        while not ((tmp_path / "started").exists() or running.done()):
            time.sleep(0.01)
    with pytest.raises(mw.ConstraintError, match="was closed"):
        running.result()


@pytest.mark.parametrize("number", [errno.EMFILE, errno.ENFILE, errno.ENOMEM])
def test_a_shortage_is_not_blamed_on_the_constraint(number):
    with unavailable(os.strerror(number)) as inner, blaming("acme"):
        failing_with(number)()
    with pytest.raises(CompilerUnavailable) as outer, blaming("other"):
        raise inner.value
    assert outer.value is inner.value


def test_another_os_error_is_blamed_on_the_constraint():
    with pytest.raises(mw.ConstraintError, match="No such file"), blaming("acme"):
        failing_with(errno.ENOENT)()


@pytest.mark.parametrize("name", ["outlines", "native"])
def test_the_failure_is_not_cached(monkeypatch, name):
    constraint = mw.Regex("a")
    monkeypatch.setattr(offload, "quickly", Mock(side_effect=offload.NotQuick))  # native then uses its worker
    with closing(Guides(BYTES, 1 << 20, CompileSettings(), Metrics())) as guides:
        with monkeypatch.context() as patch:
            patch.setattr(subprocess, "Popen", failing_with(errno.EMFILE))
            with unavailable("could not be started"):
                guides.get(name, constraint, GuidedOptions()).result()
        assert accepts(guides.get(name, constraint, GuidedOptions()).result(), "a")
