"""Locks by name, so that one slurmtui at a time does a piece of work. A lock ends with its process.

They are byte ranges of one empty file, so any number of them take one descriptor, and a full disk none.
"""

import asyncio
import fcntl
import hashlib
import os
import threading
import weakref
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from pathlib import Path

from slurmtui.base.files import lock_file

FILE_NAME = "locks"
_TRY_AGAIN_AFTER = 0.1

# POSIX locks belong to the process, and closing any descriptor of the file ends them all.
_descriptors: dict[Path, int] = {}
_held: set[tuple[object, int]] = set()
_guard = threading.RLock()


class Claim:
    """One lock, held until it is released or garbage-collected."""

    def __init__(self, file: object, offset: int) -> None:
        self.release = weakref.finalize(self, _release, file, offset)


class Claims:
    """The named locks of one state folder."""

    def __init__(self, folder: Path | None) -> None:
        """With no folder, the locks hold only among the users of this object."""
        self._file = folder / FILE_NAME if folder else object()

    def take(self, name: str) -> Claim | None:
        """Returns the lock, or None if it is taken. With no file locks, only this process is kept out."""
        offset = int.from_bytes(hashlib.sha256(name.encode()).digest()[:7])
        with _guard:
            if (self._file, offset) in _held:
                return None
            _held.add((self._file, offset))
            claim = Claim(self._file, offset)
            if isinstance(self._file, Path) and not _lock(self._file, offset):
                claim.release()
                return None
        return claim

    @asynccontextmanager
    async def holding(self, name: str) -> AsyncIterator[None]:
        """Waits for the lock, and holds it for the block."""
        while (claim := self.take(name)) is None:
            await asyncio.sleep(_TRY_AGAIN_AFTER)
        try:
            yield
        finally:
            claim.release()


def _lock(path: Path, offset: int) -> bool:
    with suppress(OSError):
        if path not in _descriptors:
            path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            _descriptors[path] = os.open(path, os.O_RDWR | os.O_CREAT, 0o600)
        try:
            lock_file(_descriptors[path], byte=offset)
        except BlockingIOError:
            return False
    return True


def _release(file: object, offset: int) -> None:
    with _guard:
        _held.discard((file, offset))
        if isinstance(file, Path) and file in _descriptors:
            with suppress(OSError):
                fcntl.lockf(_descriptors[file], fcntl.LOCK_UN, 1, offset)
            if not any(held == file for held, _ in tuple(_held)):
                os.close(_descriptors.pop(file))
