"""What the two processes send each other: a method's name and its arguments, pickled."""

import io
import pickle
from typing import Any, NamedTuple


class Loaded(NamedTuple):
    """What the parent needs of the model, to build its prompts and its vocabulary."""

    logits_width: int
    configs: bytes
    """The model's config and generation config. The parent can unpickle remote code only once it has imported that."""


def encode(*message: Any) -> bytes:
    buffer = io.BytesIO()
    _Pickler(buffer, pickle.HIGHEST_PROTOCOL).dump(message)
    return buffer.getvalue()


class _Pickler(pickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        """Our exceptions' constructors do not take their `args`. Others may hold anything, so they become text."""
        if not isinstance(value, BaseException):
            return NotImplemented
        kind = type(value)
        if kind.__module__.startswith("maskwright."):
            return _restore, (kind, value.args, vars(value))
        builtin = next(base for base in kind.__mro__ if base in (OSError, ValueError, RuntimeError, BaseException))
        return RuntimeError if builtin is BaseException else builtin, (str(value) or kind.__name__,)


def _restore(kind: type[BaseException], arguments: tuple[Any, ...], attributes: dict[str, Any]) -> BaseException:
    error = kind.__new__(kind, *arguments)
    vars(error).update(attributes)
    return error
