"""Lists what gets a record: each file, or each row of a table."""

import hashlib
import os
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from maskwright.cli.errors import CommandError
from maskwright.cli.extract.extra import check_installed
from maskwright.cli.extract.readers import Content, read_file
from maskwright.cli.extract.tables import is_table, read_table
from maskwright.cli.extract.values import as_text
from maskwright.reporting import first_line, printable

_CLUTTER = re.compile(r"\..*|~\$.*|Thumbs\.db|desktop\.ini|__MACOSX|.*\.progress(-wal)?")


@dataclass(frozen=True)
class Item:
    source: str
    body: Path | str | None = None
    """A file, or a cell's text. None if there is a `problem`."""
    problem: str | None = None
    carried: dict[str, Any] = field(default_factory=dict)
    """The cells of its row."""
    digest: str = ""
    """Of all that its record depends on."""

    @classmethod
    def of(cls, source: str, body: Path | str | None = None, problem: str | None = None, **rest: Any) -> "Item":
        if isinstance(body, Path):
            with body.open("rb") as file:
                digest = hashlib.file_digest(file, "sha256").hexdigest() + body.suffix.lower()
        else:
            digest = hashlib.sha256(ascii((body, problem)).encode()).hexdigest()
        return cls(printable(source), body, problem and printable(problem), digest=digest, **rest)

    def read(self) -> Content:
        """Raises `ValueError` with the reason why there is nothing to show the model."""
        if self.body is None:
            raise ValueError(self.problem)
        try:
            content = read_file(self.body) if isinstance(self.body, Path) else Content(self.body)
        except Exception as error:
            raise ValueError(_reason(error)) from None
        if not (content.image_url or content.text.strip()):
            raise ValueError("it holds no text")
        return content


def list_items(inputs: Sequence[Path], column: str | None, own_files: Collection[Path]) -> Iterator[Item]:
    """`own_files` are the command's schema and outputs, which may lie in a folder of inputs."""
    paths = list(_files(inputs, own_files))
    if column is None and (tables := [path for path in inputs if is_table(path) and path.suffix.lower() != ".txt"]):
        raise CommandError(f"{tables[0]} is a table: name the one of its columns that holds the text, with --column")
    for path in paths:
        check_installed(path)
        try:
            yield from [Item.of(str(path), path)] if column is None else _rows(path, column)
        except Exception as error:
            if len(paths) == 1:
                raise error if isinstance(error, CommandError) else CommandError(f"{path}: {_reason(error)}") from None
            yield Item.of(str(path), problem=_reason(error))


def _rows(path: Path, column: str) -> Iterator[Item]:
    if not is_table(path):
        raise CommandError(f"{path}: --column takes a .csv, .tsv, .xlsx, .xls, .ods, .jsonl or .parquet file")
    counts: Counter[str] = Counter()
    for row in read_table(path, column):
        counts[row.sheet] += 1
        source = f"{path}{row.sheet and f'[{row.sheet}]'}#{counts[row.sheet]}"
        yield Item.of(source, None if row.problem else as_text(row.text).strip(), row.problem, carried=row.cells)


def _files(inputs: Iterable[Path], own_files: Collection[Path]) -> Iterator[Path]:
    own = {path.resolve() for path in own_files}
    for path in inputs:
        if path.is_dir():
            yield from (each for each in _walk(path, set()) if each.resolve() not in own)
        elif path.is_file():
            yield path
        else:
            raise CommandError(f"cannot read {path}: there is no such file or folder")


def _walk(folder: Path, seen: set[Path]) -> Iterator[Path]:
    """Follows links. What cannot be opened is listed too, so that it gets a row that says so."""
    seen.add(folder.resolve())
    for path in sorted(folder.iterdir(), key=_natural_order):
        if _CLUTTER.fullmatch(path.name):
            continue
        if path.is_dir() and os.access(path, os.R_OK | os.X_OK):
            yield from () if path.resolve() in seen else _walk(path, seen)
        elif not (path.is_fifo() or path.is_socket()):
            yield path


def _natural_order(path: Path) -> tuple[list[str | int], str]:
    """Puts `page 2` before `Page 10`, as a file manager does."""
    pieces = re.split(r"([0-9]+)", path.name.casefold())
    return [int(piece) if index % 2 else piece for index, piece in enumerate(pieces)], path.name


def _reason(error: Exception) -> str:
    if isinstance(error, CommandError) or type(error) is ValueError:
        return str(error)
    return f"it cannot be read: {getattr(error, 'strerror', None) or first_line(error)}"
