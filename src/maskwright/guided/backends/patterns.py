"""Rewrites regexes for libraries whose dialect differs from Python's `re` with ASCII classes."""

import re

_ASCII = {"d": "0-9", "w": "0-9A-Za-z_", "s": r" \t\n\r\f\v"}
_ATOM = re.compile(r"\[\^?\]?(?:\\.|[^]\\])*\]|\\[pPxu]\{[^}]*\}|\\.|.", re.DOTALL)


def unanchored(pattern: str) -> str:
    """Removes the anchors at the ends of top-level alternatives, which are redundant in a full match."""
    atoms, kept, depth = _ATOM.findall(pattern), [], 0
    for before, atom, after in zip(["|", *atoms], atoms, [*atoms[1:], "|"], strict=False):
        depth += (atom == "(") - (atom == ")")
        if depth or not ((atom in ("^", r"\A") and before == "|") or (atom in ("$", r"\Z") and after == "|")):
            kept.append(atom)
    return "".join(kept)


def for_rust(pattern: str) -> str:
    """Restricts `\\d`, `\\w` and `\\s` to ASCII. Rust's classes nest, so the replacement also works inside a class."""

    def respell(escape: re.Match[str]) -> str:
        letter = escape[1]
        return f"[{'^' * letter.isupper()}{_ASCII[letter.lower()]}]" if letter in "dwsDWS" else escape[0]

    return re.sub(r"\\(.)", respell, unanchored(pattern))


def inside_quotes(rust_pattern: str) -> str:
    """Excludes from wildcards and classes the characters that a JSON string must escape."""
    atoms = _ATOM.findall(rust_pattern)
    plain = r'[^"\\\x00-\x1f]'
    return "".join(plain if atom == "." else f"[{atom}&&{plain}]" if atom[0] == "[" else atom for atom in atoms)


def rust_literal(text: str) -> str:
    return "".join(char if char.isalnum() else f"\\x{{{ord(char):x}}}" for char in text)
