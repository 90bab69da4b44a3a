"""Reads the rows of a CSV, Excel, JSON Lines or Parquet file that has a given column."""

import csv
import sys
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing
from itertools import chain, islice
from pathlib import Path
from typing import Any, NamedTuple

from pydantic_core import from_json

from maskwright.cli.errors import CommandError
from maskwright.cli.extract.extra import WORKBOOK_SUFFIXES
from maskwright.cli.files import read_lines, read_text_lines

Cells = Sequence[Any]

_HEADER_ROWS = 50
"""The header is among this many rows at the top that are not empty."""
_SEPARATORS = ",;\t|"
_NO_SEPARATOR = "\x1f"


class Row(NamedTuple):
    cells: dict[str, Any]
    text: Any = None
    """Its cell in the column."""
    problem: str | None = None
    sheet: str = ""
    """Set if several sheets have the column."""


def is_table(path: Path) -> bool:
    return path.suffix.lower() in _READERS


def read_table(path: Path, column: str) -> Iterator[Row]:
    """Leaves out empty rows. Raises `CommandError` if the column is missing, and anything for a damaged file."""
    return _READERS[path.suffix.lower()](path, column)


# Formats


def _csv(path: Path, column: str) -> Iterator[Row]:
    csv.field_size_limit(sys.maxsize)
    tops = {each: _top(csv.reader(read_text_lines(path), delimiter=each)) for each in _SEPARATORS}
    widths = {each: len(top[at]) for each, top in tops.items() if (at := _header_index(top, column)) is not None}
    if not widths:
        raise _missing(path, column, chain.from_iterable(tops.values()))
    separator = max(widths, key=widths.__getitem__)
    # A list with one column is often saved with its commas unquoted.
    return _under_header(_csv_rows(path, separator if widths[separator] > 1 else _NO_SEPARATOR), path, column)


def _csv_rows(path: Path, separator: str) -> Iterator[Cells]:
    """It is strict, since a quote that is never closed would swallow the rows after it."""
    reader, line = csv.reader(read_text_lines(path), delimiter=separator, strict=True), 1
    try:
        for cells in reader:
            yield cells
            line = reader.line_num + 1
    except csv.Error:
        advice = 'a cell that opens with " must end with one, and double each one inside'
        raise CommandError(f"{path}:{line}: a quote is out of place: {advice}") from None


def _workbook(path: Path, column: str) -> Iterator[Row]:
    from python_calamine import CalamineWorkbook, SheetVisibleEnum

    with closing(CalamineWorkbook.from_path(path)) as book:
        names = [sheet.name for sheet in book.sheets_metadata if sheet.visible == SheetVisibleEnum.Visible]
        sheets = {
            name: sheet for name in names if (sheet := book.get_sheet_by_name(name, load_merged_cells=False)).height
        }
    tops = {name: _top(sheet.iter_rows()) for name, sheet in sheets.items()}
    found = [name for name, top in tops.items() if _header_index(top, column) is not None]
    if not found:
        raise _missing(path, column, chain.from_iterable(tops.values()))
    for name in found:
        rows = ([_workbook_value(cell) for cell in cells] for cells in sheets[name].iter_rows())
        for row in _under_header(rows, path, column):
            cells = {key: None if cell == "" else cell for key, cell in row.cells.items()}  # a blank has no type
            yield row._replace(cells=cells, sheet=name if len(found) > 1 else "")


def _workbook_value(cell: Any) -> Any:
    """A workbook holds every number as a float."""
    return int(cell) if isinstance(cell, float) and cell.is_integer() else cell


def _json_lines(path: Path, column: str) -> Iterator[Row]:
    keys: list[str] = []
    has_column = False
    for number, line in enumerate(read_lines(path), 1):
        try:
            cells = from_json(line.strip().encode() or b"{}")
        except ValueError:
            cells = None
        if not isinstance(cells, dict):
            yield Row({}, problem=f"line {number} is not one JSON object in UTF-8")
        elif _filled(list(cells.values())):
            keys, name = keys or list(cells), _name_of(column, list(cells), path)
            has_column |= name is not None
            yield Row(cells, cells.get(name))
    if not has_column:
        raise _missing(path, column, [keys]) if keys else CommandError(f"{path}: each line must be one JSON object")


def _parquet(path: Path, column: str) -> Iterator[Row]:
    from pyarrow.parquet import ParquetFile

    with ParquetFile(path) as file:
        if (name := _name_of(column, file.schema_arrow.names, path)) is None:
            raise _missing(path, column, [file.schema_arrow.names])
        for batch in file.iter_batches(batch_size=256):
            for values in filter(_filled, zip(*map(_arrow_values, batch.columns), strict=True)):
                cells = dict(zip(batch.column_names, values, strict=True))
                yield Row(cells, cells[name])


def _arrow_values(column: Any) -> list[Any]:
    """Python's times end at microseconds, so finer ones are carried as text."""
    ticks = column.cast("int64").drop_null().to_pylist() if getattr(column.type, "unit", None) == "ns" else ()
    return list((column.cast("string") if any(tick % 1000 for tick in ticks) else column).to_pylist())


_READERS: dict[str, Callable[[Path, str], Iterator[Row]]] = {
    **dict.fromkeys([".csv", ".tsv", ".txt"], _csv),
    **dict.fromkeys(WORKBOOK_SUFFIXES, _workbook),
    **dict.fromkeys([".jsonl", ".ndjson"], _json_lines),
    ".parquet": _parquet,
}


# Headers


def _under_header(grid: Iterable[Cells], path: Path, column: str) -> Iterator[Row]:
    rows = filter(_filled, grid)
    top = _top(rows)
    start = _header_index(top, column) or 0
    header = [str(cell).strip() for cell in top[start]]
    at, names = header.index(_name_of(column, header, path) or ""), _distinct(header)
    for cells in chain(top[start + 1 :], rows):
        if [str(cell).strip() for cell in cells] == header:  # files were joined
            continue
        named = {name: cell for name, title, cell in zip(names, header, cells, strict=False) if title or cell != ""}
        if _filled(cells[len(header) :]):
            problem = (
                f"the row has {len(cells)} cells and the header {len(header)}: quote a cell that holds the separator"
            )
            yield Row(named, problem=problem)
        else:
            yield Row(named, named.get(names[at]))


def _top(grid: Iterable[Cells]) -> list[Cells]:
    return list(islice(filter(_filled, grid), _HEADER_ROWS))


def _header_index(top: Sequence[Cells], column: str) -> int | None:
    """The first row that names the column, unless that is a title of the same name above a wider header."""
    found = [index for index, cells in enumerate(top) if _folded(column) in map(_folded, cells)]
    is_title = found and top[found[0]][0] != "" and _filled(top[found[0]]) == 1
    wider = [index for index in found if is_title and _filled(top[index]) > 1]
    return next(iter(wider + found), None)


def _name_of(column: str, names: Sequence[str], path: Path) -> str | None:
    """The name that `column` stands for, whatever its letter case and blanks."""
    found = [name for name in names if name == column] or [name for name in names if _folded(name) == _folded(column)]
    if len(found) > 1:
        raise CommandError(f"{path} has {len(found)} columns named {column!r}: rename all but one")
    return found[0] if found else None


def _distinct(header: Sequence[str]) -> list[str]:
    """A column with no name, or with an earlier one's, is told apart by its number."""
    return [
        name if name and name not in header[:index] else f"{name or 'column'} {index + 1}"
        for index, name in enumerate(header)
    ]


def _missing(path: Path, column: str, candidates: Iterable[Cells]) -> CommandError:
    header = max(candidates, key=_filled, default=())
    names = ", ".join(repr(str(cell)[:40]) for cell in header[:30] if cell != "")
    return CommandError(f"{path} has no column {column!r}" + (f"; it has {names}" if names else ", since it is empty"))


def _filled(cells: Cells) -> int:
    return sum(cell is not None and str(cell).strip() != "" for cell in cells)


def _folded(name: Any) -> str:
    return " ".join(unicodedata.normalize("NFKC", str(name)).casefold().replace("_", " ").split())
