"""Strings that are verbatim quotes."""

from collections.abc import Iterable
from typing import Any

QUOTE_FROM = "x-quote-from"
"""The JSON Schema keyword. It holds a list of passages."""


def is_quote(text: str, passages: Iterable[str]) -> bool:
    return bool(text) and any(text in passage for passage in passages)


class QuoteFrom:
    """Limits a Pydantic field to a non-empty substring of a passage: `Annotated[str, QuoteFrom(passages)]`."""

    def __init__(self, passages: str | Iterable[str]) -> None:
        self.passages = (passages,) if isinstance(passages, str) else tuple(passages)
        if not all(isinstance(passage, str) for passage in self.passages):
            raise TypeError("each passage is a string")

    def __get_pydantic_core_schema__(self, source: Any, handler: Any) -> Any:
        from pydantic import AfterValidator

        return AfterValidator(self._checked).__get_pydantic_core_schema__(source, handler)

    def __get_pydantic_json_schema__(self, schema: Any, handler: Any) -> dict[str, Any]:
        return {**handler(schema), QUOTE_FROM: list(self.passages)}

    def _checked(self, value: Any) -> Any:
        if isinstance(value, str) and not is_quote(value, self.passages):
            raise ValueError("not a quote from the passages")
        return value
