import logging
import threading
from types import SimpleNamespace

import pytest

from maskwright.fsm_cache import CacheKey, GuideCache

MB = 1 << 20


def key(name):
    return CacheKey("native", "vocabulary", str(name))


def put(cache, name, nbytes=MB):
    """The cached guide called `name`, or a new one."""
    return cache.get(key(name), lambda: SimpleNamespace(nbytes=nbytes)).result()


def test_concurrent_requests_compile_once_off_the_callers_thread():
    cache, gate, threads = GuideCache(10 * MB), threading.Event(), []

    def compile_guide():
        threads.append(threading.current_thread())
        gate.wait()
        return object()

    futures = [cache.get(key("a"), compile_guide) for _ in range(8)]
    assert not futures[0].cancel(), "one waiter who leaves must not cancel the others' compile"
    gate.set()
    guides = {future.result() for future in futures} | {cache.get(key("a"), compile_guide).result()}
    assert len(guides) == len(threads) == 1
    assert threads[0] is not threading.current_thread()


def test_a_slow_compile_does_not_hold_up_another():
    cache, gate = GuideCache(10 * MB), threading.Event()
    slow = cache.get(key("slow"), gate.wait)
    try:
        assert cache.get(key("quick"), lambda: "guide").result(timeout=30) == "guide"
        assert not slow.done()
    finally:
        gate.set()


def test_a_failure_is_not_kept():
    cache = GuideCache(10 * MB)
    with pytest.raises(ZeroDivisionError):
        cache.get(key("a"), lambda: 1 / 0).result()
    assert cache.get(key("a"), lambda: "guide").result() == "guide"


@pytest.mark.parametrize("part", CacheKey._fields)
def test_every_part_of_the_key_counts(part):
    cache = GuideCache(10 * MB)
    cache.get(key("a"), lambda: "first").result()
    assert cache.get(key("a")._replace(**{part: "other"}), lambda: "second").result() == "second"


def test_the_least_recently_used_goes_first():
    cache = GuideCache(int(2.5 * MB))
    a, b = put(cache, "a"), put(cache, "b")
    assert put(cache, "a") is a
    put(cache, "c")
    assert put(cache, "a") is a
    assert put(cache, "b") is not b


def test_memory_levels_off_however_many_constraints_come():
    cache = GuideCache(MB)
    for name in range(3000):
        put(cache, name, nbytes=name % 7 * 1000)
        assert cache.nbytes <= MB
    assert cache.nbytes > MB * 0.9 and len(cache) < 500


def test_a_guide_that_grew_is_measured_again():
    cache = GuideCache(3 * MB)
    old, grown = put(cache, "old"), put(cache, "grown")
    grown.nbytes = int(2.5 * MB)
    cache.touch(key("grown"))
    assert len(cache) == 1
    assert put(cache, "grown") is grown
    assert put(cache, "old") is not old


def test_a_guide_larger_than_the_cache_is_served_and_evicts_nothing():
    cache = GuideCache(2 * MB)
    small = put(cache, "small")
    assert put(cache, "huge", 5 * MB).nbytes == 5 * MB
    assert put(cache, "small") is small and len(cache) == 1


def test_guides_of_unknown_size_are_bounded_too():
    cache = GuideCache(4 * MB)
    for name in range(20):
        cache.get(key(name), object).result()
    assert len(cache) == 3


def test_a_compile_is_logged_with_its_duration_and_a_hit_is_not(caplog):
    cache = GuideCache(10 * MB)
    with caplog.at_level(logging.INFO, "maskwright"):
        put(cache, "a"), put(cache, "a")
    [message] = caplog.messages
    assert message.startswith("native compiled constraint a in ") and message.endswith(" ms")
