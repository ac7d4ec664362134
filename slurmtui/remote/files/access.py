"""The `Files` protocol for reading files, and what its implementations share. Paths are absolute."""

import asyncio
import posixpath
import re
import stat
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from typing import Protocol, TypeVar

from msgspec.structs import replace

from slurmtui.base.text import encode
from slurmtui.errors import ActionFailed, NotFound, PermissionDenied, SlurmtuiError
from slurmtui.model.files import Extent, FileEntry, FileKind, Piece, Tree
from slurmtui.remote.files.writing import Writer
from slurmtui.remote.shell import Sink

# What every way of reading files offers. Paths are absolute.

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


# Many small requests, a bounded number at a time.

_Item = TypeVar("_Item")
_Outcome = TypeVar("_Outcome")


async def map_concurrently(
    action: Callable[[_Item], Awaitable[_Outcome]], items: Sequence[_Item], width: int
) -> list[_Outcome]:
    """Keeps the order. The first failure ends the rest, and is raised as it is rather than in a group."""
    outcomes: dict[int, _Outcome] = {}
    waiting = enumerate(items)

    async def work() -> None:
        for index, item in waiting:
            outcomes[index] = await action(item)

    try:
        async with asyncio.TaskGroup() as group:
            for _ in range(min(width, len(items))):
                group.create_task(work())
    except ExceptionGroup as failures:
        raise failures.exceptions[0] from None
    return [outcomes[index] for index in range(len(items))]


# A whole tree, from a way to list one folder.


async def walk_tree(
    top: str,
    list_folder: Callable[[str], Awaitable[list[FileEntry]]],
    unreadable: type[Exception],
    width: int,
) -> Tree:
    """A folder comes before what it holds. Below `top`, an `unreadable` error costs that folder alone."""
    tree = Tree([], [])

    async def list_below(folder: FileEntry) -> list[FileEntry]:
        path = posixpath.join(top, folder.name)
        try:
            entries = await list_folder(path)
        except unreadable as error:
            tree.problems.append(f"'{path}': {error.strerror if isinstance(error, OSError) else error}")
            return []
        return [replace(entry, name=f"{folder.name}/{entry.name}") for entry in entries]

    level = await list_folder(top)
    while level:
        tree.entries.extend(level)
        folders = [entry for entry in level if entry.kind is FileKind.FOLDER and entry.link_target is None]
        listings = await map_concurrently(list_below, folders, width)
        level = [entry for listing in listings for entry in listing]
    return tree


# What `grep` and `find` do on a host, for files that can only be read and listed.

# Small, since matching holds up the event loop.
_PIECE = 256 << 10
_LONGEST_MATCH = 4096
_MOST_FOLDERS_IN_A_LEVEL = 20


async def search_by_reading(files: Files, path: str, pattern: str, span: range, *, last: bool) -> int | None:
    compiled = re.compile(encode(pattern))
    starts = span[::_PIECE]
    for start in reversed(starts) if last else starts:
        data = (await files.read(path, start, min(_PIECE + _LONGEST_MATCH, span.stop - start))).data
        if found := [match.start() for match in compiled.finditer(data) if match.start() < _PIECE]:
            return start + found[-1 if last else 0]
    return None


async def find_by_listing(files: Files, folder: str, texts: Sequence[str], depth: int) -> list[FileEntry]:
    def is_named(path: str) -> bool:
        return any(text in path for text in texts)

    folders: list[str] = [""]
    level: list[FileEntry] = []
    for _ in range(depth):
        level = []
        for below in folders:
            with suppress(ActionFailed, NotFound):
                listed = await files.list(posixpath.join(folder, below))
                level += [
                    replace(entry, name=posixpath.join(below, entry.name))
                    for entry in listed
                    if entry.link_target is None and not entry.name.startswith(".")
                ]
        folders = [entry.name for entry in level if entry.kind is FileKind.FOLDER]
        folders.sort(key=lambda name: (not is_named(name), not re.search("(?i)log|out|slurm", name)))
        del folders[_MOST_FOLDERS_IN_A_LEVEL:]
    return [entry for entry in level if entry.kind is FileKind.FILE and is_named(entry.name)]
