"""The thread count follows the flag, the cgroup, the affinity mask and the load."""

import pytest
import torch
from support.engines import MockEngine

from maskwright.engine import EngineConfig, InvalidParameter, threads
from maskwright.engine.threads import CpuLoad, default_threads, fitting_threads

V1 = "cpu,cpuacct/docker/a"


@pytest.mark.parametrize(
    ("listing", "files", "expected"),
    [
        (None, {}, 12),
        ("0::/", {"cpu.max": "max 100000"}, 12),
        ("0::/", {"cpu.max": "250000 100000"}, 2),
        ("0::/", {"cpu.max": "50000 100000"}, 1),
        ("0::/pod/box", {"pod/box/cpu.max": "800000 100000", "pod/cpu.max": "300000 100000"}, 3),
        ("4:cpu,cpuacct:/docker/a\n3:pids:/", {f"{V1}/cpu.cfs_quota_us": "4000", f"{V1}/cpu.cfs_period_us": "1000"}, 4),
        ("1:cpu:/hidden", {"cpu/cpu.cfs_quota_us": "5000", "cpu/cpu.cfs_period_us": "1000"}, 5),
        ("1:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "1000"}, 12),
    ],
)
def test_the_default_is_within_the_affinity_mask_and_the_quota(tmp_path, monkeypatch, listing, files, expected):
    monkeypatch.setattr(torch, "get_num_threads", lambda: 64)
    monkeypatch.setattr(threads, "_own_cpus", lambda: set(range(12)))
    files = {f"sys/fs/cgroup/{name}": text for name, text in files.items()} | {"proc/self/cgroup": listing}
    for name, text in files.items():
        if text:
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text + "\n")
    assert default_threads(tmp_path) == expected


@pytest.mark.parametrize(
    ("now", "own", "waiting", "idle", "expected"),
    [
        pytest.param(8, 7.9, 0.05, 0, 8, id="alone"),
        pytest.param(8, 7.4, 0.6, 0, 7, id="one core is taken"),
        pytest.param(8, 5.0, 3.0, 0, 5, id="three are"),
        pytest.param(1, 0.3, 0.7, 0, 1, id="all are"),
        pytest.param(5, 5.0, 0, 0.2, 5, id="they still are"),
        pytest.param(5, 0.1, 0, 4.9, 5, id="they still are, between requests"),
        pytest.param(5, 4.9, 0, 3.0, 8, id="they are free again"),
        pytest.param(1, 1.9, 0, 0.1, 1, id="another thread of this process has one"),
    ],
)
def test_threads_follow_the_load(now, own, waiting, idle, expected):
    assert fitting_threads(now, CpuLoad(5, 1, 1, 1), CpuLoad(7, 1 + 2 * own, 1 + 2 * waiting, 1 + 2 * idle)) == expected


def test_a_pass_runs_on_the_threads_asked_for_until_they_must_wait(tokenizer, vocabulary, monkeypatch):
    counts, before = [], torch.get_num_threads()
    monkeypatch.setattr(threads, "_INTERVAL_S", 0)
    monkeypatch.setattr(threads, "fitting_threads", lambda now, *_: 2 if len(counts) == 1 else 9)
    with MockEngine(tokenizer, vocabulary, threads=3) as engine:
        engine.follow(lambda tokens: counts.append(torch.get_num_threads()) or {})
        engine.ask(max_tokens=3, ignore_eos=True)
        assert "3 threads" in engine.description
    assert counts == [3, 2, 3] and torch.get_num_threads() == before
    with pytest.raises(InvalidParameter, match="threads"):
        EngineConfig(threads=0)
