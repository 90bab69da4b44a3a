"""Validates the output of a third-party backend or server, with the native guide where no validator can."""

from functools import cache, lru_cache

from maskwright.guided.backends.native import NativeBackend, NativeGuide
from maskwright.guided.composites import AnyConstraint
from maskwright.guided.constraints import Constraint, Grammar, JsonSchema
from maskwright.guided.errors import ConstraintError
from maskwright.guided.validation import InvalidText, Unchecked, check
from maskwright.guided.vocabulary import Vocabulary

BYTES = Vocabulary([*(bytes([byte]) for byte in range(256)), None], stop_ids=[256])
"""Token `b` is the byte `b`."""

_TABLE_BYTES = 32 << 20
_ANY_JSON = JsonSchema(True, whitespace="any")


def judge(constraint: AnyConstraint, text: str) -> None:
    """Like `validation.check`, but also validates against a grammar, with the native guide."""
    if not isinstance(constraint, Grammar):
        return check(constraint, text)
    try:
        matcher = _guide(constraint.text).matcher()
        if not (all(map(matcher.advance, text.encode())) and matcher.is_complete):
            raise InvalidText("the text is not in the grammar")
    except ConstraintError as error:
        raise Unchecked(f"the native backend cannot follow the grammar: {error}") from None
    return None


def fault_in(constraint: Constraint) -> ConstraintError | None:
    """Why the native backend refuses `constraint`, with the place."""
    try:
        _backend().compile(constraint)
    except ConstraintError as error:
        return error
    return None


def starts_well(constraint: Constraint, text: str) -> bool:
    """Whether `text` can begin an output, as far as that can be told. For a schema, any JSON counts."""
    if isinstance(constraint, JsonSchema):
        constraint, text = _ANY_JSON, text.lstrip()
    try:
        return all(map(_backend().compile(constraint).matcher().advance, text.encode()))
    except ConstraintError:
        return True


@lru_cache(maxsize=16)
def _guide(grammar: str) -> NativeGuide:
    return _backend().compile(Grammar(grammar))


@cache
def _backend() -> NativeBackend:
    return NativeBackend(BYTES, _TABLE_BYTES)
