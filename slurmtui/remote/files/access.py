"""What every way of reading files offers. Paths are absolute."""

import stat
from collections.abc import Sequence
from typing import Protocol

from slurmtui.base.text import encode
from slurmtui.errors import ActionFailed, NotFound, PermissionDenied, SlurmtuiError
from slurmtui.model.files import Extent, FileEntry, FileKind, Piece, Tree
from slurmtui.remote.files.writing import Writer
from slurmtui.remote.shell import Sink

NOT_REGULAR = "Not a regular file"

_ABSENT = ("no such file", "not a directory", "too many levels of symbolic links")
# The second is what macOS says of the folders that it guards.
_FORBIDDEN = ("permission denied", "operation not permitted")


class Files(Protocol):
    """Each method raises NotFound, PermissionDenied or ActionFailed for a path that it cannot read."""

    async def stat(self, path: str) -> FileEntry:
        """Follows links."""

    async def list(self, folder: str, limit: int | None = None) -> list[FileEntry]:
        """With a limit it may stop once it has that many, in no order."""

    async def measure(self, folder: str) -> Extent:
        """All the files under it. Does not follow links."""

    async def walk(self, folder: str) -> Tree:
        """Does not follow the links inside."""

    async def read(self, path: str, offset: int, length: int) -> Piece:
        """Up to `length` bytes. A negative offset counts from the end."""

    async def copy(self, path: str, offset: int, length: int, sink: Sink) -> None:
        """Like `read`, for bulk: streamed, and never in the way of other reads."""

    async def read_many(self, folder: str, names: Sequence[str]) -> dict[str, bytes]:
        """Small files in one go. A link, or one that could not be read cleanly, is left out."""

    async def checksum(self, path: str, span: range) -> str | None:
        """The span's SHA-1 in hex, or None if that cannot be had without fetching it."""

    async def writer(self) -> Writer:
        """Good until the link drops."""

    async def search(self, path: str, pattern: str, span: range, *, last: bool) -> int | None:
        """The offset of the first or last match in the span. `grep -E` and `re` must read it alike."""

    async def find_named(self, folder: str, texts: Sequence[str], depth: int) -> Sequence[FileEntry]:
        """Files at exactly this depth with one of the texts in their path. Best effort, within bounds."""


def file_error(host: str, path: str, reason: str) -> SlurmtuiError:
    """From the system's words in the C locale, which is all that a shell or SFTP gives."""
    if any(words in reason.lower() for words in _ABSENT):
        return NotFound(f"{path} does not exist on {host}", hint="Check the path; it may have been removed.")
    if any(words in reason.lower() for words in _FORBIDDEN):
        return PermissionDenied(f"Permission denied for {path} on {host}", hint="Ask its owner for access.")
    return ActionFailed(f"Cannot read {path} on {host}", reason)


def path_bytes(path: str) -> bytes:
    # No name holds a NUL, and an SFTP server that is sent one exits.
    return encode(path.replace("\0", "\ufffd"))


def kind_of(mode: int) -> FileKind:
    if stat.S_ISREG(mode):
        return FileKind.FILE
    return FileKind.FOLDER if stat.S_ISDIR(mode) else FileKind.OTHER


def span_within(size: int, offset: int, length: int) -> range:
    """The positions that `Files.read` covers in a file of this size."""
    start = offset if offset >= 0 else max(0, size + offset)
    return range(start, min(start + length, size))
