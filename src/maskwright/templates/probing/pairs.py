"""Learns how a template writes arguments that are not a JSON object."""

import re
from typing import Any

from maskwright.guided.calls.syntax import Pairs, type_name
from maskwright.templates.probing.samples import KEY, VALUE, Samples, calling

NUMBER = 70315
AWKWARD = "a \"b\" 'c' <d> & \\e\n  é"

_OTHER_KEY = "b0key"  # after `KEY`, since some templates sort
_VALUES = {"true|True": True, "null|None": None, rf"\[\s*{NUMBER}\s*\]": [NUMBER], r"\{[^{]*\}": {"c0key": NUMBER}}


class UnknownFormat(Exception):
    """The template writes tool calls in a way that cannot be followed."""


def find_pairs(samples: Samples, opening: str, call_end: str, empty: str) -> Pairs:
    """`call_end` is the text after the last value, if that is a number."""

    def after_key(value: Any) -> str:
        """The text between a key that has this value and the next key."""
        return samples.reply(calling({KEY: value, _OTHER_KEY: NUMBER})).partition(KEY)[2].partition(_OTHER_KEY)[0]

    infix, _, between = after_key(NUMBER).partition(str(NUMBER))
    string_infix, _, after_string = after_key(VALUE).partition(VALUE)
    quote, end = after_string.removesuffix(between), samples.shared_start(between, call_end).rstrip()
    infixes = {"number": infix, "string": string_infix.removesuffix(quote)}
    written = ""
    for pattern, value in _VALUES.items():
        found = re.fullmatch(f"(.*)({pattern}){re.escape(between)}", after_key(value), re.DOTALL)
        infixes[type_name(value)] = found[1] if found else infix
        written += found[2] if found else ""
    before, is_verbatim, after = after_key(AWKWARD).partition(AWKWARD)
    wrapper = before.removeprefix(string_infix), after.removesuffix(after_string)
    pairs = Pairs(
        opening,
        between.removeprefix(end),
        call_end.removeprefix(end),
        empty,
        infixes,
        end,
        quote,
        wrapper if is_verbatim and all(wrapper) else None,
        is_deep=len(quote) > 1 and "{c0key:" in written,
        is_python="True" in written or "None" in written,
    )
    if KEY in between:
        raise UnknownFormat("a value is closed by its key")
    if not all((pairs.separator, pairs.closing, pairs.empty, pairs.terminator, pairs.key_end)):
        raise UnknownFormat("its arguments have no delimiters that tell where each ends")
    return pairs
