"""The lines of a batch file."""

import hashlib
import json
import sqlite3
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from maskwright.cli.errors import CommandError
from maskwright.cli.files import NOT_TEXT, UNDECODABLE, read_lines
from maskwright.server.errors import ApiError

ROUTES = ("/v1/chat/completions", "/v1/completions", "/v1/responses", "/v1/embeddings", "/v1/rerank")
_JSON_LINES = "each line must be one JSON object (JSON Lines), not part of an array or of indented JSON"


@dataclass(frozen=True)
class Line:
    path: Path
    number: int
    text: str
    custom_id: str | None
    first_use: int | None
    """The number of the first line with this `custom_id`."""

    @property
    def place(self) -> str:
        return f"{self.path}:{self.number}"

    def seed(self, job_seed: int) -> int:
        """It depends on `custom_id`, and not on the line's place or on which run answers it."""
        return int.from_bytes(hashlib.sha256(json.dumps([job_seed, self.custom_id]).encode()).digest()[:7])

    def request(self) -> tuple[str, bytes]:
        """The route and the body. The route validates the body."""
        if UNDECODABLE in self.text:
            raise ApiError(NOT_TEXT, code="invalid_json")
        data = _read_object(self.text)
        if not self.custom_id:
            raise ApiError("custom_id must be a string that is not empty", "custom_id")
        if self.first_use != self.number:
            message = f"custom_id {self.custom_id!r} is already used on line {self.first_use}"
            raise ApiError(message, "custom_id", "duplicate_custom_id")
        if data.get("method", "POST") != "POST":
            raise ApiError('method must be "POST"', "method")
        if data.get("url") not in ROUTES:
            raise ApiError(f"url must be one of {', '.join(ROUTES)}", "url")
        if not isinstance(body := data.get("body"), dict):
            raise ApiError("body must be an object", "body")
        if body.get("stream") is True:
            raise ApiError.unsupported("stream", "a batch has whole replies")
        return data["url"], json.dumps(body).encode()


class Requests:
    """A copy of the file's lines that are not blank, in a temporary database that spills to disk.

    So memory does not grow with the file, a change to it during the run is not seen, and it may be a pipe.
    """

    def __init__(self, path: Path) -> None:
        self._path = path
        self._database = sqlite3.connect("")
        rows = (
            (number, text.encode(errors="surrogatepass"), json.dumps(_custom_id(text)))
            for number, line in enumerate(read_lines(path), 1)
            if (text := line.strip())
        )
        try:
            self._database.execute("CREATE TABLE lines (number INTEGER PRIMARY KEY, text BLOB, custom_id TEXT)")
            self._count = self._database.executemany("INSERT INTO lines VALUES (?, ?, ?)", rows).rowcount
            self._database.execute("CREATE INDEX uses ON lines (custom_id, number)")
        except sqlite3.Error as error:
            raise CommandError(f"cannot copy {path} to the temporary folder: {error}", status=1) from None

    def __len__(self) -> int:
        return self._count

    def after(self, count: int) -> Iterator[Line]:
        """The lines in order, after the first `count`."""
        query = """
            SELECT number, text, custom_id, (SELECT min(number) FROM lines WHERE custom_id = this.custom_id)
            FROM lines AS this ORDER BY number LIMIT -1 OFFSET ?
        """
        for number, text, custom_id, first_use in self._database.execute(query, [count]):
            yield Line(self._path, number, text.decode(errors="surrogatepass"), json.loads(custom_id), first_use)

    def close(self) -> None:
        self._database.close()


def _custom_id(text: str) -> str | None:
    try:
        custom_id = _read_object(text).get("custom_id")
    except ApiError:
        return None
    return custom_id.replace(UNDECODABLE, "\ufffd") if isinstance(custom_id, str) else None


def _read_object(text: str) -> dict[str, Any]:
    try:
        data = json.loads(text)
    except (ValueError, RecursionError) as error:
        reason = f"{error.msg} at column {error.colno}" if isinstance(error, json.JSONDecodeError) else error
        raise ApiError(f"the line is not JSON: {reason}; {_JSON_LINES}", code="invalid_json") from None
    if not isinstance(data, dict):
        raise ApiError(_JSON_LINES, code="invalid_json")
    return data
