"""Extracts the JSON from tool calls and structural tags, and validates each piece."""

import json
from collections.abc import Callable
from itertools import groupby

from maskwright.guided.composites import TEXT_KEY, Calls, Tag, Tagged
from maskwright.guided.constraints import Constraint
from maskwright.guided.errors import InvalidText

Check = Callable[[Constraint, str], None]


def check_composite(composite: Tagged | Calls, text: str, check: Check) -> None:
    """Raises `InvalidText`, or what `check` raises for a piece."""
    if isinstance(composite, Calls):
        return _check_calls(composite, text, check)
    at = 0
    while starts := [start for trigger in composite.triggers if (start := text.find(trigger, at)) >= 0]:
        at = _end_of_tag(composite, text, min(starts), check)
    return None


def _check_calls(calls: Calls, text: str, check: Check) -> None:
    reader, content, found = calls.reader(), "", []
    for index, group in groupby(reader.read(text, final=True), lambda piece: piece.call):
        pieces = list(group)
        if index is None:
            content = "".join(piece.text for piece in pieces)
        else:
            found.append((pieces[0].name or "", "".join(piece.text for piece in pieces)))
    if len(found) > calls.most or not reader.is_whole:
        raise InvalidText("the tool calls are malformed" if found else "the text holds no whole tool call")
    for name, arguments in found:
        check(calls.tools[name], arguments)
        if name in calls.texts:
            check(calls.texts[name], json.loads(arguments)[TEXT_KEY])
    if not found and calls.answer is not None:
        check(calls.answer, content)


def _end_of_tag(tagged: Tagged, text: str, start: int, check: Check) -> int:
    fault = InvalidText(f"no structure begins at the trigger at offset {start}")
    for tag in tagged.tags:
        if text.startswith(tag.begin, start):
            try:
                return _check_tag(tag, text, start + len(tag.begin), check)
            except InvalidText as error:
                fault = error
    raise fault


def _check_tag(tag: Tag, text: str, start: int, check: Check) -> int:
    try:
        _, end = json.JSONDecoder().raw_decode(text, start)
    except json.JSONDecodeError as error:
        raise InvalidText(f"what follows {tag.begin!r} is not JSON: {error}") from None
    if not text.startswith(tag.end, end):
        raise InvalidText(f"{tag.begin!r} is not closed by {tag.end!r}")
    check(tag.content, text[start:end])
    return end + len(tag.end)
