"""Writing to a cluster that is this machine."""

import asyncio
import errno
import os
import posixpath
import stat
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import TypeVar

from slurmtui.base.files import fsync
from slurmtui.model.files import FileEntry
from slurmtui.remote.files.access import kind_of
from slurmtui.remote.files.writing import (
    CUT_SHORT,
    NOT_VERIFIED,
    ONLY_IN_PLACE,
    READ_ONLY,
    FileChange,
    Found,
    SmallFile,
    batch_partial,
    partial_of,
    still_as_found,
    usable_mode,
    write_error,
)
from slurmtui.remote.shell import Feed

# After any other failure a file may be there, and must not be taken for absent.
_NOTHING_TO_REPLACE = (
    errno.ENOENT,
    errno.ENOTDIR,
    errno.ELOOP,
    errno.EACCES,
    errno.ENAMETOOLONG,
    errno.EILSEQ,
    errno.EINVAL,
)

_Result = TypeVar("_Result")


class LocalWriter:
    """A `Writer` for this machine's own disk."""

    def __init__(self, host: str) -> None:
        self._host = host

    async def look(self, folder: str, names: Sequence[str]) -> dict[str, FileEntry]:
        entries = await self._in_thread(f"{folder}/", lambda: [_lstat_entry(folder, name) for name in names])
        return {entry.name: entry for entry in entries if entry}

    async def partials(self, folder: str, names: Sequence[str]) -> list[FileEntry]:
        return await asyncio.to_thread(_partials_in, folder, names)

    async def real_path(self, path: str) -> str:
        return await asyncio.to_thread(os.path.realpath, path)

    async def make_folders(self, folder: str, modes: Mapping[str, int]) -> dict[str, str]:
        await self._in_thread(f"{folder}/", os.makedirs, folder, modes.get("", 0o777), True)
        return await asyncio.to_thread(_make_folders, folder, modes)

    def streams(self, wanted: int) -> int:
        return 1

    async def write(self, partial: str, offset: int, feed: Feed, mode: int) -> None:
        # Each piece opens the file anew, so that cancelling never closes it under a thread.
        await self._in_thread(partial, _write, partial, offset, b"", mode)
        async for data in feed.pieces:
            await self._in_thread(partial, _write, partial, offset, data, mode)
            offset += len(data)

    async def place(self, partial: str, path: str, entry: FileEntry) -> None:
        await self._in_thread(path, _place, partial, path, entry)

    async def save(self, partial: str, path: str, change: FileChange) -> None:
        await self._in_thread(path, _save, partial, path, change)

    async def link(self, partial: str, path: str, target: str) -> None:
        await self._in_thread(path, _place_link, partial, path, target)

    async def put_many(
        self, folder: str, small_files: Sequence[SmallFile], found: Found, modes: Mapping[str, int]
    ) -> set[str]:
        small_files = await still_as_found(self, folder, small_files, found)
        # The time goes in the kernel, where two threads do run at once.
        halves = small_files[: len(small_files) // 2], small_files[len(small_files) // 2 :]
        first, second = await asyncio.gather(
            *(asyncio.to_thread(_put_many, folder, half, found) for half in halves)
        )
        return first | second

    async def remove(self, folder: str, names: Sequence[str]) -> None:
        for name in names:
            with suppress(OSError):
                await asyncio.to_thread(os.unlink, posixpath.join(folder, name))

    async def _in_thread(self, path: str, action: Callable[..., _Result], *arguments: object) -> _Result:
        try:
            return await asyncio.to_thread(action, *arguments)
        except OSError as error:
            raise write_error(self._host, path, error.strerror or str(error)) from None


def _lstat_entry(folder: str, name: str) -> FileEntry | None:
    path = f"{folder}/{name}"
    try:
        found = os.lstat(path)
        target = os.readlink(path) if stat.S_ISLNK(found.st_mode) else None
    except OSError as error:
        if error.errno in _NOTHING_TO_REPLACE:
            return None
        raise
    mode = stat.S_IMODE(found.st_mode)
    return FileEntry(name, kind_of(found.st_mode), found.st_size, found.st_mtime, mode, target)


def _partials_in(folder: str, names: Sequence[str]) -> list[FileEntry]:
    entries = []
    for name in names:
        with suppress(OSError):
            listed = filter(partial_of, os.listdir(f"{folder}/{name}"))
            entries += [_lstat_entry(folder, posixpath.join(name, partial)) for partial in listed]
    return [entry for entry in entries if entry]


def _place_link(partial: str, path: str, target: str) -> None:
    with suppress(FileNotFoundError):
        os.unlink(partial)
    os.symlink(target, partial)
    os.replace(partial, path)


def _make_folders(folder: str, modes: Mapping[str, int]) -> dict[str, str]:
    errors = {}
    for name, mode in modes.items():
        path = f"{folder}/{name}"
        try:
            try:
                os.mkdir(path, mode)
            except OSError:
                if not os.path.isdir(path):
                    raise
            if not os.access(path, os.W_OK):
                errors[name] = "Permission denied"
        except OSError as error:
            errors[name] = error.strerror or str(error)
    return errors


def _write(partial: str, offset: int, data: bytes, mode: int) -> None:
    flags = os.O_WRONLY | os.O_NOFOLLOW | (0 if offset else os.O_CREAT)
    with open(os.open(partial, flags, mode), "wb") as file:
        if file.seek(0, os.SEEK_END) < offset:
            raise OSError(0, CUT_SHORT)
        file.seek(offset)
        file.write(data)


def _put_many(folder: str, small_files: Sequence[SmallFile], found: Found) -> set[str]:
    arrived, replacing = set(), []
    for entry, content in small_files:
        path = f"{folder}/{entry.name}"
        partial = f"{path.rpartition('/')[0]}/{batch_partial()}"
        with _removed_on_failure(partial):
            replaces = entry.name in found
            descriptor = os.open(partial, os.O_WRONLY | os.O_CREAT | os.O_EXCL, usable_mode(entry))
            try:
                if os.write(descriptor, content) != entry.size:
                    raise OSError(0, CUT_SHORT)
                if replaces:
                    start_syncing(descriptor)
            finally:
                os.close(descriptor)
            os.utime(partial, (entry.modified, entry.modified))
            if replaces:
                replacing.append((entry.name, partial))
            else:
                os.replace(partial, path)
                arrived.add(entry.name)
    # All are synced before any is renamed, so that the disk's journal is written once and not for each.
    synced = []
    for name, partial in replacing:
        with _removed_on_failure(partial):
            _sync(partial)
            synced.append((name, partial))
    for name, partial in synced:
        with _removed_on_failure(partial):
            os.replace(partial, f"{folder}/{name}")
            arrived.add(name)
    return arrived


@contextmanager
def _removed_on_failure(partial: str) -> Iterator[None]:
    try:
        yield
    except OSError:
        with suppress(OSError):
            os.unlink(partial)


def start_syncing(descriptor: int) -> None:
    """Has Linux begin to write a file out, so that a later sync has little to wait for."""
    if hasattr(os, "posix_fadvise"):
        with suppress(OSError):
            os.posix_fadvise(descriptor, 0, 0, os.POSIX_FADV_DONTNEED)


def _sync(path: str) -> None:
    descriptor = os.open(path, os.O_WRONLY | os.O_NOFOLLOW)
    try:
        fsync(descriptor)
    finally:
        os.close(descriptor)


def _place(partial: str, path: str, entry: FileEntry) -> None:
    if os.stat(partial).st_size != entry.size:
        raise OSError(0, CUT_SHORT)
    if os.access(path, os.F_OK):
        _sync(partial)
    os.utime(partial, (entry.modified, entry.modified))
    os.replace(partial, path)


def _save(partial: str, path: str, change: FileChange) -> None:
    if os.stat(partial).st_size != len(change.new):
        raise OSError(0, CUT_SHORT)
    if not os.access(path, os.W_OK):
        raise OSError(0, READ_ONLY)
    _sync(partial)
    if _copy_metadata(partial, path):
        os.replace(partial, path)
        return
    if not change.may_be_in_place:
        raise OSError(0, ONLY_IN_PLACE)
    os.replace(partial, change.copy)
    try:
        # It grows first, so that a full disk leaves it as it was.
        _write_through(path, len(change.old), change.new)
    except OSError:
        os.truncate(path, len(change.old))
        os.unlink(change.copy)
        raise
    _write_through(path, 0, change.new)
    os.truncate(path, len(change.new))
    with open(path, "rb") as file:
        if file.read() != change.new:
            raise OSError(0, NOT_VERIFIED)
    os.unlink(change.copy)


def _write_through(path: str, start: int, content: bytes) -> None:
    with open(path, "r+b") as file:
        file.seek(start)
        file.write(content[start:])
    _sync(path)


def _copy_metadata(partial: str, path: str) -> bool:
    """Gives the partial the file's metadata, and returns whether a rename would change only the content.

    Only on Linux does Python see an ACL.
    """
    if sys.platform != "linux" or (found := os.stat(path)).st_nlink > 1:
        return False

    def attributes(file: str) -> dict[str, bytes]:
        return {name: os.getxattr(file, name) for name in os.listxattr(file)}

    try:
        os.chown(partial, found.st_uid, found.st_gid)
        wanted, own = attributes(path), attributes(partial)
        try:
            if "system.nfs4_acl" not in wanted:
                os.getxattr(path, "system.posix_acl_access")
        except OSError as error:
            # Only this says that there is no ACL. A mount that shows none may hide one.
            if error.errno != errno.ENODATA:
                return False
        for name in own.keys() - wanted.keys():
            os.removexattr(partial, name)
        for name, value in wanted.items() - own.items():
            os.setxattr(partial, name, value)
        os.chmod(partial, stat.S_IMODE(found.st_mode))
        return os.stat(partial).st_mode == found.st_mode and attributes(partial) == wanted
    except OSError:
        return False
