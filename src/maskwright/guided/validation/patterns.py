"""Translates patterns for validation with the `regex` package, which has timeouts and can release the GIL.

This deliberately shares no code with the compiler's regex parser, so that validation cannot inherit its bugs.
"""

import re
from functools import lru_cache

import regex

_SPACE = r"\t-\r \xa0\u1680\u2000-\u200a\u2028\u2029\u202f\u205f\u3000\ufeff"
_CLASSES = {"d": "0-9", "w": "0-9A-Za-z_", "s": _SPACE}
_WORD = f"[{_CLASSES['w']}]"
_BOUNDARY = f"(?:(?<={_WORD})(?!{_WORD})|(?<!{_WORD})(?={_WORD}))"
_OUTSIDE_CLASS = {".": r"[^\n\r\u2028\u2029]", "$": r"\Z", "{": r"\{", r"\b": _BOUNDARY, r"\B": f"(?!{_BOUNDARY})"}
_CONTROLS = {"b": 8, "t": 9, "n": 10, "v": 11, "f": 12, "r": 13, "0": 0}

_ESCAPE = (
    r"\\u[dD][89abAB]\w\w\\u[dD][c-fC-F]\w\w|\\u[0-9a-fA-F]{4}|\\x[0-9a-fA-F]{2}"
    r"|\\[upPN]\{[^}]*\}|\\[pP][A-Z]|\\0[0-7]{1,2}|\\k<[^>]*>|\\c[A-Za-z]|\\[1-9][0-9]*|\\."
)
_CLASS_ATOM = re.compile(rf"{_ESCAPE}|.", re.DOTALL)
_ECMA_TOKEN = re.compile(rf"\[(?:\\.|[^]\\])*\]|\{{[0-9]+,?[0-9]*\}}|{_ESCAPE}|.", re.DOTALL)
_PYTHON_TOKEN = re.compile(rf"\[\^?\]?(?:\\.|[^]\\])*\]|\{{[0-9]*,?[0-9]*\}}|{_ESCAPE}|.", re.DOTALL)

_MAX_UNROLLED = 200_000  # `regex` unrolls minimum counts at compile time, which no timeout covers


@lru_cache(maxsize=256)
def ecma_pattern(pattern: str) -> regex.Pattern[str]:
    """Compiles a JSON Schema `pattern` (ECMA-262). Raises `ValueError` or `regex.error` if it is unsupported."""
    tokens = _ECMA_TOKEN.findall(pattern)
    if re.search(r"\(\?[a-z]*[ms]", "".join(token if len(token) == 1 else " " for token in tokens)):
        raise ValueError("validators disagree on the flags `m` and `s`")
    return _compile(list(map(_ecma_token, tokens)), regex.VERSION1)


@lru_cache(maxsize=256)
def python_pattern(pattern: str) -> regex.Pattern[str]:
    """Compiles `re` syntax with ASCII classes. `{e}` and `[:alpha:]` are literals in `re`, unlike in `regex`."""
    tokens = [r"\{" if token == "{" else token for token in _PYTHON_TOKEN.findall(pattern)]
    tokens = [re.sub(r"(?<=\w):\]$", r"\\:]", token) for token in tokens]
    return _compile(list(map(_with_unicode_properties, tokens)), regex.VERSION0 | regex.ASCII)


def _with_unicode_properties(token: str) -> str:
    """Turns on Unicode mode for `\\p{...}`, which `regex.ASCII` would also limit to ASCII."""
    has_property = any(atom[:2] in (r"\p", r"\P") for atom in _CLASS_ATOM.findall(token))
    return f"(?u:{token})" if has_property else token


def _compile(tokens: list[str], flags: int) -> regex.Pattern[str]:
    sizes, last = [0], 0  # the unrolled size of each open group, and of the latest atom
    for token in tokens:
        if token == "(":
            sizes.append(0)
        elif count := re.match(r"\{([0-9]+)", token):
            sizes[-1] += last * max(int(count[1]) - 1, 0)
        else:
            last = sizes.pop() if token == ")" and len(sizes) > 1 else 1
            sizes[-1] += last
    if sum(sizes) > _MAX_UNROLLED:
        raise ValueError("a pattern's repeat counts are too large")
    return regex.compile("".join(tokens), flags, cache_pattern=False)


def _ecma_token(token: str) -> str:
    if token in _OUTSIDE_CLASS:
        return _OUTSIDE_CLASS[token]
    if token.startswith("[") and len(token) > 1:
        return _ecma_class(token[1:-1])
    if token.startswith(r"\k<"):
        return rf"\g{token[2:]}"
    if token.startswith("\\") and token[1:2] not in "123456789":
        return _ecma_atom(token)
    return token


def _ecma_class(body: str) -> str:
    negated = body.startswith("^")
    atoms = _CLASS_ATOM.findall(body[negated:])
    if not atoms:
        return r"[\x00-\U0010ffff]" if negated else "(?!)"
    parts, index = [], 0
    while index < len(atoms):
        three = [_ecma_atom(atom) for atom in atoms[index : index + 3]]
        # A dash makes a range only between two single characters; `[\w-.]` holds a plain dash.
        is_range = len(three) == 3 and atoms[index + 1] == "-" and all(part.startswith(r"\U") for part in three)
        parts.append(f"{three[0]}-{three[2]}" if is_range else three[0])
        index += 3 if is_range else 1
    return f"[{'^' * negated}{''.join(parts)}]"


def _ecma_atom(atom: str) -> str:
    """Translates one character or class escape to a form that means the same inside and outside `[...]`."""
    letter, rest = atom[1:2], atom[2:]
    if letter.lower() in _CLASSES:
        return f"[{'^' * letter.isupper()}{_CLASSES[letter.lower()]}]"
    if letter in ("p", "P") and rest:
        return atom
    if letter in ("u", "x") and rest:
        units = [int(unit, 16) for unit in rest.strip("{}").split(r"\u")]
        code = units[0] if len(units) == 1 else 0x10000 + (units[0] - 0xD800 << 10) + units[1] - 0xDC00
    elif letter == "0" and rest:
        code = int(rest, 8)
    elif letter == "c" and rest:
        code = ord(rest) % 32
    elif letter in _CONTROLS:
        code = _CONTROLS[letter]
    elif letter.isascii() and letter.isalnum():
        raise ValueError(f"validators disagree on the meaning of {atom}")
    else:
        code = ord(atom[-1])
    return rf"\U{code:08x}"
