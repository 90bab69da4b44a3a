"""Reads regular expressions, in Python's dialect or ECMA-262's, into expressions over characters."""

import re
import unicodedata
from typing import NoReturn

from maskwright.guided.compiler import assertions, charsets
from maskwright.guided.compiler.charsets import Ranges
from maskwright.guided.compiler.expressions import ANY_CHAR, ANY_TEXT, Expr, alt, cat, chars, look, negate, repeat
from maskwright.guided.compiler.limits import MAX_REGEX_CHARS, Meter, check_size
from maskwright.guided.compiler.scanner import QUANTIFIERS, Bounds, Scanner
from maskwright.guided.errors import ConstraintError

_COUNT = re.compile(r"\{([0-9]{0,18})(,?)([0-9]{0,18})\}")
_GROUP_NAME = re.compile(r"\?P?<[^\W\d][\w$]*>")
_FLAGS = re.compile(r"\?([a-zA-Z]*)(?:-([a-zA-Z]+))?([:)])")
_PROPERTY = re.compile(r"\{([\w=&. -]{1,64})\}|([A-Z])")
_PLAIN_RUN = re.compile(r"[^\\^$.|?*+()\[{]+(?![?*+{]|\(\?#)")
_COMMENTS = re.compile(r"(?:\(\?#[^)]*\))*+")
_VERBOSE_LAYOUT = re.compile(r"(?:\(\?#[^)]*\)|\s|#.*)*+", re.ASCII)
_CODE_ESCAPE = re.compile(
    r"u([dD][89abAB][0-9a-fA-F]{2})\\u([dD][c-fC-F][0-9a-fA-F]{2})"
    r"|[xu]\{([0-9a-fA-F]{1,8})\}|x([0-9a-fA-F]{2})|u([0-9a-fA-F]{4})|U([0-9a-fA-F]{8})"
)
_OCTAL = re.compile(r"0[0-7]{0,2}|[1-3][0-7]{2}")
_CHAR_NAME = re.compile(r"N\{([^}]*)\}")
_CONTROLS = {"a": 7, "f": 12, "n": 10, "r": 13, "t": 9, "v": 11}

WORK = 1_500_000
"""The work limit for parsing one pattern, or all patterns of a grammar. A range in a class costs one step."""


def read_regex(pattern: str) -> Expr:
    """Parses a Python regex with the semantics of `re.fullmatch` and `re.ASCII`."""
    meter = Meter(WORK)
    reader = Reader(pattern, meter)
    return assertions.whole(reader.read(), reader.looks_back, meter)


def read_ecma_pattern(pattern: str) -> Expr:
    """Parses an ECMA-262 regex as an unanchored search, as JSON Schema's `pattern` requires."""
    meter = Meter(WORK)
    reader = Reader(pattern, meter, ecma=True)
    return assertions.search(reader.read(), reader.looks_back, meter)


class Reader(Scanner):
    """A recursive-descent parser. It leaves backward assertions in the result for `assertions` to resolve."""

    def __init__(self, pattern: str, meter: Meter, ecma: bool = False, flags: str = "") -> None:
        check_size("regex", pattern, MAX_REGEX_CHARS)
        super().__init__(pattern)
        self._meter = meter
        self._ecma = ecma
        self._flags = set(flags)
        self._properties: set[str] = set()
        self.looks_back = False
        self.is_lazy = False

    def read(self) -> Expr:
        expression = self._alternatives()
        if self._at < len(self._text):
            self._fail("this parenthesis was never opened")
        return expression

    def _fail(self, reason: str, at: int | None = None) -> NoReturn:
        raise ConstraintError(reason, str(self._at if at is None else at))

    def _sequence(self) -> Expr:
        parts: list[Expr] = []
        while self._skip_layout() not in ("", "|", ")"):
            run = None if self._flags & {"i", "x"} else self._match(_PLAIN_RUN)
            parts.append(run[0] if run else self._repeated(self._atom()))
        return cat(*parts)

    def _skip_layout(self) -> str:
        """Skips comments, and whitespace in verbose mode, and returns the next character."""
        self._match(_VERBOSE_LAYOUT if "x" in self._flags else _COMMENTS)
        return self._peek()

    def _repeated(self, atom: Expr) -> Expr:
        self._skip_layout()
        bounds = self._quantifier()
        if bounds is None:
            return atom
        if self._peek() == "+":
            self._fail("possessive quantifiers are not supported")
        self.is_lazy |= self._take("?")
        return repeat(atom, *bounds)

    def _quantifier(self) -> Bounds | None:
        start = self._at
        if self._peek() in QUANTIFIERS:
            self._at += 1
            return QUANTIFIERS[self._text[start]]
        count = _COUNT.match(self._text, start)
        if not count or not (count[1] or (count[2] and not self._ecma)):
            return None
        self._at = count.end()
        return self._counts(count)

    def _atom(self) -> Expr:
        start, char = self._at, self._peek()
        if self._quantifier():
            self._fail("there is nothing to repeat", start)
        self._at += 1
        if char == "(":
            return self._group(start)
        if char == "[":
            return self._class(start)
        if char == ".":
            return ANY_CHAR if "s" in self._flags else chars(charsets.complement(self._line_breaks()))
        if char in "^$":
            return self._anchor(char)
        if char != "\\":
            return self._char(ord(char))
        if (assertion := self._escaped_assertion()) is not None:
            return assertion
        escaped = self._escape()
        return self._char(escaped) if isinstance(escaped, int) else chars(escaped)

    def _char(self, code: int) -> Expr:
        return chars(self._cased([(code, code)])) if "i" in self._flags else chr(code)

    def _cased(self, ranges: Ranges) -> Ranges:
        if "i" not in self._flags:
            return ranges
        ascii_only = "a" in self._flags or not (self._ecma or "u" in self._flags)
        cased = charsets.with_other_cases(ranges, ascii_only)
        self._meter.spend(4 * len(cased))
        return cased

    def _is_unicode(self) -> bool:
        return "u" in self._flags and "a" not in self._flags

    def _line_breaks(self) -> Ranges:
        return charsets.ECMA_LINE_BREAKS if self._ecma else charsets.LINE_FEED

    def _anchor(self, char: str) -> Expr:
        self.looks_back |= char == "^"
        edge = assertions.START if char == "^" else assertions.END
        if "m" not in self._flags:
            return edge if char == "^" or self._ecma else assertions.END_OF_LAST_LINE
        line_break = chars(self._line_breaks())
        return alt(edge, assertions.behind(line_break) if char == "^" else look(cat(line_break, ANY_TEXT)))

    def _escaped_assertion(self) -> Expr | None:
        char = self._peek()
        if not char or char not in "AZzbB":
            return None
        self._at += 1
        if char in "Zz":
            return assertions.END
        self.looks_back = True
        if char == "A":
            return assertions.START
        word = self._shorthand("w")
        self._meter.spend(len(word))
        return assertions.boundary(chars(word), char == "b")

    def _group(self, start: int) -> Expr:
        outer_flags = set(self._flags)
        kind = next((kind for kind in ("?=", "?!", "?<=", "?<!") if self._take(kind)), "")
        if not kind and self._peek() == "?" and not self._match(_GROUP_NAME):
            flags = self._match(_FLAGS)
            if not flags or set(flags[1] + (flags[2] or "")) - set("aimsux") or flags[0] == "?)":
                self._fail("this kind of group is not supported", start)
            if "u" in flags[1] and not self._is_unicode() and (self._ecma or start or flags[3] == ":"):
                self._fail("the flag u is read only as (?u), at the start of a Python pattern", start)
            self._flags = (self._flags | set(flags[1])) - set(flags[2] or "")
            if flags[3] == ")":
                return ""
        body = self._alternatives()
        if not self._take(")"):
            self._fail("this group is never closed", start)
        self._flags = outer_flags
        if kind.startswith("?<"):
            self.looks_back = True
            return assertions.behind(body, kind == "?<=")
        if kind:
            return look(cat(body, ANY_TEXT) if kind == "?=" else negate(cat(body, ANY_TEXT)))
        return body

    def _class(self, start: int) -> Expr:
        negated = self._take("^")
        first_member = -1 if self._ecma else self._at  # only Python reads a leading ] as a member
        listed: Ranges = []
        classes: Ranges = []
        while self._at == first_member or not self._take("]"):
            member_start = self._at
            member = self._class_member(start)
            if not isinstance(member, int):
                classes += member
            elif self._text.startswith("-]", self._at) or not self._take("-"):
                listed.append((member, member))
            elif not isinstance(last := self._class_member(start), int):
                classes += [(member, member), (ord("-"), ord("-")), *last]
            elif last < member:
                self._fail("this range is out of order", member_start)
            else:
                listed.append((member, last))
        ranges = self._cased(listed) + classes
        return chars(charsets.complement(ranges) if negated else ranges)

    def _class_member(self, start: int) -> int | Ranges:
        char = self._peek()
        if not char:
            self._fail("this character class is never closed", start)
        self._at += 1
        if char != "\\":
            return ord(char)
        return 8 if self._take("b") else self._escape()

    def _escape(self) -> int | Ranges:
        """Parses the escape after a backslash into a code point or a character class."""
        start = self._at - 1
        if (code := self._coded_char()) is not None:
            return code
        char = self._peek()
        self._at += 1
        if not char:
            self._fail("the pattern ends in a backslash", start)
        if char in "dDsSwWpP":
            ranges = self._property(start) if char in "pP" else self._shorthand(char.lower())
            self._meter.spend(2 * len(ranges))
            return ranges if char.islower() else charsets.complement(ranges)
        if char in "123456789k":
            self._fail("back-references are not supported", start)
        if char in _CONTROLS:
            return _CONTROLS[char]
        if char == "c" and self._peek().isascii() and self._peek().isalpha():
            self._at += 1
            return ord(self._text[self._at - 1]) % 32
        if char.isascii() and char.isalpha():
            self._fail(f"\\{char} is not a known escape", start)
        return ord(char)

    def _coded_char(self) -> int | None:
        start = self._at - 1
        if octal := self._match(_OCTAL):
            return int(octal[0], 8)
        if name := self._match(_CHAR_NAME):
            try:
                return ord(unicodedata.lookup(name[1]))
            except (KeyError, TypeError, UnicodeError):
                self._fail("there is no character of this name", start)
        if not (digits := self._match(_CODE_ESCAPE)):
            return None
        code, *low = (int(group, 16) for group in digits.groups() if group)
        if code > charsets.LAST_CHAR:
            self._fail("this character is beyond Unicode", start)
        return 0x10000 + ((code - 0xD800) << 10) + low[0] - 0xDC00 if low else code

    def _shorthand(self, letter: str) -> Ranges:
        if self._is_unicode():
            return charsets.unicode_class(letter)
        space = charsets.ECMA_SPACE if self._ecma else charsets.ASCII_SPACE
        return self._cased(charsets.WORD) if letter == "w" else charsets.DIGITS if letter == "d" else space

    def _property(self, start: int) -> Ranges:
        found = self._match(_PROPERTY) or self._fail("this is not a known Unicode property", start)
        name = found[1] or found[2]
        if name not in self._properties:
            self._properties.add(name)
            self._meter.spend(WORK // 50)  # a property lookup scans every code point
        ranges = charsets.unicode_property(name)
        if ranges is None:
            self._fail("this is not a known Unicode property", start)
        return self._cased(ranges)
