import os
import subprocess
import sys
from pathlib import Path

import pytest

from maskwright.fsm_cache import DiskCache, disk

KEY = ("library 1.0", "vocabulary", "constraint")


def test_another_instance_reads_what_was_put(tmp_path):
    DiskCache(tmp_path / "new" / "folder").put(KEY, b"table")
    assert DiskCache(tmp_path / "new" / "folder").get(KEY) == b"table"


def test_every_part_of_the_key_counts(tmp_path, monkeypatch):
    cache = DiskCache(tmp_path)
    cache.put(KEY, b"table")
    assert cache.get(("library 1.1", *KEY[1:])) is None
    assert cache.get((KEY[0] + KEY[1], "", KEY[2])) is None
    monkeypatch.setattr(disk, "FORMAT_VERSION", disk.FORMAT_VERSION + 1)
    assert cache.get(KEY) is None


@pytest.mark.parametrize("spoil", [lambda data: b"", lambda data: data[:-1], lambda data: data[:-1] + b"!"])
def test_damage_is_a_miss_and_is_mended(tmp_path, spoil):
    cache = DiskCache(tmp_path)
    cache.put(KEY, b"table")
    [path] = tmp_path.iterdir()
    path.write_bytes(spoil(path.read_bytes()))
    assert cache.get(KEY) is None
    cache.put(KEY, b"table")
    assert cache.get(KEY) == b"table"


def test_a_file_cannot_answer_for_another_key(tmp_path):
    cache = DiskCache(tmp_path)
    cache.put(["a"], b"of a")
    cache.put(["b"], b"of b")
    first, second = tmp_path.iterdir()
    first.replace(second)
    assert [cache.get(["a"]), cache.get(["b"])] == [None, None]


def test_a_folder_that_cannot_be_made_is_a_miss_with_one_warning(tmp_path, caplog):
    (tmp_path / "file").touch()
    cache = DiskCache(tmp_path / "file" / "cache")
    cache.put(KEY, b"table")
    cache.put(KEY, b"table")
    assert cache.get(KEY) is None
    assert caplog.text.count("cannot write") == 1


def test_a_read_only_cache_still_serves(tmp_path, monkeypatch):
    def refuse(*_):  # modes would not stop a test that runs as root
        raise PermissionError(13, "Permission denied")

    cache = DiskCache(tmp_path)
    cache.put(KEY, b"table")
    monkeypatch.setattr(os, "utime", refuse)
    monkeypatch.setattr(Path, "replace", refuse)
    cache.put(["other"], b"table")
    assert [cache.get(KEY), cache.get(["other"])] == [b"table", None]
    assert len(list(tmp_path.iterdir())) == 1


def test_the_least_recently_used_goes_and_other_files_stay(tmp_path):
    cache = DiskCache(tmp_path, max_bytes=2500)
    foreign = [tmp_path / name for name in ("notes.txt", "mine.mwguide", "0" * 64, "x.part")]
    abandoned = tmp_path / f"{'0' * 64}.mwguide.{'0' * 16}.part"
    cache.put(["a"], bytes(1000))
    cache.put(["b"], bytes(1000))
    for path in (*foreign, abandoned):
        path.write_bytes(bytes(5000))
    for path in tmp_path.iterdir():
        os.utime(path, (1, 1))
    cache.get(["a"])
    cache.put(["c"], bytes(1000))
    cache.put(["huge"], bytes(3000))
    assert [key for key in ("a", "b", "c", "huge") if cache.get([key])] == ["a", "c"]
    assert all(path.exists() for path in foreign) and not abandoned.exists()


def test_processes_that_share_a_folder_see_only_whole_entries(tmp_path):
    script = """
import sys
from maskwright.fsm_cache import DiskCache
cache, hits = DiskCache(sys.argv[1], 350_000), 0
for turn in range(200):
    cache.put([str(turn % 5)], bytes([turn % 5]) * 100_000)
    found = cache.get([str((turn - 1) % 5)])
    assert found in (None, bytes([(turn - 1) % 5]) * 100_000)
    hits += found is not None
assert hits
"""
    runs = [subprocess.Popen([sys.executable, "-c", script, tmp_path], stderr=subprocess.PIPE) for _ in range(3)]
    assert [(run.communicate()[1], run.returncode) for run in runs] == [(b"", 0)] * 3  # damage would be logged
