"""Reads a growing file by offset. Unlike a remote `tail -F`, that survives a reconnect."""

from msgspec import Struct
from msgspec.structs import replace

from slurmtui.model.files import FileChunk
from slurmtui.remote.files.access import Files

PIECE_BYTES = 1 << 20
_OVERLAP_BYTES = 256
_TAIL_BYTES = 1 << 16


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
        self._fetched = None if content is None else FileChunk(content, 0, len(content))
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
        fetched, self._fetched = self._fetched, None
        if fetched is not None and fetched.offset == self.offset:
            piece = replace(fetched, data=fetched.data[:length])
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
        """Moves to the start of the last lines. If they are short, the next read needs no request."""
        length = _TAIL_BYTES if count else 1
        tail = await self._files.read(self._path, -length, length)
        # The newline that ends the file begins no line.
        data, start = tail.data[:-1], tail.offset
        while (newlines := data.count(b"\n")) < count and start > 0:
            count, length = count - newlines, min(length * 4, PIECE_BYTES)
            end, start = start, max(0, start - length)
            data = (await self._files.read(self._path, start, end - start)).data
        if not count:
            self.offset = tail.file_size
        else:
            self.offset = start + len(data.rsplit(b"\n", count)[0]) + 1 if newlines >= count else 0
        if self.offset >= tail.offset:
            self._fetched = replace(tail, data=tail.data[self.offset - tail.offset :], offset=self.offset)
