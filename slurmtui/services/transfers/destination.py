"""A partial file on this machine, which one transfer holds at a time."""

import asyncio
import os
import threading
from contextlib import suppress
from pathlib import Path

from slurmtui.base.files import lock_file
from slurmtui.remote.files.local_writer import start_syncing
from slurmtui.remote.files.writing import partial_for

_PAUSE_WHILE_LOCKED = 0.2
# In a virtual machine, Linux spends about a third more time on the same bytes in writes of 1 MiB.
_LARGEST_WRITE = 256 << 10


class PartialFile:
    """A file being downloaded, locked while it is open so that a second transfer of it waits.

    Its methods block. They exclude each other, so that it is never closed during a write.
    """

    def __init__(self, final: Path, version: str = "", mode: int = 0o644) -> None:
        """Raises BlockingIOError if another transfer has it."""
        self.path = final.with_name(partial_for(final.name, version))
        self._lock = threading.Lock()
        self.will_be_synced = False
        self._file = open(os.open(self.path, os.O_WRONLY | os.O_CREAT | os.O_NOFOLLOW, mode), "wb", 0)  # noqa: SIM115
        try:
            self._take_lock()
        except OSError:
            self._file.close()
            raise
        self.size = self._safe_size = self._file.seek(0, os.SEEK_END)

    def write(self, *pieces: bytes) -> None:
        with self._lock:
            for piece in pieces:
                rest = memoryview(piece)
                while rest and not self._file.closed:
                    written = self._file.write(rest[:_LARGEST_WRITE])
                    self.size += written
                    rest = rest[written:]
            if self.will_be_synced and not self._file.closed:
                start_syncing(self._file.fileno())

    def cut(self, size: int) -> None:
        with self._lock:
            # ext4 writes a truncated file out when it is closed, even if nothing was cut.
            if size != self.size and not self._file.closed:
                self.size = self._file.seek(self._file.truncate(size))
                self._safe_size = min(self._safe_size, size)

    def flush(self) -> None:
        """Raises if a write has failed. A network disk reports that only at a close, so a dup is closed."""
        with self._lock:
            if self._file.closed:
                return
            try:
                os.close(os.dup(self._file.fileno()))
            except OSError:
                # Any write since the last flush may be lost, and a resume must not keep the hole.
                self.size = self._file.seek(self._file.truncate(self._safe_size))
                raise
            self._safe_size = self.size

    def close(self) -> None:
        with suppress(OSError):
            self.flush()
        with self._lock, suppress(OSError):
            self._file.close()

    def discard(self) -> None:
        self.path.unlink(missing_ok=True)
        self.close()

    def _take_lock(self) -> None:
        if not lock_file(self._file):
            return
        with suppress(FileNotFoundError):
            if os.path.samestat(os.fstat(self._file.fileno()), os.lstat(self.path)):
                return
        # Its last holder gave it its final name after we had opened it.
        raise BlockingIOError


async def claim(final: Path, version: str, mode: int) -> PartialFile:
    """Opens and locks the partial file for `final`, waiting while another transfer has it."""
    while True:
        try:
            return await asyncio.to_thread(PartialFile, final, version, mode)
        except BlockingIOError:
            await asyncio.sleep(_PAUSE_WHILE_LOCKED)
