"""The files that a map is before it gets its name, and clearing up after jobs that were killed."""

import re
import secrets
import socket
import time
import zlib
from contextlib import suppress
from pathlib import Path

from filelock import FileLock

_HOST = f"{zlib.crc32(socket.gethostname().encode()):08x}"
_NAME = re.compile(r"(\.geoensemble-([0-9a-f]{8})-[0-9a-f]{12})\.(lock|\d+\.partial.*)")
_A_DAY = 24 * 3600


class Temporaries:
    """One job's files in a folder. The job holds a lock, which ends with it however it ends."""

    def __init__(self, folder: Path) -> None:
        self._stem = folder / f".geoensemble-{_HOST}-{secrets.token_hex(6)}"
        self._lock = FileLock(f"{self._stem}.lock", thread_local=False)
        self._count = 0

    def new(self) -> Path:
        """A new name. It is in the map's folder, as a rename is atomic only within a disk."""
        if not self._lock.is_locked:
            _clear_leftovers(self._stem.parent)
            self._lock.acquire()
        self._count += 1
        return Path(f"{self._stem}.{self._count}.partial")

    def discard(self) -> None:
        if self._lock.is_locked:
            _remove(self._stem, self._lock)


def _remove(stem: Path, held: FileLock) -> None:
    try:
        for path in stem.parent.glob(f"{stem.name}.*.partial*"):  # GDAL adds endings of its own
            with suppress(OSError):
                path.unlink()
    finally:
        held.release()
    Path(held.lock_file).unlink(missing_ok=True)


def _clear_leftovers(folder: Path) -> None:
    for path in folder.glob(".geoensemble-*"):
        if not (found := _NAME.fullmatch(path.name)):
            continue
        with suppress(OSError):  # among them the lock's Timeout: that job is still running
            # A lock alone may be that of a job which is just starting, and locks may not reach
            # from one host to another, so age must tell in those cases.
            is_sure = found[2] == _HOST and found[3] != "lock"
            if is_sure or _is_old(folder, found[1]):
                lock = FileLock(folder / f"{found[1]}.lock")
                lock.acquire(blocking=False)
                _remove(folder / found[1], lock)


def _is_old(folder: Path, stem: str) -> bool:
    return all(path.stat().st_mtime < time.time() - _A_DAY for path in folder.glob(f"{stem}.*"))
