"""What a serving engine needs of the native guide: batched masks, its own stop tokens, threads, and no failures."""

import random
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from support.constraints import CONSTRAINTS, CROSSING
from support.guides import BYTES, allowed, compile_guide, costly_guide, set_bits

import maskwright as mw
from maskwright.guided.backends.native import NativeBackend

[STOP] = BYTES.stop_ids
WORDS = -(-BYTES.size // 32)


def matcher_of(pattern, stop_ids=None):
    return compile_guide(mw.Regex(pattern)).matcher(stop_ids)


@pytest.mark.parametrize("wrap", [np.asarray, torch.from_numpy])
def test_a_batch_fills_only_its_rows_and_clears_the_padding(wrap):
    bitmask = np.full((4, WORDS + 2), -1, np.int32)
    mw.fill_bitmask([matcher_of("a|bb"), matcher_of("a|bb"), matcher_of("c?")], wrap(bitmask), [3, 0, 1], [None, 1, 5])
    assert [set_bits(bitmask[row]) for row in (3, 0, 1)] == [list(b"ab"), list(b"a"), [ord("c"), STOP]]
    assert (bitmask[2] == -1).all()


@pytest.mark.parametrize(
    ("bitmask", "options", "error"),
    [
        (np.zeros((1, WORDS), np.int64), {}, TypeError),
        (np.zeros((1, 2 * WORDS), np.int32)[:, ::2], {}, TypeError),
        (np.zeros((1, WORDS - 1), np.int32), {}, ValueError),
        (np.zeros((1, WORDS), np.int32), {"rows": [1]}, IndexError),
        (np.zeros((1, WORDS), np.int32), {"budgets": []}, ValueError),
    ],
)
def test_a_bitmask_that_cannot_be_filled_in_place_is_refused(bitmask, options, error):
    with pytest.raises(error):
        mw.fill_bitmask([matcher_of("a")], bitmask, **options)
    assert not bitmask.any()


def test_a_requests_stop_tokens_replace_the_vocabularys():
    matcher, plain = matcher_of("a[ab]?", [ord("!"), ord("b")]), matcher_of("a[ab]?")
    assert allowed(matcher) == list(b"a") and not matcher.advance(ord("!"))
    assert matcher.advance(ord("a")) and plain.advance(ord("a"))
    assert allowed(matcher) == list(b"!ab") and matcher.mask_id() != plain.mask_id()
    assert not matcher.advance(STOP) and matcher.advance(ord("b"))
    assert allowed(matcher) == list(b"!b")


def test_a_stop_token_is_text_only_where_nothing_else_is_allowed():
    matcher = matcher_of("[ab]b.", [ord("b")])
    assert allowed(matcher) == list(b"a") and not matcher.advance(ord("b"))
    assert matcher.advance(ord("a"))
    assert allowed(matcher) == list(b"b") and matcher.advance(ord("b"))


@pytest.mark.parametrize("stop_ids", [[], [BYTES.size]])
def test_stop_tokens_must_exist(stop_ids):
    with pytest.raises(ValueError, match="stop ids"):
        matcher_of("a", stop_ids)


def masks_of_a_walk(backend, constraint):
    rng, matcher = random.Random(0), backend.compile(constraint).matcher()
    bitmask, masks = np.zeros((2, -(-CROSSING.size // 32)), np.int32), []
    for left in range(30, 15, -1):
        mw.fill_bitmask([matcher, matcher], bitmask, budgets=[None, left])
        masks.append(bitmask.tobytes())
        assert matcher.advance(rng.choice(set_bits(bitmask[1])))
    return masks


def test_threads_that_compile_fill_and_drop_tables_get_the_masks_of_one_thread():
    alone, shared = NativeBackend(CROSSING), NativeBackend(CROSSING, max_bytes=400_000)
    with ThreadPoolExecutor(6) as pool:
        together = list(pool.map(lambda constraint: masks_of_a_walk(shared, constraint), CONSTRAINTS))
    assert together == [masks_of_a_walk(alone, constraint) for constraint in CONSTRAINTS]


def test_other_threads_run_while_a_batch_is_filled():
    """The watcher can see the first row written and the last one not only if it runs during the call."""
    matchers, is_done = [matcher_of("a")] * 200_000, threading.Event()
    bitmask = np.zeros((len(matchers), WORDS), np.int32)

    def sees_half_a_batch():
        while not is_done.is_set():
            if bitmask[0].any() and not bitmask[-1].any():
                return True
        return False

    with ThreadPoolExecutor(1) as pool:
        seen = pool.submit(sees_half_a_batch)
        for _ in range(200):
            bitmask[0], bitmask[-1] = 0, 0
            mw.fill_bitmask(matchers, bitmask)
            if seen.done():
                break
        is_done.set()
    assert seen.result()


def test_a_mask_over_the_work_limit_closes_the_text():
    matcher, tokens = costly_guide().matcher(), []
    while not matcher.is_complete:
        tokens.append(allowed(matcher)[0])
        assert matcher.advance(tokens[-1])
    assert bytes(tokens) == b"<!" and allowed(matcher) == [STOP] and matcher.is_overworked
    matcher.rollback(2)
    assert not matcher.is_overworked and allowed(matcher) == list(b"<")
