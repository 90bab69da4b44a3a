"""Reads a file as what the model sees of it: its text, or an image."""

import base64
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from maskwright.cli.extract.extra import HTML_SUFFIXES, WORKBOOK_SUFFIXES
from maskwright.cli.files import read_text
from maskwright.engine import ReplyWarning

_IMAGE_TYPES = {".jpg": "jpeg", ".tif": "tiff"} | {
    f".{name}": name for name in ("png", "jpeg", "webp", "gif", "bmp", "tiff")
}
_ADVICE = {
    **dict.fromkeys([".doc", ".rtf", ".odt", ".pages"], "save it as .docx or PDF"),
    **dict.fromkeys([".ppt", ".pptx", ".odp"], "save it as PDF"),
    **dict.fromkeys([*WORKBOOK_SUFFIXES, ".parquet"], "it is a table, so name its --column"),
}


@dataclass(frozen=True)
class Content:
    text: str = ""
    image_url: str | None = None
    unread: ReplyWarning | None = None
    """Says what part of the file is in neither."""


def read_file(path: Path) -> Content:
    """A damaged file may raise anything. A file with an unknown suffix is read as plain text."""
    suffix = path.suffix.lower()
    if suffix in _ADVICE:
        raise ValueError(f"a {suffix} file is not read as a document: {_ADVICE[suffix]}")
    if suffix in _IMAGE_TYPES:
        return Content(
            image_url=f"data:image/{_IMAGE_TYPES[suffix]};base64,{base64.b64encode(path.read_bytes()).decode()}"
        )
    return _READERS.get(suffix, _plain)(path)


def _plain(path: Path) -> Content:
    if "\0" in (text := read_text(path)):
        raise ValueError("it is not text, HTML, PDF, Word or an image")
    return Content(text)


def _html(path: Path) -> Content:
    import inscriptis

    return Content(inscriptis.get_text(read_text(path)))


def _word(path: Path) -> Content:
    from maskwright.cli.extract.word import read_word

    return Content(read_word(path))


def _pdf(path: Path) -> Content:
    from maskwright.cli.extract.pdf import read_pages

    texts = list(read_pages(path))
    scans = [number for number, text in enumerate(texts, 1) if text is None]
    if scans and not any(texts):
        raise ValueError("it is a scan with no text layer: run OCR on it, or give its pages as images")
    unread = ReplyWarning("pages_without_text", f"these pages are pictures, and were not read: {str(scans)[1:-1]}")
    return Content("\n\n".join(filter(None, texts)), unread=unread if scans else None)


_READERS: dict[str, Callable[[Path], Content]] = {
    **dict.fromkeys(HTML_SUFFIXES, _html),
    ".docx": _word,
    ".pdf": _pdf,
}
