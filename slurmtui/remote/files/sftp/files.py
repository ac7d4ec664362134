"""Files through SFTP, which needs no shell and no tools on the host."""

import functools
import posixpath
import stat
import zlib
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import AbstractAsyncContextManager, contextmanager

from msgspec import Struct
from msgspec.structs import replace

from slurmtui.base.text import decode
from slurmtui.model.files import FileChunk, FileEntry, FileKind, FolderSize, Tree
from slurmtui.remote.files.access import (
    NOT_REGULAR,
    file_error,
    find_by_listing,
    kind_of,
    map_concurrently,
    path_bytes,
    search_by_reading,
    span_within,
    stat_each,
    walk_tree,
)
from slurmtui.remote.files.sftp.packets import (
    FOR_READING,
    NO_SUCH_FILE,
    PERMISSION_DENIED,
    Attributes,
    RequestType,
)
from slurmtui.remote.files.sftp.session import (
    RequestFailed,
    Session,
    Sessions,
    entry_of,
    read_names,
    read_range,
    stream_range,
)
from slurmtui.remote.files.sftp.writer import SftpWriter
from slurmtui.remote.files.writing import Answer, Inspector, Writer
from slurmtui.remote.shell import Sink
from slurmtui.remote.transport import Transport

_HEAD_BYTES = 4096
# Each holds a handle, and some servers allow only a hundred.
_FILES_AT_ONCE = 48
_FOLDERS_AT_ONCE = 24
_LINKS_AT_ONCE = 128


class _Head(Struct, frozen=True):
    """The checksum of a file's first bytes when it was last read, and how often they have changed."""

    length: int = 0
    checksum: int = 0
    replacements: int = 0

    def followed_by(self, data: bytes) -> "_Head":
        replaced = zlib.crc32(data[: self.length]) != self.checksum
        return _Head(len(data), zlib.crc32(data), self.replacements + replaced)


class SftpFiles:
    """`Files` over SFTP. The caller connects the transport. `timeout` is in seconds of silence."""

    def __init__(self, host: str, transport: Transport, *, timeout: float = 60) -> None:
        self._host = host
        self._sessions = Sessions(host, transport, timeout)
        self._heads: dict[str, _Head] = {}

    async def start_folder(self) -> str:
        """Returns the absolute path of the folder in which the server starts a login."""
        session = await self._sessions.get(bulk=False)
        with self._errors_for("."):
            return await _ask_path(session, RequestType.REALPATH, ".")

    async def stat(self, path: str) -> FileEntry:
        session = await self._sessions.get(bulk=False)
        with self._errors_for(path):
            return entry_of(posixpath.basename(path), await _stat(session, path))

    async def stat_many(self, paths: Sequence[str]) -> dict[str, FileEntry]:
        return await stat_each(self, paths, _LINKS_AT_ONCE)

    async def inspect(self, question: Callable[[Inspector], Awaitable[Answer]]) -> Answer:
        return await question(await self.writer())

    async def list(self, folder: str, limit: int | None = None) -> list[FileEntry]:
        session = await self._sessions.get(bulk=False)
        with self._errors_for(folder):
            return await _list(session, folder, limit)

    async def measure(self, folder: str) -> FolderSize:
        return (await self.walk(folder)).extent

    async def walk(self, folder: str) -> Tree:
        session = await self._sessions.get(bulk=True)
        with self._errors_for(folder):
            return await walk_tree(folder, functools.partial(_list, session), RequestFailed, _FOLDERS_AT_ONCE)

    async def read(self, path: str, offset: int, length: int) -> FileChunk:
        """Reads a range. SFTP gives no inode, so a file counts as replaced when its first bytes change."""
        session = await self._sessions.get(bulk=False)
        with self._errors_for(path):
            size = await self._regular_size(session, path)
            span = span_within(size, offset, length)
            async with _opened(session, path) as handle:
                fetch = functools.partial(read_range, session, handle, bulk=False)
                before = self._heads.get(path, _Head())
                # A read that overtook this one may have seen more of a growing file than `size`.
                head_span = range(max(before.length, min(size, _HEAD_BYTES)))
                start, data = await map_concurrently(fetch, (head_span, span), 2)
        head = before.followed_by(start)
        if self._heads.get(path, before) is before:
            self._heads[path] = head
        return FileChunk(data, span.start, size, str(head.replacements))

    async def copy(self, path: str, offset: int, length: int, sink: Sink) -> None:
        session = await self._sessions.get(bulk=True)
        with self._errors_for(path):
            span = span_within(await self._regular_size(session, path), offset, length)
            async with _opened(session, path) as handle:
                await stream_range(session, handle, span, sink, bulk=True)

    async def read_many(self, folder: str, names: Sequence[str]) -> dict[str, bytes]:
        session = await self._sessions.get(bulk=True)
        paths = [posixpath.join(folder, name) for name in names]
        contents = await map_concurrently(functools.partial(_read_whole, session), paths, _FILES_AT_ONCE)
        return {name: data for name, data in zip(names, contents, strict=True) if data is not None}

    async def checksum(self, path: str, span: range) -> str | None:
        return None

    async def writer(self) -> Writer:
        return SftpWriter(self._host, await self._sessions.get(bulk=True))

    async def search(self, path: str, pattern: str, span: range, *, last: bool) -> int | None:
        return await search_by_reading(self, path, pattern, span, last=last)

    async def find_named(self, folder: str, texts: Sequence[str], depth: int) -> Sequence[FileEntry]:
        return await find_by_listing(self, folder, texts, depth)

    async def close(self) -> None:
        await self._sessions.close()

    async def _regular_size(self, session: Session, path: str) -> int:
        # Asked before opening, since opening a FIFO would stall the server.
        found = await _stat(session, path)
        if not stat.S_ISREG(found.mode):
            raise file_error(self._host, path, NOT_REGULAR)
        return found.size

    @contextmanager
    def _errors_for(self, path: str) -> Iterator[None]:
        try:
            yield
        except RequestFailed as error:
            raise file_error(self._host, path, str(error)) from None


async def _stat(session: Session, path: str) -> Attributes:
    return await session.ask(RequestType.STAT, path_bytes(path), Attributes)


async def _ask_path(session: Session, kind: RequestType, path: str) -> str:
    names = await session.ask(kind, path_bytes(path), list)
    return decode(names[0][0]) if names else ""


def _opened(session: Session, path: str) -> AbstractAsyncContextManager[bytes]:
    return session.handle(RequestType.OPEN, path_bytes(path), FOR_READING)


async def _list(session: Session, folder: str, limit: int | None = None) -> list[FileEntry]:
    entries, links = [], []
    for name, found in await read_names(session, path_bytes(folder), limit):
        if stat.S_ISLNK(found.mode):
            links.append(entry_of(decode(name), found))
        else:
            entries.append(entry_of(decode(name), found))
    if not entries and not links:
        await _check_searchable(session, folder)
    followed = await map_concurrently(functools.partial(_follow, session, folder), links, _LINKS_AT_ONCE)
    return entries + [link for link in followed if link]


async def _check_searchable(session: Session, folder: str) -> None:
    """Raises if the folder may be read but not entered, as OpenSSH lists such a folder as empty."""
    try:
        await _stat(session, posixpath.join(folder, "."))
    except RequestFailed as error:
        if error.code == PERMISSION_DENIED:
            raise


async def _follow(session: Session, folder: str, link: FileEntry) -> FileEntry | None:
    """Returns the symlink with its target and the target's kind, or None if it has gone since the listing."""
    path = posixpath.join(folder, link.name)
    try:
        link = replace(link, link_target=await _ask_path(session, RequestType.READLINK, path))
    except RequestFailed as error:
        return None if error.code == NO_SUCH_FILE else link
    try:
        return replace(link, kind=kind_of((await _stat(session, path)).mode))
    except RequestFailed as error:
        return replace(link, kind=FileKind.BROKEN_LINK) if error.code == NO_SUCH_FILE else link


async def _read_whole(session: Session, path: str) -> bytes | None:
    try:
        found = await session.ask(RequestType.LSTAT, path_bytes(path), Attributes)
        if not stat.S_ISREG(found.mode):
            return None
        async with _opened(session, path) as handle:
            data = await read_range(session, handle, range(found.size), bulk=True)
    except RequestFailed:
        return None
    return data if len(data) == found.size else None
