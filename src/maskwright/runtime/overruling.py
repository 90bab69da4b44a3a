"""Tells whether a refused token would have made another value, and which keyword refused it."""

import json
import re
from contextlib import suppress
from decimal import Decimal, InvalidOperation
from typing import Any, NamedTuple

from maskwright.engine.revision.source import words
from maskwright.guided.json_scanner import Value
from maskwright.guided.pointers import pointer
from maskwright.guided.validation import broken_keywords

_STRING = re.compile(r'"((?:[^"\\]|\\["\\/bfnrt]|\\u[0-9a-fA-F]{4})*+)(")?')
_BARE = re.compile(r"(-?[0-9][0-9.]*|-|null|true|false)([\s,\]}])?", re.IGNORECASE)
_SHOWN_CHARS = 60
_MET_BY_MORE = ("minLength", "minimum", "exclusiveMinimum")


class Wish(NamedTuple):
    """A value that the model set out to write. Only one token of it past the refusal is known."""

    text: str
    """A string's content, or a number or literal."""
    is_string: bool
    is_whole: bool
    is_budget: bool


def wish_of(wanted: bytes, written: bytes, is_budget: bool) -> Wish | None:
    """`wanted` is a value up to and with a refused token. None if `written` differs from it only in spelling."""
    text, actual = wanted.decode(errors="ignore"), written.decode()
    if found := _STRING.match(text):
        wish = Wish(json.loads(f'"{found[1]}"', strict=False), True, bool(found[2]), is_budget)
    elif found := _BARE.match(text):
        wish = Wish(found[1].lower(), False, bool(found[2]) or found[1].isalpha(), is_budget)
    else:
        return None
    is_string = actual.startswith('"')
    if is_budget and is_string and actual == '""' and not wish.is_whole:
        return wish
    return None if _agrees(wish, json.loads(actual) if is_string else actual, is_string) else wish


def _agrees(wish: Wish, actual: str, is_string: bool) -> bool:
    if not (wish.is_string or is_string):
        with suppress(InvalidOperation):
            if wish.is_whole:
                return Decimal(wish.text) == Decimal(actual)
        return actual.startswith(wish.text)
    wanted, got = "".join(words(wish.text)), "".join(words(actual))
    return wanted == got if wish.is_whole else got.startswith(wanted)


def explain(wish: Wish, value: Value, document: bytes, schema: Any, tool: str | None) -> str:
    place = (pointer(value.path)[-200:] or "the reply") + (f" in the call of {tool}" if tool else "")
    shown = json.dumps(_end(wish.text), ensure_ascii=False) if wish.is_string else _end(wish.text)
    wanted = shown if wish.is_whole else f"a value that starts with {shown}" if wish.text else "a longer one"
    cause = "max_tokens" if wish.is_budget else _keyword(wish, value, document, schema)
    written = _end(document[value.start : value.end].decode())
    return f"{place} is {written}, but the model wanted {wanted}: {cause} overruled it"


def _end(text: str) -> str:
    return text if len(text) <= _SHOWN_CHARS else f"{text[: _SHOWN_CHARS // 3]}...{text[-2 * _SHOWN_CHARS // 3 :]}"


def _keyword(wish: Wish, value: Value, document: bytes, schema: Any) -> str:
    """Validates the reply with the wanted value in its place. A number's missing digit is taken to be 1."""
    spelt = json.dumps(wish.text) if wish.is_string else wish.text + "1" * wish.text.endswith(("-", "."))
    text = f"{document[: value.start].decode()}{spelt}{document[value.end :].decode(errors='ignore')}"
    keywords = broken_keywords(schema, text, value.path)
    # In a union each other branch fails on its type, and a value that is not whole may yet grow long enough.
    keywords.sort(key=lambda keyword: (keyword == "type", not wish.is_whole and keyword in _MET_BY_MORE))
    return keywords[0] if keywords else "the schema"
