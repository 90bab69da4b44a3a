"""Writes a table as Parquet. A column whose values have no type in common is text."""

from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

import pyarrow as pa
from pyarrow.parquet import ParquetWriter

from maskwright.cli.extract.rows import Table
from maskwright.cli.extract.values import as_text

_BATCH_ROWS = 1000
_TYPES = {"string": pa.string(), "integer": pa.int64(), "number": pa.float64(), "boolean": pa.bool_()}
_MISFITS = (pa.ArrowException, OverflowError)


def write(table: Table, path: Path) -> None:
    types = [_TYPES.get(name or "", pa.null()) for name in table.types]
    for _ in range(2):  # the second pass checks the early rows against the types that later ones widened
        for columns in _batches(table):
            types = list(map(_widened, types, columns))
    types = [kind if _is_storable(kind) else pa.string() for kind in types]
    with ParquetWriter(path, pa.schema(zip(table.names, types, strict=True))) as writer:
        for columns in _batches(table):
            writer.write_batch(pa.record_batch(list(map(_array, columns, types)), names=table.names))


def _batches(table: Table) -> Iterator[list[Sequence[Any]]]:
    """Each is a list of columns."""
    rows = iter(table)
    while batch := list(islice(rows, _BATCH_ROWS)):
        yield list(zip(*batch, strict=True))


def _widened(kind: pa.DataType, values: Sequence[Any]) -> pa.DataType:
    try:
        schemas = [pa.schema({"": each}) for each in (kind, pa.array(values).type)]
        wide = pa.unify_schemas(schemas, promote_options="permissive").types[0]
        return pa.array(values, wide).type
    except _MISFITS:
        return pa.string()


def _is_storable(kind: pa.DataType) -> bool:
    """Parquet has no object without keys."""
    if pa.types.is_struct(kind) and not kind.num_fields:
        return False
    return all(_is_storable(kind.field(index).type) for index in range(kind.num_fields))


def _array(values: Sequence[Any], kind: pa.DataType) -> pa.Array:
    is_text = kind == pa.string()
    return pa.array([as_text(value) if is_text and value is not None else value for value in values], kind)
