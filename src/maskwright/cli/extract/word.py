"""Reads a Word file's text: its page headers, body, footers and notes."""

from pathlib import Path

from docx2python import docx2python

_REPEATS = ("{*}moveFrom", "{*}Fallback")
"""The old place of a tracked move, and the copy of a text box for older programs."""
_PICTURES = ("{*}blip", "{*}imagedata", "{*}docPr")
"""Their file names would pass for text."""


def read_word(path: Path) -> str:
    """A table's row is one line, with tabs between its cells."""
    with docx2python(path, duplicate_merged_cells=False) as word:
        for part in word.docx_reader.content_files():
            for element in list(part.root_element.iter(*_REPEATS, *_PICTURES)):
                element.clear()
        rows = ("\t".join("\n".join(cell) for cell in row) for table in word.document for row in table)
        return "\n".join(filter(str.strip, rows))
