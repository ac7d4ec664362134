"""Reads a growing file by offset. Unlike a remote `tail -F`, that survives a reconnect."""

from msgspec import Struct

from slurmtui.model.files import FileChunk
from slurmtui.remote.files.access import Files

PIECE_BYTES = 1 << 20
_OVERLAP_BYTES = 256


class Appended(Struct, frozen=True):
    """The result of one read of a growing file."""

    data: bytes
    restart: str | None
    """Whether the file was "truncated" or "replaced". If so, `data` is from its new beginning."""
    behind: int
    """The number of bytes that the file already had beyond `data`."""


class LogReader:
    """A position in a growing file. It detects when the file is truncated or replaced."""

    def __init__(self, files: Files, path: str, content: bytes | None = None) -> None:
        """`content` is the whole file if that has just been fetched. The first read then returns it."""
        self._content = content
        self.offset = self.size = 0
        self._files = files
        self._path = path
        self._identity: str | None = None
        self._last_bytes = b""

    def seek(self, offset: int) -> None:
        """Moves to an offset. A negative one counts from the end."""
        self.offset, self._last_bytes = offset, b""

    async def read(self, length: int = PIECE_BYTES) -> Appended:
        # A file that was truncated may have grown past our offset since, so the last bytes are read again.
        seen, restart = self._last_bytes, None
        content, self._content = self._content, None
        if content is not None and not self.offset:
            piece = FileChunk(content[:length], 0, len(content))
        else:
            piece = await self._files.read(self._path, self.offset - len(seen), len(seen) + length)
        if self._identity not in (None, piece.identity):
            restart = "replaced"
        elif piece.file_size < max(self.offset, self.size) or not piece.data.startswith(seen):
            restart = "truncated"
        if restart:
            seen, piece = b"", await self._files.read(self._path, 0, length)
        self._identity, self.size = piece.identity or None, piece.file_size
        self._last_bytes = piece.data[-_OVERLAP_BYTES:]
        self.offset = piece.offset + len(piece.data)
        return Appended(piece.data[len(seen) :], restart, max(0, piece.file_size - self.offset))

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
