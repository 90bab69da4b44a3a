"""Size and work limits for constraints. Each is reached within about a second on one core."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from maskwright.guided.errors import ConstraintError, TooMuchWork

CORE_WORK = 60_000_000
"""Steps for one call into the core, such as loading a grammar. A step takes about 10 ns. A mask gets a quarter."""

PROBE_WORK, TEXT_WORK, MASK_WORK = 120_000_000, 24_000_000, 3_000_000
"""Steps for trying out a constraint's masks when it is compiled: in all, for each random text, and for each mask."""

WARM_UP_WORK = 150_000
"""Steps for walking a new grammar's lexemes ahead of their masks."""

LANGUAGE_WORK = 2_000_000
"""Steps for the compiler's emptiness and match queries on one pattern."""

SCHEMA_WORK = 600_000
"""Steps for lowering one schema; a subschema takes a few."""

MAX_REGEX_CHARS = 100_000
MAX_GBNF_CHARS = 500_000
MAX_LARK_CHARS = 60_000
MAX_CHOICE_CHARS = 1_000_000
MAX_QUOTED_CHARS = 1_000_000
MAX_COUNT = 2**31 - 1

_QUICK_SHARE = 50
_is_quick = ContextVar("is_quick", default=False)


class NotQuick(Exception):
    """A compile under `quickly` exceeded its reduced limits. It may still fit the full ones."""


@contextmanager
def quickly() -> Iterator[None]:
    """Divides the compile limits by `_QUICK_SHARE` in this block. Exceeding one raises `NotQuick`."""
    token = _is_quick.set(True)
    try:
        yield
    finally:
        _is_quick.reset(token)


def share_of(limit: int) -> int:
    return limit // _QUICK_SHARE if _is_quick.get() else limit


def give_up_if_quick() -> None:
    if _is_quick.get():
        raise NotQuick


def check_size(what: str, text: str, limit: int) -> None:
    if len(text) > limit:
        raise ConstraintError(f"the {what} has {len(text):,} characters, and the limit is {limit:,}")
    if len(text) > share_of(limit):
        raise NotQuick


class Meter:
    """Counts work against a limit."""

    def __init__(self, limit: int) -> None:
        self._left = share_of(limit)

    def spend(self, work: int) -> None:
        self._left -= work
        if self._left < 0:
            give_up_if_quick()
            raise TooMuchWork
