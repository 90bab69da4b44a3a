"""Limits, workers and the disk tier, mostly on Outlines, whose workers start fastest."""

import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import pytest
from support.guides import BYTES, accepts

import maskwright as mw
from maskwright.fsm_cache import DiskCache
from maskwright.guided.backends import enforcer_states, library
from maskwright.guided.backends.settings import CompileSettings
from maskwright.guided.backends.worker import Workers
from maskwright.guided.errors import blaming
from maskwright.metrics import Metrics
from maskwright.runtime import GuidedOptions
from maskwright.runtime.guides import Guides

EXPLOSIVE = "[ab]*a[ab]{40}"  # its automaton has 2**41 states

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")


def outlines(vocabulary=BYTES, **settings):
    return closing(mw.load_backend("outlines", vocabulary, CompileSettings(**settings)))


def state_of(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0]
    except OSError:
        return None


def wait_until(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.01)


@linux_only
@pytest.mark.parametrize(
    ("limit", "message"), [({"timeout_s": 0.5}, "more than 0.5 s"), ({"memory_bytes": 8 << 20}, "more than 8 MiB")]
)
def test_a_limit_ends_the_process_and_the_backend_goes_on(limit, message):
    with outlines(**limit) as backend:
        [pid] = (worker.process.pid for worker in backend.workers._all)
        with pytest.raises(mw.ConstraintError, match=message):
            backend.compile(mw.Regex(EXPLOSIVE))
        assert state_of(pid) is None
        assert accepts(backend.compile(mw.Regex("a")), "a")


def test_a_worker_is_reused_after_a_refusal_and_replaced_after_its_death():
    with outlines() as backend:
        [worker] = backend.workers._all
        with pytest.raises(mw.ConstraintError):
            backend.compile(mw.Regex("("))
        backend.compile(mw.Regex("a"))
        assert list(backend.workers._all) == [worker]
        worker.kill()
        assert accepts(backend.compile(mw.Regex("b")), "b")


@linux_only
def test_a_busy_worker_dies_with_its_parent():
    script = f"""
import maskwright as mw
backend = mw.load_backend("outlines", mw.Vocabulary([b"a", b"b", None], [2]))
backend.workers.wait_until_warm()
print(*(worker.process.pid for worker in backend.workers._all), flush=True)
backend.compile(mw.Regex({EXPLOSIVE!r}))
"""
    with subprocess.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE) as parent:
        pid = int(parent.stdout.readline())
        wait_until(lambda: int(Path(f"/proc/{pid}/statm").read_text().split()[1]) > 15_000)
        parent.kill()
    wait_until(lambda: state_of(pid) in (None, "Z"))


def test_slow_compiles_hold_up_no_other_backend_and_end_on_closing():
    with closing(Guides(BYTES, 1 << 20, CompileSettings(timeout_s=600), Metrics())) as guides:
        guides.backend("outlines")
        slow = [guides.get("outlines", mw.Regex(f"{EXPLOSIVE}{n}"), GuidedOptions()) for n in range(6)]
        assert accepts(guides.get("native", mw.Regex("a"), GuidedOptions()).result(60), "a")
        assert not any(future.done() for future in slow)
    assert all(isinstance(future.exception(60), mw.ConstraintError) for future in slow)


def test_a_slow_compile_does_not_hold_up_its_own_backend():
    with ThreadPoolExecutor() as threads, outlines(timeout_s=600) as backend:
        slow = threads.submit(backend.compile, mw.Regex(EXPLOSIVE))
        wait_until(lambda: not backend.workers._idle)
        assert accepts(backend.compile(mw.Regex("a")), "a") and not slow.done()


@pytest.mark.parametrize("name", ["outlines", "lm-format-enforcer", "xgrammar", "guidance"])
def test_a_stored_guide_needs_no_worker(backend, tmp_path, monkeypatch):
    monkeypatch.setattr(library, "_WORTH_STORING_S", 0)
    monkeypatch.setattr(backend, "_disk", DiskCache(tmp_path))
    constraint = mw.JsonSchema({"type": "string", "pattern": "^[a-c]+$"})
    built = backend.compile(constraint).matcher()
    monkeypatch.delattr(Workers, "build")
    assert (backend.compile(constraint).matcher().mask() == built.mask()).all()


def test_the_disk_key_holds_the_vocabulary_the_options_and_the_librarys_version(tmp_path, monkeypatch):
    def files_after(vocabulary, whitespace):
        with outlines(vocabulary, disk=DiskCache(tmp_path)) as backend:
            backend.compile(mw.JsonSchema({"const": [1, 2]}, whitespace))
        return len(list(tmp_path.iterdir()))

    monkeypatch.setattr(library, "_WORTH_STORING_S", 0)
    other = mw.Vocabulary([*BYTES.tokens, b"[1"], BYTES.stop_ids)
    assert [files_after(BYTES, "spaced"), files_after(BYTES, None), files_after(BYTES, "compact")] == [1, 1, 2]
    assert files_after(other, "spaced") == 3
    monkeypatch.setattr(library, "version", lambda _: "99")
    assert files_after(BYTES, "spaced") == 4


def test_a_panic_is_an_ordinary_error():
    class PanicException(BaseException):
        pass

    with pytest.raises(mw.ConstraintError, match="index out of bounds"), blaming("outlines"):
        raise PanicException("index out of bounds")


def test_a_failure_in_the_enforcers_walk_is_no_end_of_text(load, monkeypatch):
    matcher = load("lm-format-enforcer").compile(mw.Choice(["yes"])).matcher()
    monkeypatch.setattr("lmformatenforcer.StringParser.add_character", lambda *_: 1 / 0)
    with pytest.raises(mw.ConstraintError, match="division by zero"):
        matcher.mask()


def test_the_enforcers_walk_has_a_limit(load, monkeypatch):
    monkeypatch.setattr(enforcer_states, "STEP_LIMIT_S", -1)
    with pytest.raises(mw.ConstraintError, match="for one token"):
        load("lm-format-enforcer").compile(mw.Regex(".*")).matcher().mask()
