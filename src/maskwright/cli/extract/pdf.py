"""Reads a PDF file's text layer and form fields."""

import ctypes
import logging
from collections.abc import Callable, Iterator
from contextlib import closing
from pathlib import Path
from typing import Any

from pypdfium2 import PdfDocument, PdfPage, raw

_LINE_END_HYPHEN = "\x02"
"""PDFium puts it in place of the hyphen and the line break. The hyphen is kept, since it may belong to a name."""

logging.getLogger("pypdfium2").setLevel(logging.ERROR)  # it advises another build of itself for each XFA form


def read_pages(path: Path) -> Iterator[str | None]:
    """Each page's text, or None for one that is only a picture."""
    with closing(PdfDocument(path)) as document:
        document.init_forms()
        for page in document:
            with closing(page):
                text = page.get_textpage().get_text_bounded().replace(_LINE_END_HYPHEN, "-")
                lines = [*text.splitlines(), *dict.fromkeys(_filled_fields(page))]  # each radio button has its group's
                text = "\n".join(lines).strip()
                yield None if not text and next(page.get_objects(), None) else text


def _filled_fields(page: PdfPage) -> Iterator[str]:
    """What was typed into a form is not in the text layer. A field goes by its tooltip, or else by its name."""
    for index in range(raw.FPDFPage_GetAnnotCount(page) if page.formenv else 0):
        widget = raw.FPDFPage_GetAnnot(page, index)
        getters = (
            raw.FPDFAnnot_GetFormFieldAlternateName,
            raw.FPDFAnnot_GetFormFieldName,
            raw.FPDFAnnot_GetFormFieldValue,
        )
        tooltip, name, value = (_string(getter, page.formenv, widget) for getter in getters)
        raw.FPDFPage_CloseAnnot(widget)
        if value:
            yield f"{tooltip or name}: {value}"


def _string(getter: Callable[..., int], *arguments: Any) -> str:
    size = getter(*arguments, None, 0)
    buffer = (ctypes.c_ushort * (size // 2))()
    getter(*arguments, buffer, size)
    return bytes(buffer).decode("utf-16-le", "replace").rstrip("\0")
