"""The string formats of JSON Schema that are enforced. Any other format is an annotation."""

from typing import NamedTuple


class Format(NamedTuple):
    """A format as two full-match regexes, since validators disagree on edge cases.

    `pattern` is used for generation: every validator accepts what it matches. `loose` is used under `not`: every
    validator rejects what it does not match.
    """

    pattern: str
    loose: str
    max_length: int | None = None
    needs_escapes: bool = False


_HEX = "[0-9A-Fa-f]"
_ANYTHING = "(?s:.*)"

_FOURTH = "(?:0[48]|[2468][048]|[13579][26])"
_YEAR = "(?:[1-9][0-9]{3}|0[1-9][0-9]{2}|00[1-9][0-9]|000[1-9])"
# Every month and day but February 29.
_DAY = "(?:(?:0[1-9]|1[0-2])-(?:0[1-9]|1[0-9]|2[0-8])|(?:0[13-9]|1[0-2])-(?:29|30)|(?:0[13578]|1[02])-31)"
_DATE = f"(?:{_YEAR}-{_DAY}|(?:[0-9]{{2}}{_FOURTH}|{_FOURTH}00)-02-29)"
_CLOCK = "(?:[01][0-9]|2[0-3]):[0-5][0-9]"
_TIME = rf"{_CLOCK}:[0-5][0-9](?:\.[0-9]{{1,12}})?(?:[Zz]|[+-]{_CLOCK})"  # no leap second: most parsers refuse it
_LOOSE_DATE = f"(?:{_DATE}|0000-[0-9]{{2}}-[0-9]{{2}})"
_LOOSE_TIME = rf"{_CLOCK}:(?:[0-5][0-9]|60)(?:\.[0-9]+)?(?:[Zz]|[+-]{_CLOCK})"

_N = "[0-9]{1,6}"  # so that the total fits the duration types of common parsers
_DURATION_TIME = f"T(?:{_N}H(?:{_N}M(?:{_N}S)?)?|{_N}M(?:{_N}S)?|{_N}S)"
_DURATION_DATE = f"(?:{_N}Y(?:{_N}M(?:{_N}D)?)?|{_N}M(?:{_N}D)?|{_N}D)"

_LABEL = "[A-Za-z0-9](?:[A-Za-z0-9-]{0,61}[A-Za-z0-9])?"
_HOSTNAME = rf"{_LABEL}(?:\.{_LABEL})*"
_MAIL_WORD = "[A-Za-z0-9!#$%&'*+/=?^_`{|}~-]+"
_EMAIL = rf"{_MAIL_WORD}(?:\.{_MAIL_WORD})*@{_LABEL}(?:\.{_LABEL})+"

_OCTET = "(?:25[0-5]|2[0-4][0-9]|1[0-9]{2}|[1-9]?[0-9])"
_IPV4 = rf"{_OCTET}(?:\.{_OCTET}){{3}}"


def _ipv6() -> str:
    """Eight groups, of which a run may be `::` and the last two may be an IPv4 address."""
    group = f"{_HEX}{{1,4}}"
    last_two = f"(?:{group}:{group}|{_IPV4})"
    forms = [f"(?:{group}:){{6}}{last_two}"]
    for after in range(8):
        head = f"(?:(?:{group}:){{0,{6 - after}}}{group})?" if after < 7 else ""
        tail = f"(?:{group}:){{{after - 2}}}{last_two}" if after > 1 else group * after
        forms.append(f"{head}::{tail}")
    return f"(?:{'|'.join(forms)})"


_IPV6 = _ipv6()


def _uri(extra: str = "", relative: bool = False) -> str:
    """RFC 3986, with the `extra` characters of an IRI."""

    def char(also: str) -> str:
        return f"(?:[A-Za-z0-9._~!$&'()*+,;={also}{extra}-]|%{_HEX}{{2}})"

    authority = rf"//(?:{char(':')}*@)?(?:\[{_IPV6}\]|{char('')}*)(?::[0-9]{{0,5}})?(?:/{char(':@/')}*)?"
    rooted = f"/(?:{char(':@')}{char(':@/')}*)?"
    absolute = f"[A-Za-z][A-Za-z0-9+.-]*:(?:{authority}|{rooted}|{char(':@')}{char(':@/')}*)?"
    path = f"(?:{absolute}|{authority}|{rooted}|{char('@')}+(?:/{char(':@/')}*)?)?" if relative else absolute
    return rf"{path}(?:\?{char(':@/?')}*)?(?:#{char(':@/?')}*)?"


_IRI_CHARS = "\u00a0-\ud7ff\uf900-\ufdcf\ufdf0-\uffef\U00010000-\U0001fffd\U00020000-\U0002fffd"
_LOOSE_URI = f"[A-Za-z][A-Za-z0-9+.-]*:{_ANYTHING}"
_POINTER = "(?:/(?:[^~/]|~[01])*)*"
_VARIABLE = r"\w+(?:\.\w+)*(?:\*|:[1-9][0-9]{0,2})?"
_URI_TEMPLATE = rf"(?:[!#$&(-;=?-\[\]_a-z~]|%{_HEX}{{2}}|\{{[+#./;?&]?{_VARIABLE}(?:,{_VARIABLE})*\}})*"


def _regex(depth: int) -> str:
    """A common subset of regex syntax, with groups nested `depth` deep. The full syntax is not regular."""
    member = r"(?:a-z|A-Z|0-9|a-f|A-F|1-9|[^\\\[\]^-]|\\[dDsSwW\\.\[\]/-])"
    atom = rf"[^\\^$|?*+()\[\]{{}}]|\\[dDsSwWnrt\\^$.|?*+()\[\]{{}}/]|\[\^?{member}+-?\]"
    group = rf"|\((?:\?:)?{_regex(depth - 1)}\)" if depth else ""
    return rf"(?:[$^|]|(?:{atom}{group})(?:(?:[?*+]|\{{(?:[0-9]{{1,3}},?|[0-9],[1-9][0-9]{{1,2}})\}})\??)?)*"


def _uuid(version: str = _HEX, variant: str = _HEX) -> str:
    return f"{_HEX}{{8}}-{_HEX}{{4}}-{version}{_HEX}{{3}}-{variant}{_HEX}{{3}}-{_HEX}{{12}}"


_MAIL = Format(_EMAIL, f"{_ANYTHING}@{_ANYTHING}")
_HOST = Format(_HOSTNAME, r"[^\s/:@]*", max_length=253)

FORMATS = {
    "date": Format(_DATE, _LOOSE_DATE),
    "time": Format(_TIME, _LOOSE_TIME),
    "date-time": Format(f"{_DATE}[Tt]{_TIME}", f"{_LOOSE_DATE}[Tt ]{_LOOSE_TIME}"),
    "duration": Format(f"P(?:{_DURATION_DATE}(?:{_DURATION_TIME})?|{_DURATION_TIME}|{_N}W)", "[+-]?P[0-9A-Z.,:+-]+"),
    "email": _MAIL,
    "idn-email": _MAIL,
    "hostname": _HOST,
    "idn-hostname": _HOST,
    "ipv4": Format(_IPV4, _IPV4),
    "ipv6": Format(_IPV6, _IPV6),
    "uuid": Format(_uuid(), "[0-9A-Fa-f-]{36,}"),
    # Pydantic's own formats, which other validators do not know
    **{f"uuid{version}": Format(_uuid(version, "[89ABab]"), _ANYTHING) for version in "1345678"},
    "uri": Format(_uri(), _LOOSE_URI),
    "uri-reference": Format(_uri(relative=True), _ANYTHING),
    "iri": Format(_uri(_IRI_CHARS), _LOOSE_URI),
    "iri-reference": Format(_uri(_IRI_CHARS, relative=True), _ANYTHING),
    "uri-template": Format(_URI_TEMPLATE, _ANYTHING),
    "json-pointer": Format(_POINTER, _POINTER, needs_escapes=True),
    "relative-json-pointer": Format(f"(?:0|[1-9][0-9]{{0,8}})(?:#|{_POINTER})", f"[0-9]{_ANYTHING}", None, True),
    "regex": Format(_regex(2), _ANYTHING, needs_escapes=True),
}
