"""What a guide backend provides: three small interfaces, and abilities that a matcher may add."""

from typing import Protocol, runtime_checkable

from maskwright.guided.constraints import Constraint
from maskwright.guided.masks import Mask


class Matcher(Protocol):
    """One text's progress through a guide. Any call may raise `ConstraintError` at a work limit."""

    def mask(self) -> Mask:
        """The tokens that may come next. Read-only, and good until the next call on this matcher.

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
    """A matcher whose masks have numbers, so that a pool need not hash them."""

    def mask_id(self) -> int:
        """A number that no different mask has, or will have, in this process."""


@runtime_checkable
class Forces(Protocol):
    """A matcher that can name the text which must come next."""

    def forced_bytes(self) -> bytes:
        """Bytes that every valid continuation starts with. They may end inside a character."""


@runtime_checkable
class RollsBack(Protocol):
    """A matcher that can undo tokens."""

    def rollback(self, tokens: int) -> None:
        """Undoes the last `tokens` calls of `advance` that returned True."""


@runtime_checkable
class Closes(RollsBack, Protocol):
    """A matcher that knows a short way to finish. Counts leave out the stop token."""

    def can_finish_in(self, tokens: int) -> bool:
        """Whether it knows a way to complete the text in at most `tokens` more tokens.

        After True for `n`, advancing by the first of `finishing_tokens()` gives True for `n - 1`.
        That holds also if other tokens were tried and rolled back in between.
        """

    def finishing_tokens(self) -> list[int]:
        """The shortest way to complete the text that it knows. Empty if the text is complete."""
