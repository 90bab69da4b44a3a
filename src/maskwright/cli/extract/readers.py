"""Reads a file as what the model sees of it: its text, or an image."""

import base64
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from maskwright.cli.files import read_text
from maskwright.engine import ReplyWarning

_IMAGE_TYPES = {".jpg": "jpeg", ".tif": "tiff"} | {
    f".{name}": name for name in ("png", "jpeg", "webp", "gif", "bmp", "tiff")
}
_ADVICE = {
    **dict.fromkeys([".doc", ".rtf", ".odt", ".pages"], "save it as .docx or PDF"),
    **dict.fromkeys([".ppt", ".pptx", ".odp"], "save it as PDF"),
    **dict.fromkeys([".xlsx", ".xlsm", ".xls", ".ods", ".parquet"], "it is a table, so name its --column"),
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
    return Content(_text_of(read_text(path)))


def _word(path: Path) -> Content:
    import mammoth

    return Content(_text_of(mammoth.convert_to_html(path, convert_image=lambda _: []).value))


def _pdf(path: Path) -> Content:
    import pypdfium2

    texts, scans = [], []
    with closing(pypdfium2.PdfDocument(path)) as document:
        for number, page in enumerate(document, 1):
            with closing(page):
                texts.append(page.get_textpage().get_text_bounded().replace("\r\n", "\n").strip())
                if not texts[-1] and next(page.get_objects(), None):
                    scans.append(number)
    if scans and not any(texts):
        raise ValueError("it is a scan with no text layer: run OCR on it, or give its pages as images")
    unread = ReplyWarning("pages_without_text", f"these pages are pictures, and were not read: {str(scans)[1:-1]}")
    return Content("\n\n".join(filter(None, texts)), unread=unread if scans else None)


def _text_of(html: str) -> str:
    """Keeps paragraphs, lists and a table's rows on lines of their own."""
    import inscriptis

    return str(inscriptis.get_text(html))


_READERS: dict[str, Callable[[Path], Content]] = {
    **dict.fromkeys([".html", ".htm", ".xhtml"], _html),
    ".docx": _word,
    ".pdf": _pdf,
}
