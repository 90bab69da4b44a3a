"""Detects output that is stuck in an exact repetition loop."""

import json
import re
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from maskwright.guided.pointers import pointer

LONG_LOOP = 256
"""Tokens of repetition that count as a loop. Legitimate repeats, such as a row of zeros, are far shorter."""
SHORT_LOOP = 32
"""Tokens of repetition that are reported as a loop when the output hits its length limit."""

_MIN_REPEATS = 5
_MAX_PERIOD = 256
LOOP_WINDOW = _MIN_REPEATS * _MAX_PERIOD
"""`find_loop` looks at no more of the last tokens than this."""
_JSON_TOKEN = re.compile(r'"(?:\\.|[^"\\])*"?|[][{},:]')


class Loop(NamedTuple):
    unit: Sequence[int]
    repeats: int


def find_loop(tokens: Sequence[int], min_length: int) -> Loop | None:
    """Returns the loop that ends `tokens`, if it has at least `_MIN_REPEATS` repeats and `min_length` tokens."""
    if len(tokens) < min_length:
        return None
    backwards, period = tokens[::-1], 0
    with suppress(ValueError):  # the last token does not occur again
        while True:
            period = backwards.index(backwards[0], period + 1, min(_MAX_PERIOD, len(tokens) // _MIN_REPEATS) + 1)
            span = max(min_length, _MIN_REPEATS * period)
            if backwards[1] == backwards[period + 1] and backwards[: span - period] == backwards[period:span]:
                return Loop(tokens[-period:], span // period)
    return None


def place_in_json(start: str) -> str:
    """Returns the JSON Pointer of the value where the JSON prefix `start` ends. Empty at the root or for non-JSON."""
    if not start.lstrip().startswith(("{", "[")):
        return ""
    steps: list[int | str | None] = []  # None while a key is expected
    previous = ""
    try:
        for token in _JSON_TOKEN.findall(start):
            if token in "[{":
                steps.append(0 if token == "[" else None)
            elif token in "]}":
                steps.pop()
            elif token == ":":
                steps[-1] = json.loads(previous)
            elif token == ",":
                steps[-1] = steps[-1] + 1 if isinstance(steps[-1], int) else None
            previous = token
    except (IndexError, ValueError):
        return ""
    return pointer(step for step in steps if step is not None)
