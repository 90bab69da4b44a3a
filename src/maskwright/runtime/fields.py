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
from maskwright.guided.json_scanner import JsonScanner, Value
from maskwright.guided.outline import Outline
from maskwright.guided.pointers import pointer
from maskwright.guided.quotes import QUOTE_FROM
from maskwright.runtime.confidence import confidences
from maskwright.runtime.overruling import Wish, explain, wish_of

_MAX_WARNINGS = 8
_LEAD = re.compile(rb"\A[\s,:]*")
_QUOTE_END_BYTES = 40
"""A quote is overruled only this near its end. If the model copies on for longer, the mask only mended a paraphrase."""


class QuoteSource(TypedDict):
    """Where a quote first occurs: an index into `x-quote-from`, and offsets in characters."""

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
        passages = outline.at(value.path).get(QUOTE_FROM, list) or ()
        since = start + len(written) - _QUOTE_END_BYTES if passages else 0
        wish = next(_wishes(document, value, refusals, since), None)
        if wish is not None and len(warnings) < _MAX_WARNINGS:
            warnings.append(
                ReplyWarning("value_overruled", explain(wish, value, document.text, document.schema, document.tool))
            )
        fields[pointer(value.path)] = field = Field(probability=chance, overruled=wish is not None)
        if source := _source(written, passages):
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


def _source(written: bytes, passages: Sequence[Any]) -> QuoteSource | None:
    if passages and isinstance(quote := json.loads(written), str):
        for index, passage in enumerate(passages):
            if (start := str(passage).find(quote)) >= 0:
                return QuoteSource(passage=index, start=start, end=start + len(quote))
    return None
