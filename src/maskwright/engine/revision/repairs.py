"""Repairs for the places where JSON's syntax or a format trips a model that knows the right value."""

import json
import re
from collections.abc import Collection, Iterator

from maskwright.engine.revision.edit import Edit
from maskwright.engine.revision.source import Source
from maskwright.guided.json_scanner import Container, Value, path_in
from maskwright.guided.outline import Outline

_HOST = re.compile(rb'"[\w.-]{0,253}')
_BARE_LINK = re.compile(rb'(?:[\w-]+\.)+[a-z]{2,}[/?#"]', re.IGNORECASE)
_CONTEXT_CHARS = 16


def join_opener(container: Container, root: Outline, piece: bytes, tokens: Collection[bytes]) -> Iterator[Edit]:
    """Token healing for the bracket that ends the token `piece`.

    A model writes a bare `{` when it means to break the line. If the layout bans that, it is left with a lone `"`,
    which in its training data nearly always starts an empty key. The one token `{"` is how it starts a key inline.
    """
    if piece + (b"}" if container.is_object else b"]") not in tokens:
        return  # the model may be on its only way to an empty one
    if container.is_object:
        yield Edit(container.start, b'{"')
    elif opener := {"string": b'["', "object": b'[{"'}.get(root.at(path_in(container)).type or ""):
        yield Edit(container.start, opener)


def open_list(container: Container, root: Outline, text: bytearray) -> Iterator[Edit]:
    """Token healing for a lone blank where a list is due.

    A model writes that blank before digits. After it, `[-` is as likely as `[`, which turns a number negative.
    """
    if container.key is not None and text.endswith(b": ") and root.at(path_in(container)).type == "array":
        yield Edit(len(text) - 1, b" [")


def may_need_scheme(value: Value, root: Outline, text: bytearray) -> bool:
    """Whether an open string must be a link, and so far could be a host name."""
    return bool(_HOST.fullmatch(text, value.start)) and root.at(value.path).get("format") in ("uri", "iri")


def add_scheme(value: Value, root: Outline, text: bytearray, wanted: bytes) -> Iterator[Edit]:
    """Puts `https://` before a bare host name, which the mask would otherwise take for an endless scheme."""
    if may_need_scheme(value, root, text) and _BARE_LINK.match(link := bytes(text[value.start + 1 :]) + wanted):
        yield Edit(value.start + 1, b"https://" + link)


def escape_quote(value: Value, text: bytearray, source: Source) -> Iterator[Edit]:
    """Escapes a quotation mark that the model copied from the prompt, and that would end its string by accident."""
    before = text[value.start : value.end - 1]
    if not before.startswith(b'"'):
        return
    is_inside = before.count(b'\\"') % 2 == 1
    if not (is_inside or before.endswith((b" ", b"("))):
        return
    copied = json.loads(before + b'"')[-_CONTEXT_CHARS:] + '"'
    if re.search(re.escape(copied) + ("" if is_inside else r"\w"), source.text):
        yield Edit(value.end - 1, b'\\"')


def quote_digits(container: Container | None, root: Outline, text: bytearray, digits: bytes) -> Iterator[Edit]:
    """Opens a string for a number, such as a postcode. Otherwise the model's next best token is often null."""
    if container and container.key is not None and root.at(path_in(container)).type == "string":
        if text.endswith(b": "):
            yield Edit(len(text) - 1, b' "' + digits.lstrip())  # the blank and the quotation mark are one token
        if text.endswith((b":", b": ")):
            yield Edit(len(text), digits.removesuffix(digits.lstrip()) + b'"' + digits.lstrip())


def may_have_thousands(value: Value, text: bytearray) -> bool:
    """Whether a comma has ended an object's integer. In an array, digits after it would be the next item."""
    is_member = value.container is not None and value.container.is_object
    return is_member and text.startswith(b",", value.end) and text[value.start : value.end].lstrip(b"-").isdigit()


def join_thousands(value: Value, text: bytearray, source: Source) -> Iterator[Edit]:
    """Completes a number that the model was copying with its thousands separators, so that a comma ended it."""
    digits = text[value.start : value.end].lstrip(b"-")
    if len(digits) <= 3 and may_have_thousands(value, text):
        rests = set(re.findall(rf"(?<![\d.,]){digits.decode()}((?:,\d{{3}})*)(?!\d)", source.text))
        if len(rests) == 1 and (rest := rests.pop()):  # the prompt has no other number that starts so
            yield Edit(value.end, rest.replace(",", "").encode())


def keep_point(value: Value, text: bytearray, source: Source, digits: bytes) -> Iterator[Edit]:
    """Puts the decimal point before `digits`, if the prompt has them only as the fraction of the open number.

    A model that wanted `"$186.50"`, and was refused the quotation mark, is as likely to write 18650 as 186.50.
    """
    whole, more = text[value.start :].lstrip(b"-").decode(), digits.decode()
    amounts = source.amounts
    is_fraction = any(before == whole and after.startswith(more) and not scale for before, after, scale in amounts)
    if is_fraction and not any(before.startswith(whole + more) for before, _, _ in amounts):
        yield Edit(len(text), b"." + digits)
