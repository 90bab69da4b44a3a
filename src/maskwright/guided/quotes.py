"""Strings that are verbatim quotes."""

from collections.abc import Iterable
from typing import Any, NamedTuple

from maskwright.guided.boundaries import ENDS, STARTS, UNITS, Unit, boundaries

QUOTE_FROM = "x-quote-from"
"""The JSON Schema keyword. It holds a list of passages."""

QUOTE_UNIT = "x-quote-unit"
"""Its optional sibling. It holds the `Unit` that a quote is a run of."""


class Occurrence(NamedTuple):
    passage: int
    start: int


def find_quote(text: str, passages: Iterable[str], unit: Unit = "character") -> Occurrence | None:
    """The first occurrence of `text` that is a run of whole units."""
    for index, passage in enumerate(passages):
        if text and (first := passage.find(text)) >= 0:
            flags = boundaries(passage, unit)
            for start in range(first, passage.rfind(text) + 1):
                if flags[start] & STARTS and flags[start + len(text) - 1] & ENDS and passage.startswith(text, start):
                    return Occurrence(index, start)
    return None


class QuoteFrom:
    """Limits a Pydantic field to one or more whole units of a passage: `Annotated[str, QuoteFrom(passages)]`."""

    def __init__(self, passages: str | Iterable[str], unit: Unit = "character") -> None:
        self.passages = (passages,) if isinstance(passages, str) else tuple(passages)
        if not all(isinstance(passage, str) for passage in self.passages):
            raise TypeError("each passage is a string")
        if unit not in UNITS:
            raise ValueError(f"{unit!r} is not a unit; the units are {', '.join(UNITS)}")
        self.unit = unit

    def __get_pydantic_core_schema__(self, source: Any, handler: Any) -> Any:
        from pydantic import AfterValidator

        return AfterValidator(self._checked).__get_pydantic_core_schema__(source, handler)

    def __get_pydantic_json_schema__(self, schema: Any, handler: Any) -> dict[str, Any]:
        unit = {} if self.unit == "character" else {QUOTE_UNIT: self.unit}
        return {**handler(schema), QUOTE_FROM: list(self.passages), **unit}

    def _checked(self, value: Any) -> Any:
        if isinstance(value, str) and not find_quote(value, self.passages, self.unit):
            whole = "" if self.unit == "character" else f" of whole {self.unit}s"
            raise ValueError(f"not a quote{whole} from the passages")
        return value
