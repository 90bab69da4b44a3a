"""Writes a table as CSV, Excel, JSON Lines or Parquet."""

import csv
import re
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from maskwright.cli.errors import CommandError
from maskwright.cli.extract.extra import check_installed
from maskwright.cli.extract.rows import Table
from maskwright.cli.extract.values import as_json, as_text

Writer = Callable[[Table, Path], None]

_FORMULA = re.compile(r"\s*(?![-+]?[\d.,]*(?:\d[eE][-+]?\d+)?%?\Z)[=@+-]")


def writer_for(path: Path) -> Writer:
    if (writer := _WRITERS.get(path.suffix.lower())) is None:
        raise CommandError(f"the output's name must end in one of {', '.join(_WRITERS)}, and {path} does not")
    check_installed(path)
    return writer


def _csv(table: Table, path: Path, separator: str = ",") -> None:
    with path.open("w", encoding="utf-8-sig", newline="") as file:  # Excel knows UTF-8 only by its byte order mark
        writer = csv.writer(file, delimiter=separator)
        writer.writerow(map(_csv_cell, table.names))
        writer.writerows(map(_csv_cell, row) for row in table)


def _csv_cell(value: Any) -> str:
    """An apostrophe keeps a spreadsheet from running text as a formula. A signed number needs none."""
    text = as_text(value)
    return f"'{text}" if _FORMULA.match(text) else text


def _json_lines(table: Table, path: Path) -> None:
    with path.open("w", encoding="utf-8") as file:
        file.writelines(as_json(dict(zip(table.names, row, strict=True))) + "\n" for row in table)


def _excel(table: Table, path: Path) -> None:
    from maskwright.cli.extract import excel

    excel.write(table, path)


def _parquet(table: Table, path: Path) -> None:
    from maskwright.cli.extract import parquet

    parquet.write(table, path)


_WRITERS: dict[str, Writer] = {
    ".csv": _csv,
    ".tsv": partial(_csv, separator="\t"),
    ".xlsx": _excel,
    ".jsonl": _json_lines,
    ".parquet": _parquet,
}
