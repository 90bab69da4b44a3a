"""A proposed change to the end of a reply."""

from typing import NamedTuple

from maskwright.engine.request import ReplyWarning


class Edit(NamedTuple):
    """Keeps the first `keep` bytes of the answer, and forces `text` after them. The guide may still refuse it."""

    keep: int
    text: bytes
    erases_value: bool = False
    """If not, it only respells what it replaces, so the model's probabilities for that still hold."""
    warning: ReplyWarning | None = None
