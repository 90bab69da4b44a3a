"""`OUT.progress`: an SQLite file that keeps each record as soon as it is made, so that a run can resume.

A record's key is a digest of the job's settings and of the item's content. So inputs may be added, moved or changed
between runs, and no record is ever taken for another text, model or schema.
"""

import hashlib
import json
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from maskwright.cli.errors import CommandError
from maskwright.cli.extract.inputs import Item
from maskwright.cli.extract.records import Leaf, Record, Span, data_of, leaves_of, tree_of
from maskwright.engine import ReplyWarning

_FORMAT = 1
_TABLES = f"""
    PRAGMA journal_mode = WAL;
    BEGIN;
    PRAGMA user_version = {_FORMAT};
    CREATE TABLE records (key BLOB PRIMARY KEY, status TEXT, record TEXT);
    CREATE TABLE outputs (digest BLOB PRIMARY KEY);
    COMMIT;
"""


class Journal:
    def __init__(self, database: sqlite3.Connection, job: str) -> None:
        self._database = database
        self._job = hashlib.sha256(job.encode()).digest()

    def is_done(self, item: Item) -> bool:
        """An item that failed is not, so each run tries it again."""
        query = "SELECT 1 FROM records WHERE key = ? AND status != 'failed'"
        return self._database.execute(query, [self._key(item)]).fetchone() is not None

    def __getitem__(self, item: Item) -> Record:
        query = "SELECT status, record FROM records WHERE key = ?"
        status, text = self._database.execute(query, [self._key(item)]).fetchone()
        stored = json.loads(text)
        leaves = iter(stored["leaves"])
        tree = tree_of(stored["data"], lambda _, value: _leaf(value, *next(leaves))) if "data" in stored else None
        return Record(status, tuple(ReplyWarning(*each) for each in stored["warnings"]), tree)

    def __setitem__(self, item: Item, record: Record) -> None:
        leaves = [(leaf.probability, leaf.overruled, leaf.span) for _, leaf in leaves_of(record.tree)]
        stored = {"warnings": record.warnings, "leaves": leaves} | (
            {} if record.tree is None else {"data": data_of(record.tree)}
        )
        self._database.execute(
            "REPLACE INTO records VALUES (?, ?, ?)", [self._key(item), record.status, json.dumps(stored)]
        )

    def check_output(self, path: Path) -> None:
        """Refuses to replace a file that no run wrote, or that was edited since."""
        query = "SELECT 1 FROM outputs WHERE digest = ?"
        if path.exists() and path.stat().st_size and not self._database.execute(query, [_digest(path)]).fetchone():
            raise CommandError(f"{path} was edited, or is not from this command: name another output, or delete it")

    def add_output(self, path: Path) -> None:
        self._database.execute("REPLACE INTO outputs VALUES (?)", [_digest(path)])

    def _key(self, item: Item) -> bytes:
        return hashlib.sha256(self._job + item.digest.encode(errors="surrogatepass")).digest()


@contextmanager
def open_journal(path: Path, job: str) -> Iterator[Journal]:
    """Opens `path` for this run alone. `job` has all the settings that affect a record."""
    try:
        with closing(sqlite3.connect(path, timeout=0, isolation_level=None)) as database:
            database.executescript("PRAGMA locking_mode = EXCLUSIVE; PRAGMA synchronous = NORMAL; BEGIN EXCLUSIVE; END")
            if database.execute("SELECT 1 FROM sqlite_master").fetchone() is None:
                database.executescript(_TABLES)
            if database.execute("PRAGMA user_version").fetchone() != (_FORMAT,):
                raise CommandError(f"{path} is from a later release or another program: name another output")
            yield Journal(database, job)
    except sqlite3.DatabaseError as error:
        if error.sqlite_errorcode == sqlite3.SQLITE_BUSY:
            raise CommandError(f"another run is using {path}", status=1) from None
        raise CommandError(f"cannot keep the progress in {path}: {error}", status=1) from None


def _leaf(value: Any, probability: float | None, overruled: bool, span: list[int] | None) -> Leaf:
    return Leaf(value, probability, overruled, Span(*span) if span else None)


def _digest(path: Path) -> bytes:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").digest()
