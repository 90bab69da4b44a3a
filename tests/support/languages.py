"""Assertions about which texts a constraint allows."""

import pytest

import maskwright as mw
from support.guides import accepts, compile_guide


def assert_language(constraint, valid, invalid):
    guide = compile_guide(constraint)
    assert [text for text in valid if not accepts(guide, text)] == []
    assert [text for text in invalid if accepts(guide, text)] == []


def assert_refused(constraint, reason, place=None):
    with pytest.raises(mw.ConstraintError) as caught:
        compile_guide(constraint)
    assert reason in caught.value.reason
    assert place in (None, caught.value.path)


def guide_unless_empty(constraint):
    """None if the constraint is refused because no text satisfies it."""
    try:
        return compile_guide(constraint)
    except mw.ConstraintError as error:
        if not error.reason.startswith("no text"):
            raise
        return None
