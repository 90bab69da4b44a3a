"""Reads the user's text files: UTF-8, UTF-16 or UTF-32, with or without a BOM, and with any line endings."""

import codecs
import io
import json
import re
from collections.abc import Iterator
from pathlib import Path

from maskwright.cli.errors import CommandError

UNDECODABLE = "\udcff"
"""Replaces undecodable bytes. It is a lone surrogate, so it cannot come from valid input."""

# Legacy code pages cannot be told apart, and a wrong guess would silently change the text.
NOT_TEXT = "this is not UTF-8 or UTF-16 text; save the file as UTF-8"


def _stand_in(error: UnicodeError) -> tuple[str, int]:
    assert isinstance(error, UnicodeDecodeError)
    return UNDECODABLE, error.end


codecs.register_error(__name__, _stand_in)


def read_lines(path: Path) -> Iterator[str]:
    """Yields lines with `\\n` endings. A BOM is stripped from any line, since files may have been concatenated."""
    try:
        with (
            path.expanduser().open("rb") as file,
            io.TextIOWrapper(file, json.detect_encoding(file.peek(4)), errors=__name__) as text,
        ):
            for line in text:
                yield line.lstrip("\ufeff")
    except OSError as error:
        raise CommandError(f"cannot read {path}: {error.strerror}") from None


def read_text_lines(path: Path) -> Iterator[str]:
    """As `read_lines`, but a line that cannot be decoded is an error."""
    for number, line in enumerate(read_lines(path), 1):
        if UNDECODABLE in line:
            raise CommandError(f"{path}:{number}: {NOT_TEXT}")
        yield line


def read_text(path: Path) -> str:
    return "".join(read_text_lines(path))


def read_template(path: Path) -> str:
    """Strips blank lines before the first tag and after the last, which would otherwise go into every prompt."""
    return re.sub(r"\A\s*\n(?=\{[{%#])|(?<=[%#]\})[ \t]*\n\s*\Z", "", read_text(path))
