"""Reads a growing file by offset. Unlike a remote `tail -F`, that survives a reconnect."""

from msgspec import Struct

from slurmtui.remote.files.access import Files

PIECE_BYTES = 1 << 20
_OVERLAP_BYTES = 256


class Appended(Struct, frozen=True):
    data: bytes
    restarted: bool
    """The file was truncated or replaced, and `data` is from its new beginning."""
    behind: int
    """Bytes that were already there beyond `data`."""


class LogReader:
    def __init__(self, files: Files, path: str, offset: int = 0) -> None:
        """A negative offset counts from the end."""
        self.offset = offset
        self._files = files
        self._path = path
        self._identity: str | None = None
        self._last_bytes = b""

    async def read(self) -> Appended:
        # A file that was truncated may have grown past our offset since, so the last bytes are read again.
        seen = self._last_bytes
        piece = await self._files.read(self._path, self.offset - len(seen), PIECE_BYTES)
        replaced = self._identity not in (None, piece.identity)
        restarted = replaced or piece.file_size < self.offset or not piece.data.startswith(seen)
        if restarted:
            seen, piece = b"", await self._files.read(self._path, 0, PIECE_BYTES)
        self._identity = piece.identity
        self._last_bytes = piece.data[-_OVERLAP_BYTES:]
        self.offset = piece.offset + len(piece.data)
        return Appended(piece.data[len(seen) :], restarted, max(0, piece.file_size - self.offset))

    async def start_at_last_lines(self, count: int) -> None:
        end = (await self._files.read(self._path, 0, 0)).file_size
        # The newline that ends the file begins no line.
        position, length = end - 1, 1 << 16
        while count and position > 0:
            start = max(0, position - length)
            data = (await self._files.read(self._path, start, position - start)).data
            if (newlines := data.count(b"\n")) >= count:
                self.offset = start + len(data.rsplit(b"\n", count)[0]) + 1
                return
            count -= newlines
            position, length = start, min(length * 4, PIECE_BYTES)
        self.offset = 0 if count else end
