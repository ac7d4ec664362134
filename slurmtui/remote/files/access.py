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
from slurmtui.model.files import FileChunk, FileEntry, FileKind, FolderSize, Tree
from slurmtui.remote.files.writing import Answer, Inspector, Writer
from slurmtui.remote.shell import Sink

NOT_REGULAR = "Not a regular file"

_ABSENT = ("no such file", "not a directory", "too many levels of symbolic links")
# The second is what macOS says of the folders that it guards.
_FORBIDDEN = ("permission denied", "operation not permitted")

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")

# Small, since matching holds up the event loop.
_SEARCH_CHUNK = 256 << 10
_LONGEST_MATCH = 4096
_MAX_FOLDERS_PER_LEVEL = 20


class Files(Protocol):
    """Reads a host's files. A path that cannot be read raises NotFound, PermissionDenied or ActionFailed."""

    async def stat(self, path: str) -> FileEntry:
        """Returns the entry for a path, following symlinks."""

    async def stat_many(self, paths: Sequence[str]) -> dict[str, FileEntry]:
        """Returns what `stat` does for each path that exists. Raises if that of any cannot be told."""

    async def inspect(self, question: Callable[[Inspector], Awaitable[Answer]]) -> Answer:
        """Returns the question's answer, without the round trip that getting a writer may take."""

    async def list(self, folder: str, limit: int | None = None) -> list[FileEntry]:
        """Returns the folder's entries, in no order. With a limit it may stop once it has that many."""

    async def measure(self, folder: str) -> FolderSize:
        """Returns the total size and number of the files under the folder. Does not follow symlinks."""

    async def walk(self, folder: str) -> Tree:
        """Returns everything under the folder. Does not follow the symlinks inside."""

    async def read(self, path: str, offset: int, length: int) -> FileChunk:
        """Returns up to `length` bytes. A negative offset counts from the end."""

    async def copy(self, path: str, offset: int, length: int, sink: Sink) -> None:
        """Streams a range to `sink`. Like `read`, but for bulk data, and never in the way of other reads."""

    async def read_many(self, folder: str, names: Sequence[str]) -> dict[str, bytes]:
        """Returns the contents of small files by name, without symlinks or any not read cleanly."""

    async def checksum(self, path: str, span: range) -> str | None:
        """Returns the span's SHA-1 in hex, or None if that would mean fetching it."""

    async def writer(self) -> Writer:
        """Returns a writer, which is valid until the connection drops."""

    async def search(self, path: str, pattern: str, span: range, *, last: bool) -> int | None:
        """Returns the offset of the first or last match. `grep -E` and `re` must read the pattern alike."""

    async def find_named(self, folder: str, texts: Sequence[str], depth: int) -> Sequence[FileEntry]:
        """Returns files at exactly this depth with one of the texts in their path. Bounded best effort."""


def file_error(host: str, path: str, reason: str) -> SlurmtuiError:
    """Returns the error for a system message in the C locale, which is all that a shell or SFTP gives."""
    if any(phrase in reason.lower() for phrase in _ABSENT):
        return NotFound(f"{path} does not exist on {host}", hint="Check the path; it may have been removed.")
    if any(phrase in reason.lower() for phrase in _FORBIDDEN):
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
    """Returns the positions that `Files.read` covers in a file of this size."""
    start = offset if offset >= 0 else max(0, size + offset)
    return range(start, min(start + length, size))


async def map_concurrently(
    action: Callable[[_Item], Awaitable[_Result]], items: Sequence[_Item], width: int
) -> list[_Result]:
    """Returns the results of `action` on the items, in order, running at most `width` at a time.

    The first failure cancels the rest, and is raised as it is rather than in a group.
    """
    results: dict[int, _Result] = {}
    waiting = enumerate(items)

    async def work() -> None:
        for index, item in waiting:
            results[index] = await action(item)

    try:
        async with asyncio.TaskGroup() as group:
            for _ in range(min(width, len(items))):
                group.create_task(work())
    except ExceptionGroup as failures:
        raise failures.exceptions[0] from None
    return [results[index] for index in range(len(items))]


async def stat_each(files: Files, paths: Sequence[str], width: int) -> dict[str, FileEntry]:
    """Implements `Files.stat_many` with `width` calls of `stat` at a time."""

    async def entry_of(path: str) -> FileEntry | None:
        with suppress(NotFound):
            return await files.stat(path)
        return None

    entries = await map_concurrently(entry_of, paths, width)
    return {path: entry for path, entry in zip(paths, entries, strict=True) if entry}


async def walk_tree(
    top: str,
    list_folder: Callable[[str], Awaitable[list[FileEntry]]],
    unreadable: type[Exception],
    width: int,
) -> Tree:
    """Returns the tree under `top`, each folder before its contents.

    Below `top`, an `unreadable` error is recorded, and skips only that folder.
    """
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


async def search_by_reading(files: Files, path: str, pattern: str, span: range, *, last: bool) -> int | None:
    """Implements `Files.search` without `grep`, by reading the span in chunks."""
    compiled = re.compile(encode(pattern))
    starts = span[::_SEARCH_CHUNK]
    for start in reversed(starts) if last else starts:
        data = (await files.read(path, start, min(_SEARCH_CHUNK + _LONGEST_MATCH, span.stop - start))).data
        if found := [match.start() for match in compiled.finditer(data) if match.start() < _SEARCH_CHUNK]:
            return start + found[-1 if last else 0]
    return None


async def find_by_listing(files: Files, folder: str, texts: Sequence[str], depth: int) -> list[FileEntry]:
    """Implements `Files.find_named` without `find`, by listing the likeliest folders of each level."""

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
        del folders[_MAX_FOLDERS_PER_LEVEL:]
    return [entry for entry in level if entry.kind is FileKind.FILE and is_named(entry.name)]
