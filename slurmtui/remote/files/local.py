"""Files on this machine. The disk is touched only in worker threads."""

import asyncio
import errno
import os
import posixpath
import stat
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import islice

from msgspec.structs import replace

from slurmtui.base.text import decode
from slurmtui.model.files import FileChunk, FileEntry, FileKind, FolderSize, Tree
from slurmtui.remote.files.access import (
    NOT_REGULAR,
    file_error,
    find_by_listing,
    kind_of,
    path_bytes,
    search_by_reading,
    span_within,
    stat_each,
    walk_tree,
)
from slurmtui.remote.files.local_writer import LocalWriter
from slurmtui.remote.files.writing import Answer, Inspector, Writer
from slurmtui.remote.shell import Sink

_COPY_BYTES = 1 << 20
# Leaves threads for a log.
_FOLDERS_AT_ONCE = 2
_BROKEN_LINK_ERRORS = (errno.ENOENT, errno.ENOTDIR, errno.ELOOP)


class LocalFiles:
    """`Files` on this machine's own disk."""

    def __init__(self, host: str) -> None:
        self._host = host

    async def stat(self, path: str) -> FileEntry:
        with self._errors_for(path):
            return _entry(posixpath.basename(path), await asyncio.to_thread(os.stat, path_bytes(path)))

    async def stat_many(self, paths: Sequence[str]) -> dict[str, FileEntry]:
        return await stat_each(self, paths, _FOLDERS_AT_ONCE)

    async def inspect(self, question: Callable[[Inspector], Awaitable[Answer]]) -> Answer:
        return await question(await self.writer())

    async def list(self, folder: str, limit: int | None = None) -> list[FileEntry]:
        with self._errors_for(folder):
            return await _list_in_thread(folder, limit)

    async def measure(self, folder: str) -> FolderSize:
        return (await self.walk(folder)).extent

    async def walk(self, folder: str) -> Tree:
        with self._errors_for(folder):
            return await walk_tree(folder, _list_in_thread, OSError, _FOLDERS_AT_ONCE)

    async def read(self, path: str, offset: int, length: int) -> FileChunk:
        with self._errors_for(path):
            return await asyncio.to_thread(_read, path, offset, length)

    async def copy(self, path: str, offset: int, length: int, sink: Sink) -> None:
        # Each piece opens the file anew, so that cancelling never closes it under a thread.
        first = await self.read(path, offset, 0)
        span = span_within(first.file_size, first.offset, length)
        for start in span[::_COPY_BYTES]:
            wanted = min(_COPY_BYTES, span.stop - start)
            piece = await self.read(path, start, wanted)
            if piece.identity != first.identity:
                raise file_error(self._host, path, "It was replaced while it was copied")
            if piece.data:
                await sink(piece.data)
            if len(piece.data) < wanted:
                return

    async def read_many(self, folder: str, names: Sequence[str]) -> dict[str, bytes]:
        return await asyncio.to_thread(_read_many, folder, names)

    async def checksum(self, path: str, span: range) -> str | None:
        with self._errors_for(path):
            return await asyncio.to_thread(_checksum, path, span)

    async def writer(self) -> Writer:
        return LocalWriter(self._host)

    async def search(self, path: str, pattern: str, span: range, *, last: bool) -> int | None:
        return await search_by_reading(self, path, pattern, span, last=last)

    async def find_named(self, folder: str, texts: Sequence[str], depth: int) -> Sequence[FileEntry]:
        return await find_by_listing(self, folder, texts, depth)

    @contextmanager
    def _errors_for(self, path: str) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise file_error(self._host, path, error.strerror or str(error)) from None


def _checksum(path: str, span: range) -> str:
    import hashlib

    digest = hashlib.sha1(usedforsecurity=False)
    for start in span[::_COPY_BYTES]:
        digest.update(_read(path, start, min(_COPY_BYTES, span.stop - start)).data)
    return digest.hexdigest()


def _entry(name: str, found: os.stat_result) -> FileEntry:
    mode = stat.S_IMODE(found.st_mode)
    return FileEntry(name, kind_of(found.st_mode), found.st_size, found.st_mtime, mode, None, found.st_ctime)


async def _list_in_thread(folder: str, limit: int | None = None) -> list[FileEntry]:
    return await asyncio.to_thread(_list, folder, limit)


def _list(folder: str, limit: int | None) -> list[FileEntry]:
    entries, failure = [], None
    with os.scandir(path_bytes(folder)) as listing:
        for item in islice(listing, limit):
            try:
                entries.append(_describe(item))
            except FileNotFoundError:
                continue
            except OSError as error:
                failure = error
    # One dead mount must not hide its neighbours, nor a folder that cannot be entered seem empty.
    if failure and not entries:
        raise failure
    return entries


def _describe(item: os.DirEntry[bytes]) -> FileEntry:
    entry = _entry(decode(item.name), item.stat(follow_symlinks=False))
    if not item.is_symlink():
        return entry
    try:
        kind = kind_of(item.stat().st_mode)
    except OSError as error:
        kind = FileKind.BROKEN_LINK if error.errno in _BROKEN_LINK_ERRORS else FileKind.OTHER
    return replace(entry, kind=kind, link_target=decode(os.readlink(item.path)))


def _read(path: str, offset: int, length: int) -> FileChunk:
    # Merely opening a FIFO or a device has effects. O_NONBLOCK is for one that takes the name meanwhile.
    _require_regular(os.stat(path_bytes(path)))
    with open(
        path_bytes(path), "rb", opener=lambda name, flags: os.open(name, flags | os.O_NONBLOCK)
    ) as file:
        found = os.fstat(file.fileno())
        _require_regular(found)
        span = span_within(found.st_size, offset, length)
        file.seek(min(span.start, found.st_size))
        return FileChunk(file.read(len(span)), span.start, found.st_size, str(found.st_ino))


def _require_regular(found: os.stat_result) -> None:
    if not stat.S_ISREG(found.st_mode):
        raise OSError(errno.EINVAL, NOT_REGULAR)


def _read_many(folder: str, names: Sequence[str]) -> dict[str, bytes]:
    contents = {}
    for name in names:
        path = path_bytes(posixpath.join(folder, name))
        with suppress(OSError):
            _require_regular(before := os.lstat(path))
            descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOFOLLOW)
            try:
                data, after = os.read(descriptor, before.st_size), os.fstat(descriptor)
            finally:
                os.close(descriptor)
            if len(data) == before.st_size and after.st_mtime_ns == before.st_mtime_ns:
                contents[name] = data
    return contents
