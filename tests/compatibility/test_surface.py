import pytest
from compatibility.surface import SNAPSHOT, surface


@pytest.fixture(scope="module")
def facts():
    return set(SNAPSHOT.read_text(encoding="utf-8").splitlines()), set(surface())


def test_all_that_was_released_still_holds(facts):
    """Programs rely on each line of the snapshot, so mend the code and not the file."""
    released, current = facts
    assert sorted(released - current) == []


def test_nothing_becomes_public_unnoticed(facts):
    """If these are meant to stay for good, record them: see `surface.py`."""
    released, current = facts
    assert sorted(current - released) == []
