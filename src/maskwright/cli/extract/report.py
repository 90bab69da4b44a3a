"""`--report`: a self-contained page that lists the least certain values first, each marked in its source."""

import base64
import heapq
from collections.abc import Callable, Iterable
from io import BytesIO
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from maskwright.cli.extract.inputs import Item
from maskwright.cli.extract.readers import Content
from maskwright.cli.extract.records import Leaf, Record, leaves_of
from maskwright.cli.extract.rows import warnings_of
from maskwright.cli.extract.values import as_json
from maskwright.cli.jobs.answers import Tally
from maskwright.guided.pointers import pointer
from maskwright.images.decoding import open_image, to_rgb
from maskwright.images.settings import ImageSettings
from maskwright.pages import page_template

_MOST_VALUES, _MOST_PROBLEMS = 1000, 200
_EXCERPT_CHARS, _SOURCE_CHARS = 120, 20_000
_THUMBNAIL_PIXELS = (900, 900)


class _Value(NamedTuple):
    number: int
    """The item's, from 1."""
    item: Item
    key: str
    leaf: Leaf


class _Source(NamedTuple):
    name: str
    text: str
    is_shortened: bool
    image_url: str | None


def write_report(records: Callable[[], Iterable[tuple[Item, Record]]], tally: Tally, path: Path) -> None:
    """Only the sources of the values that are listed are read again, one at a time."""
    problems = ((item.source, each.status, warnings_of(each)) for item, each in records() if each.status != "whole")
    problems_shown = list(islice(problems, _MOST_PROBLEMS))
    everything = (
        _Value(number, item, pointer(steps), leaf)
        for number, (item, record) in enumerate(records(), 1)
        for steps, leaf in leaves_of(record.tree)
    )
    values = heapq.nsmallest(_MOST_VALUES, everything, key=lambda value: _certainty(value.leaf))
    sources: dict[int, _Source] = {}
    excerpts: dict[tuple[int, str], tuple[str, str, str] | None] = {}
    for number, item in sorted({value.number: value.item for value in values}.items()):
        content = _read_again(item)
        excerpts |= {(number, each.key): _excerpt(content.text, each.leaf) for each in values if each.number == number}
        image_url = content.image_url and _thumbnail(item)
        sources[number] = _Source(
            item.source, content.text[:_SOURCE_CHARS], len(content.text) > _SOURCE_CHARS, image_url
        )
    page = page_template(__package__, "report.html", json=as_json).stream(
        tally=tally,
        problems=problems_shown,
        values=values,
        excerpts=excerpts,
        sources=sources,
        most_values=_MOST_VALUES,
    )
    page.dump(str(path), encoding="utf-8")


def _certainty(leaf: Leaf) -> float:
    """Where the server gives no probabilities, the values that the text does not have come first."""
    return float(leaf.span is not None) if leaf.probability is None else leaf.probability


def _read_again(item: Item) -> Content:
    try:
        return item.read()
    except ValueError as error:
        return Content(f"The source has changed since: {error}")


def _excerpt(text: str, leaf: Leaf) -> tuple[str, str, str] | None:
    """The text before the value, the value, and the text after it."""
    if leaf.span is None:
        return None
    start, end = leaf.span
    before, after = text[max(start - _EXCERPT_CHARS, 0) : start], text[end : end + _EXCERPT_CHARS]
    return "…" * (start > len(before)) + before, text[start:end], after + "…" * (end + len(after) < len(text))


def _thumbnail(item: Item) -> str:
    try:
        image = to_rgb(open_image(item.body, ImageSettings()))
    except ValueError:  # another server may take what we do not
        return ""
    image.thumbnail(_THUMBNAIL_PIXELS)
    image.save(jpeg := BytesIO(), "JPEG")
    return f"data:image/jpeg;base64,{base64.b64encode(jpeg.getvalue()).decode()}"
