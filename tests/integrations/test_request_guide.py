"""What both plug-ins promise their hosts."""

import numpy as np
import pytest
from support.guides import BYTES, compile_guide, set_bits

import maskwright as mw
from maskwright.integrations import request_guide
from maskwright.integrations.request_guide import RequestGuide, Row, fill_rows

[STOP] = BYTES.stop_ids


def guide_of(pattern, *options):
    return RequestGuide(compile_guide(mw.Regex(pattern)), [STOP], *options)


def masks_of(*guides, budget=None):
    bitmask = np.full((len(guides), -(-BYTES.size // 32)), -1, np.int32)
    fill_rows([Row(guide, number, budget) for number, guide in enumerate(guides)], bitmask)
    return [set_bits(row) for row in bitmask]


def test_tokens_are_accepted_all_or_none():
    guide = guide_of("abc")
    assert not guide.accept(b"abx") and guide.count_allowed(b"abx") == 2
    assert masks_of(guide) == [list(b"a")]
    assert guide.accept(b"ab") and masks_of(guide) == [list(b"c")]


def test_rollback_crosses_the_stop_token_and_what_follows_it():
    guide = guide_of("ab?")
    assert guide.accept([ord("a"), STOP, ord("x"), STOP]) and guide.is_terminated
    guide.rollback(2)
    assert guide.is_terminated
    guide.rollback(1)
    assert not guide.is_terminated and masks_of(guide) == [[ord("b"), STOP]]


@pytest.mark.parametrize(
    ("max_tokens", "wants_stop", "first"), [(3, False, b"ab"), (3, True, b"b"), (2, True, b"b"), (1, False, b"ab")]
)
def test_the_budget_narrows_the_mask_if_any_text_fits(max_tokens, wants_stop, first):
    assert masks_of(guide_of("aaa|bb", max_tokens, wants_stop), budget=max_tokens) == [list(first)]


@pytest.mark.parametrize(("pattern", "limit"), [("a", 9), ("a{15}", 4), ("a{20}", 0)])
def test_reasoning_leaves_half_the_budget_or_what_the_answer_needs(pattern, limit):
    assert guide_of(pattern, 20).thinking_limit(20, end_tokens=1) == limit


def test_a_fault_in_a_mask_fails_that_request_alone(monkeypatch, caplog):
    healthy, faulty = guide_of("a"), guide_of("b")

    def fill_bitmask(matchers, *arguments):
        if faulty._matcher in matchers:
            raise MemoryError
        mw.fill_bitmask(matchers, *arguments)

    monkeypatch.setattr(request_guide, "fill_bitmask", fill_bitmask)
    assert masks_of(faulty, healthy) == masks_of(faulty, healthy) == [[STOP], list(b"a")]
    assert healthy.accept(b"a") and not faulty.accept([STOP]) and not faulty.is_terminated
    assert caplog.text.count("guide failed") == 1


def test_a_rollback_past_the_start_fails_the_request_without_raising():
    guide = guide_of("a")
    guide.rollback(1)
    assert not guide.accept(b"a")
