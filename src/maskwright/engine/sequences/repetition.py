"""Notices a reply that says the same thing over and over."""

import json
import re
from collections.abc import Sequence
from typing import NamedTuple

from maskwright.guided.pointers import pointer

LONG_LOOP = 256
"""Tokens. Honest repeats, such as a row of zeros or a ruled line, are far shorter."""
SHORT_LOOP = 32
"""Tokens. Enough to say that a loop is why a reply ran into its limit."""

_MIN_REPEATS = 5
_MAX_PERIOD = 256
_JSON_TOKEN = re.compile(r'"(?:\\.|[^"\\])*"?|[][{},:]')


class Loop(NamedTuple):
    unit: Sequence[int]
    repeats: int


def find_loop(tokens: Sequence[int], min_length: int) -> Loop | None:
    """The exact loop that `tokens` end with, if it has several rounds and at least `min_length` tokens."""
    if len(tokens) < min_length:
        return None
    for period in range(1, min(_MAX_PERIOD, len(tokens) // _MIN_REPEATS) + 1):
        span = max(min_length, _MIN_REPEATS * period)
        if tokens[-1] == tokens[-1 - period] and tokens[-span:-period] == tokens[period - span :]:
            return Loop(tokens[-period:], span // period)
    return None


def place_in_json(start: str) -> str:
    """The JSON Pointer of the value that the `start` of a JSON text has reached. Empty at the top, or in other text."""
    if not start.lstrip().startswith(("{", "[")):
        return ""
    steps: list[int | str | None] = []  # None while a key is due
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
