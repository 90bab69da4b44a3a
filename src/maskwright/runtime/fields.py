"""Attributes the engine's decisions to the values of a JSON reply: how probable each was, and which were overruled."""

import json
import re
from bisect import bisect_left
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NotRequired, TypedDict

from maskwright.engine import ReplyWarning
from maskwright.engine.request import Decision
from maskwright.engine.revision.source import Source
from maskwright.guided.boundaries import UNITS
from maskwright.guided.json_scanner import JsonScanner, Value
from maskwright.guided.outline import Outline
from maskwright.guided.pointers import pointer
from maskwright.guided.quotes import QUOTE_FROM, QUOTE_UNIT, find_quote
from maskwright.runtime.confidence import confidences
from maskwright.runtime.overruling import Wish, explain, wish_of

_MAX_WARNINGS = 8
_LEAD = re.compile(rb"\A[\s,:]*")
_QUOTE_END_BYTES = 40
"""A quote is overruled only this near its end. If the model copies on for longer, the mask only mended a paraphrase."""


class QuoteSource(TypedDict):
    """Where a quote first occurs in whole units: an index into `x-quote-from`, and offsets in characters."""

    passage: int
    start: int
    end: int


class Field(TypedDict):
    """How far to trust one value."""

    probability: float
    overruled: bool
    """Whether the model clearly wanted another value, and the constraint or the budget changed it."""
    source: NotRequired[QuoteSource]


Fields = Mapping[str, Field]
"""One for each scalar, by JSON Pointer."""


@dataclass(frozen=True)
class Document:
    """JSON that a reply holds at the byte offset `start`: its content, or the arguments of a call of `tool`."""

    text: bytes
    start: int
    schema: Any
    decisions: Sequence[Decision]
    tool: str | None = None


def assess(document: Document, prompt: str = "") -> tuple[Fields, list[ReplyWarning]]:
    """The document's fields, and a warning for those that were overruled."""
    fields, warnings, outline = {}, list[ReplyWarning](), Outline(document.schema)
    refusals = [decision for decision in document.decisions if decision.wanted]
    values = _scalars(document.text)
    chances = confidences(document.text, document.start, values, document.decisions, Source(prompt))
    for value, chance in zip(values, chances, strict=True):
        written, start = document.text[value.start : value.end], document.start + value.start
        quoting = outline.at(value.path).holding(QUOTE_FROM)
        since = start + len(written) - _QUOTE_END_BYTES if quoting else 0
        wish = next(_wishes(document, value, refusals, since), None)
        if wish is not None and len(warnings) < _MAX_WARNINGS:
            warnings.append(
                ReplyWarning("value_overruled", explain(wish, value, document.text, document.schema, document.tool))
            )
        fields[pointer(value.path)] = field = Field(probability=chance, overruled=wish is not None)
        if source := _source(written, quoting):
            field["source"] = source
    return fields, warnings


def _scalars(text: bytes) -> list[Value]:
    return [value for value in JsonScanner().scan(text, final=True) if text[value.start] not in b"[{"]


def _wishes(document: Document, value: Value, refusals: Sequence[Decision], since: int) -> Iterator[Wish]:
    """Reads the refused tokens from just before `value` to just after it, but none before the offset `since`."""
    container = value.container
    after_key = container.key_start + 1 if container and container.is_object else None
    lead = document.text.rindex(b'"', after_key, value.start) if after_key else container.settled if container else 0
    first = bisect_left(refusals, max(since, document.start + lead), key=lambda decision: decision.start)
    for index in range(first, len(refusals)):
        decision = refusals[index]
        if (at := decision.start - document.start) > value.end:
            return
        wanted = document.text[lead:at] + (decision.wanted or b"")
        wanted = _LEAD.sub(b"", wanted[1:] if after_key else wanted)
        if wish := wish_of(wanted, document.text[value.start : value.end], decision.is_budget):
            yield wish


def _source(written: bytes, quoting: Mapping[str, Any]) -> QuoteSource | None:
    """`quoting` may be malformed, if the compiler had no need to read it."""
    if not (isinstance(passages := quoting.get(QUOTE_FROM), list) and isinstance(quote := json.loads(written), str)):
        return None
    unit = quoting.get(QUOTE_UNIT)
    found = find_quote(quote, map(str, passages), unit if unit in UNITS else "character")
    return QuoteSource(passage=found.passage, start=found.start, end=found.start + len(quote)) if found else None
