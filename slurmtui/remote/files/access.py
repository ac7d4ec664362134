"""What every way of reading files offers. Paths are absolute."""

from collections.abc import Sequence
from typing import Protocol

from slurmtui.errors import ActionFailed, NotFound, PermissionDenied, SlurmtuiError
from slurmtui.model.files import FileEntry, Piece, Tree
from slurmtui.remote.shell import Sink


class Files(Protocol):
    """Each method raises NotFound, PermissionDenied or ActionFailed for a path that it cannot read."""

    async def stat(self, path: str) -> FileEntry:
        """Follows links."""

    async def list(self, folder: str) -> list[FileEntry]: ...

    async def walk(self, folder: str) -> Tree:
        """Does not follow the links inside."""

    async def read(self, path: str, offset: int, length: int) -> Piece:
        """Up to `length` bytes. A negative offset counts from the end."""

    async def copy(self, path: str, offset: int, length: int, sink: Sink) -> None:
        """Like `read`, for bulk: streamed, and never in the way of other reads."""

    async def read_many(self, folder: str, names: Sequence[str]) -> dict[str, bytes]:
        """Small files in one go. One that could not be read cleanly is left out."""


def file_error(host: str, path: str, reason: str) -> SlurmtuiError:
    """From the system's words in the C locale, which is all that a shell or SFTP gives."""
    if "no such file" in reason.lower() or "not a directory" in reason.lower():
        return NotFound(f"{path} does not exist on {host}", hint="Check the path; it may have been removed.")
    if "permission denied" in reason.lower():
        return PermissionDenied(f"Permission denied for {path} on {host}", hint="Ask its owner for access.")
    return ActionFailed(f"Cannot read {path} on {host}", reason)
