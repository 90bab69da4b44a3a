"""What the two processes send each other: a method's name and its arguments, pickled."""

import io
import pickle
from dataclasses import replace
from itertools import repeat
from typing import Any, NamedTuple

from maskwright.engine.request import Decision, Output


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
        if type(value) is Output and value.decisions:  # plain tuples are pickled several times as fast
            return _restore_output, (replace(value, decisions=()), list(map(tuple, value.decisions)))
        if not isinstance(value, BaseException):
            return NotImplemented
        # Our exceptions' constructors do not take their `args`. Others may hold anything, so they become text.
        kind = type(value)
        if kind.__module__.startswith("maskwright."):
            return _restore, (kind, value.args, vars(value))
        builtin = next(base for base in kind.__mro__ if base in (OSError, ValueError, RuntimeError, BaseException))
        return RuntimeError if builtin is BaseException else builtin, (str(value) or kind.__name__,)


def _restore_output(output: Output, decisions: list[tuple[Any, ...]]) -> Output:
    return replace(output, decisions=tuple(map(tuple.__new__, repeat(Decision), decisions)))


def _restore(kind: type[BaseException], arguments: tuple[Any, ...], attributes: dict[str, Any]) -> BaseException:
    error = kind.__new__(kind, *arguments)
    vars(error).update(attributes)
    return error
