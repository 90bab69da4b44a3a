"""Errors from compiling a constraint and from matching against it."""

import errno
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple, Self

_LOG_PREFIX = re.compile(r"\[[0-9:]{8}\] \S+:[0-9]+: ")  # XGrammar's time of day and source line
_RESOURCE_ERRNOS = (errno.EMFILE, errno.ENFILE, errno.ENOMEM, errno.ENOBUFS, errno.EAGAIN)


class ConstraintError(ValueError):
    """A constraint that is malformed, unsatisfiable or beyond what the backend can enforce.

    `path` locates the error: a JSON Pointer in a schema (`""` is its root), an offset in a
    regex, or `line:column` in a grammar. `reason` is the message without the location.
    """

    def __init__(self, reason: str, path: str = "") -> None:
        super().__init__(reason, path)
        self.reason = reason
        self.path = path

    def __str__(self) -> str:
        return f"{self.reason} (at {self.path})" if self.path else self.reason


class Unsatisfiable(ConstraintError):
    def __init__(self, reason: str = "no text satisfies the constraint", path: str = "") -> None:
        super().__init__(reason, path)


class TooMuchWork(ConstraintError):
    def __init__(self, reason: str = "the constraint needs more work than the limit", path: str = "") -> None:
        super().__init__(reason, path)


class TooDeep(ConstraintError):
    def __init__(self, reason: str = "the constraint is nested deeper than the limit", path: str = "") -> None:
        super().__init__(reason, path)


class Narrowing(NamedTuple):
    """A location where a guide allows only a subset of the valid texts. It still allows no invalid text."""

    reason: str
    path: str = ""

    def __str__(self) -> str:
        return str(ConstraintError(self.reason, self.path))


class InvalidText(Exception):
    """A finished text does not satisfy its constraint."""


class BackendUnavailable(ValueError):
    """A backend that does not exist, is not installed, or failed to load."""


class CompilerUnavailable(RuntimeError):
    """A compile failed because of the machine, not the constraint. The same request may succeed later."""

    code = "compiler_unavailable"

    @classmethod
    def because(cls, backend: str, cause: str) -> Self:
        return cls(f"the {backend} compiler is unavailable ({cause}): try again")


def raise_if_unavailable(backend: str, error: BaseException) -> None:
    """Raises `CompilerUnavailable` if `error` is one, or says that files, memory or processes ran out."""
    if isinstance(error, CompilerUnavailable):
        raise error
    if isinstance(error, OSError) and error.errno in _RESOURCE_ERRNOS:
        raise CompilerUnavailable.because(backend, error.strerror or str(error)) from error


@contextmanager
def blaming(backend: str) -> Iterator[None]:
    """Re-raises a third-party library's errors as `ConstraintError`, or as `CompilerUnavailable` if resources ran out.

    It catches `BaseException`, because a Rust panic is not an `Exception`.
    """
    try:
        yield
    except (ConstraintError, KeyboardInterrupt, MemoryError):
        raise
    except RecursionError:
        raise TooDeep from None
    except BaseException as error:
        raise_if_unavailable(backend, error)
        reason = " ".join(_LOG_PREFIX.sub("", str(error)[:2000]).split())[:300] or type(error).__name__
        raise ConstraintError(f"{backend} cannot enforce this: {reason}") from error
