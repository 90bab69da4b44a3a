"""Validates finished output, with validators that are independent of the backends' matchers."""

from collections.abc import Sequence
from typing import Any

from maskwright.guided.composites import AnyConstraint, Calls, Tagged
from maskwright.guided.constraints import Choice, JsonSchema, Regex
from maskwright.guided.errors import InvalidText
from maskwright.guided.validation.composites import check_composite
from maskwright.guided.validation.deadline import allow, time_left
from maskwright.guided.validation.patterns import python_pattern
from maskwright.guided.validation.schemas import check_json, keywords_against

__all__ = ["InvalidText", "Unchecked", "broken_keywords", "check"]


class Unchecked(Exception):
    """Validation timed out or failed to run, so the text may be valid or not."""


def check(constraint: AnyConstraint, text: str, timeout_s: float = 2.0) -> None:
    """Validates `text`, or raises `InvalidText` or `Unchecked`. A grammar or a tag tree has no validator."""
    allow(timeout_s)
    try:
        _check(constraint, text)
    except InvalidText:
        raise
    except TimeoutError:
        raise Unchecked(f"it took more than {timeout_s:g} s") from None
    except Exception as error:  # jsonschema raises anything on a schema that it cannot read
        raise Unchecked(f"{type(error).__name__}: {error}"[:200]) from error


def broken_keywords(schema: Any, text: str, path: Sequence[str | int], timeout_s: float = 0.25) -> list[str]:
    """The keywords that the value at `path` in the JSON `text` fails. Empty if that cannot be told."""
    allow(timeout_s)
    try:
        return keywords_against(schema, text, path)
    except Exception:  # as in `check`
        return []


def _check(constraint: AnyConstraint, text: str) -> None:
    if isinstance(constraint, JsonSchema):
        check_json(constraint.schema, text)
    elif isinstance(constraint, Regex):
        if not python_pattern(constraint.pattern).fullmatch(text, timeout=time_left(), concurrent=True):
            raise InvalidText("the text does not match the regex")
    elif isinstance(constraint, Choice) and text not in constraint.options:
        raise InvalidText("the text is none of the options")
    elif isinstance(constraint, Tagged | Calls):
        check_composite(constraint, text, _check)
