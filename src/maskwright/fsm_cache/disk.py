"""An LRU cache of bytes on disk. An I/O error or a corrupt file counts as a miss."""

import hashlib
import logging
import os
import re
import secrets
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

logger = logging.getLogger(__name__)

FORMAT_VERSION = 1
MAX_BYTES = 2 << 30

_OWN_FILE = re.compile(r"[0-9a-f]{64}\.mwguide(\.[0-9a-f]{16}\.part)?")
_CHECKSUM_BYTES = 32
_ABANDONED_AFTER_S = 3600


class DiskCache:
    """Several processes may share `folder` without a lock, since files are written by atomic rename."""

    def __init__(self, folder: str | os.PathLike[str], max_bytes: int = MAX_BYTES) -> None:
        self.folder = Path(folder).expanduser()
        self.max_bytes = max_bytes
        self._has_warned = False

    def get(self, key: Sequence[str]) -> bytes | None:
        """Returns the bytes stored under `key`, or None if they are missing or corrupt."""
        path = self._path(key)
        try:
            with path.open("rb") as file:
                checksum, data = file.read(_CHECKSUM_BYTES), file.read()
        except OSError:
            return None
        if checksum != _checksum(path, data):
            logger.warning("ignoring the damaged cache file %s", path)
            return None
        with suppress(OSError):  # the cache may be read-only
            os.utime(path)
        return data

    def put(self, key: Sequence[str], data: bytes) -> None:
        if len(data) + _CHECKSUM_BYTES > self.max_bytes:
            return
        path = self._path(key)
        part = path.with_name(f"{path.name}.{secrets.token_hex(8)}.part")
        try:
            self.folder.mkdir(parents=True, exist_ok=True)
            with part.open("xb") as file:
                file.writelines((_checksum(path, data), data))
            part.replace(path)
            self._prune()
        except OSError as error:
            with suppress(OSError):
                part.unlink()
            if not self._has_warned:
                self._has_warned = True
                logger.warning("cannot write to the cache folder %s: %s", self.folder, error.strerror)

    def _path(self, key: Sequence[str]) -> Path:
        return self.folder / f"{hashlib.sha256(ascii((FORMAT_VERSION, *key)).encode()).hexdigest()}.mwguide"

    def _prune(self) -> None:
        entries = []
        for path in self.folder.iterdir():
            if _OWN_FILE.fullmatch(path.name):
                with suppress(FileNotFoundError):  # another process may be pruning too
                    status = path.lstat()
                    if path.suffix != ".part":
                        entries.append((status.st_mtime_ns, status.st_size, path))
                    elif time.time() - status.st_mtime > _ABANDONED_AFTER_S:
                        path.unlink()
        total = 0
        for _, size, path in sorted(entries, reverse=True):
            total += size
            if total > self.max_bytes:
                path.unlink(missing_ok=True)


def _checksum(path: Path, data: bytes) -> bytes:
    """Hashes the file name with the data, so that a renamed file is not served for another key."""
    digest = hashlib.sha256(path.name.encode())
    digest.update(data)
    return digest.digest()
