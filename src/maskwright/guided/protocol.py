"""The backend interface: `Backend`, `Guide` and `Matcher`, plus optional matcher capabilities."""

from typing import Protocol, runtime_checkable

from maskwright.guided.constraints import Constraint
from maskwright.guided.masks import Mask


class Matcher(Protocol):
    """One sequence's state in a guide. Any call may raise `ConstraintError` at a work limit."""

    def mask(self) -> Mask:
        """The bitmask of allowed next tokens. Read-only, and valid until the next call on this matcher.

        Stop tokens are set exactly when the text so far is complete.
        """

    def advance(self, token: int) -> bool:
        """Consumes `token`. Returns False, and changes nothing, if it is not allowed."""

    @property
    def is_complete(self) -> bool:
        """Whether the text so far satisfies the constraint."""


class Guide(Protocol):
    """A compiled constraint, shared by all the requests that use it."""

    def matcher(self) -> Matcher:
        """A matcher at the start of the text."""


class Backend(Protocol):
    """Compiles constraints for one vocabulary."""

    def compile(self, constraint: Constraint) -> Guide:
        """Raises `ConstraintError` for a constraint that it cannot enforce."""


@runtime_checkable
class NamesMasks(Protocol):
    """A matcher that gives each mask an id, so that a mask pool need not hash its contents."""

    def mask_id(self) -> int:
        """The current mask's id. Two different masks never share an id within a process."""


@runtime_checkable
class Forces(Protocol):
    """A matcher that supports jump-forward decoding."""

    def forced_bytes(self) -> bytes:
        """Bytes that every valid continuation starts with. They may end inside a character."""


@runtime_checkable
class RollsBack(Protocol):
    """A matcher that supports rollback."""

    def rollback(self, tokens: int) -> None:
        """Undoes the last `tokens` calls of `advance` that returned True."""


@runtime_checkable
class Closes(RollsBack, Protocol):
    """A matcher that can complete the text within a token budget. Counts exclude the stop token."""

    def can_finish_in(self, tokens: int) -> bool:
        """Whether the matcher knows a completion of at most `tokens` more tokens.

        After True for `n`, advancing by the first of `finishing_tokens()` gives True for `n - 1`. That holds also if
        other tokens were tried and rolled back in between.
        """

    def finishing_tokens(self) -> list[int]:
        """The shortest known completion. Empty if the text is complete."""


@runtime_checkable
class MasksWithin(Closes, Protocol):
    """A matcher that can narrow its mask to a token budget."""

    def mask_within(self, tokens: int) -> Mask:
        """The allowed tokens after which `can_finish_in(tokens - 1)` holds, and the stop tokens of `mask()`.

        If no completion fits at all, it equals `mask()`. Like that, it is read-only and valid until the next call.
        """
