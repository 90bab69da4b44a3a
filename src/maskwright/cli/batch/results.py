"""The output file, which is also the only record of how far a job has got.

Each result's id holds a digest of the job's settings and one of its request. So a later run can prove,
line by line, that the file is its own before it adds to it, and no second file can fall out of step.
"""

import hashlib
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

from maskwright.cli.batch.requests import Line, Requests
from maskwright.cli.errors import CommandError
from maskwright.cli.jobs.answers import Answer, Tally

_PREFIX = "batch_req_"


class Results:
    def __init__(self, path: Path, file: BinaryIO, settings: str) -> None:
        self._path = path
        self._file = file
        self._job = _PREFIX + _digest(settings)[:12]
        self.tally = Tally()

    @property
    def count(self) -> int:
        return self.tally.total()

    def resume(self, requests: Requests) -> None:
        """Counts the results that are there, and drops a torn last one. Any other file is refused, untouched."""
        lines, end = requests.after(0), 0
        self._file.seek(0)
        while text := self._next_result():
            line = next(lines, None)
            if line is None:
                raise self._refusal("it has more results than the input has requests")
            if not text.endswith(b"\n"):
                self._file.truncate(end)
                return
            try:
                result = json.loads(text)
            except ValueError:
                raise self._refusal(f"its result {self.count + 1} is damaged") from None
            if result["id"] != self._id(line):
                raise self._refusal(f"its result {self.count + 1} is for another request than {line.place}")
            self._count(result)
            end = self._file.tell()

    def add(self, line: Line, answer: Answer) -> None:
        result_id, error = self._id(line), None
        if answer.status_code != 200:
            error = answer.body["error"] | {"message": f"{line.place}: {answer.body['error']['message']}"}
        response = {"status_code": answer.status_code, "request_id": result_id, "body": None if error else answer.body}
        result = {"id": result_id, "custom_id": line.custom_id, "response": response, "error": error}
        self._file.write(json.dumps(result).encode() + b"\n")
        self._file.flush()
        self._count(result)

    def _next_result(self) -> bytes:
        """Checks the line's prefix before reading the rest, since a foreign file may be one huge line."""
        ours, anyones = (f'{{"id": "{start}'.encode() for start in (self._job, _PREFIX))
        while (start := self._file.readline(len(ours))) in (b"\n", b"\r\n"):
            pass
        if ours.startswith(start):
            return start + self._file.readline()
        if start.startswith(anyones):
            raise self._refusal("it was made with another model or other settings")
        raise self._refusal("it holds something other than this job's results")

    def _id(self, line: Line) -> str:
        return f"{self._job}_{_digest(f'{self.count} {line.text}')[:20]}"

    def _count(self, result: dict[str, Any]) -> None:
        response = result["response"]
        self.tally[Answer(response["status_code"], response["body"] or {}).status] += 1

    def _refusal(self, reason: str) -> CommandError:
        return CommandError(f"cannot add to {self._path}: {reason}. Name another output, or delete this one")


@contextmanager
def open_results(path: Path, source: Path, settings: str) -> Iterator[Results]:
    """Opens `path` for this run alone. The system drops the lock when the process ends, however it does."""
    import fcntl  # only this command needs POSIX

    target = path.expanduser()
    try:
        if target.exists() and not target.is_file():
            raise CommandError(f"cannot write {path}: the output must be a plain file, so that a run can resume")
        if target.exists() and target.samefile(source.expanduser()):
            raise CommandError(f"cannot write {path}: it is the input file")
        with target.open("a+b") as file:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            yield Results(path, file, settings)
            os.fsync(file.fileno())
    except BlockingIOError:
        raise CommandError(f"another run is writing {path}", status=1) from None
    except OSError as error:
        raise CommandError(f"cannot write {path}: {error.strerror}", status=1) from None


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="surrogatepass")).hexdigest()
