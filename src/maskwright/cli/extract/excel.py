"""Writes a table as an Excel workbook, in which text is never a formula."""

import datetime
import math
from itertools import chain
from pathlib import Path
from typing import Any

from xlsxwriter import Workbook

from maskwright.cli.errors import CommandError
from maskwright.cli.extract.rows import Table
from maskwright.cli.extract.values import as_text
from maskwright.cli.terminal import complain

_MOST_ROWS, _MOST_COLUMNS, _MOST_CHARS, _MOST_DIGITS = 1_048_576, 16_384, 32_767, 15
_CUT_MARK = " [cut to fit the cell]"


def write(table: Table, path: Path) -> None:
    if len(table) >= _MOST_ROWS or len(table.names) > _MOST_COLUMNS:
        raise CommandError(f"{len(table):,} rows of {len(table.names):,} columns are too many for Excel")
    with path.open("wb") as file, Workbook(file, {"constant_memory": True, "use_zip64": True}) as book:
        sheet, bold = book.add_worksheet(), book.add_format({"bold": True})
        dates = {datetime.date: "yyyy-mm-dd", datetime.datetime: "yyyy-mm-dd hh:mm:ss"}
        formats = {kind: book.add_format({"num_format": spelling}) for kind, spelling in dates.items()}
        sheet.set_column(0, len(table.names) - 1, width=20)
        sheet.set_row(0, cell_format=bold)
        sheet.freeze_panes(1, 0)
        sheet.autofilter(0, 0, len(table), len(table.names) - 1)
        cut = 0
        for row, values in enumerate(chain([table.names], table)):
            for column, value in enumerate(values):
                if _is_native(value):
                    sheet.write(row, column, value, formats.get(type(value)))
                elif text := as_text(value):
                    cut += len(text) > _MOST_CHARS
                    _write_text(sheet, row, column, text)
    if cut:
        complain("warning", f"{cut} cells were cut to Excel's {_MOST_CHARS:,} characters; other formats keep all")


def _is_native(value: Any) -> bool:
    """Whether a cell can hold it exactly, other than as text."""
    if isinstance(value, datetime.date):
        return value.year > 1900 and getattr(value, "tzinfo", None) is None
    return (
        abs(value) < 10**_MOST_DIGITS if isinstance(value, int) else isinstance(value, float) and math.isfinite(value)
    )


def _write_text(sheet: Any, row: int, column: int, text: str) -> None:
    if len(text) > _MOST_CHARS:
        text = text[: _MOST_CHARS - len(_CUT_MARK)] + _CUT_MARK
    if text.startswith("<r>") and text.endswith("</r>"):  # XlsxWriter would take it for markup of its own
        sheet.write_rich_string(row, column, text[0], text[1], text[2:])
    else:
        sheet.write_string(row, column, text)
