"""Writing through SFTP."""

import posixpath
import stat
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AsyncExitStack, contextmanager, suppress
from itertools import groupby

from slurmtui.base.text import decode
from slurmtui.errors import ActionFailed
from slurmtui.model.files import FileEntry
from slurmtui.remote.files.access import map_concurrently, path_bytes
from slurmtui.remote.files.sftp import packets
from slurmtui.remote.files.sftp.packets import Attributes, RequestType, pack_attributes, pack_string
from slurmtui.remote.files.sftp.session import (
    PendingReply,
    RequestFailed,
    Session,
    entry_of,
    read_names,
    read_range,
)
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

# The largest that every server takes.
_BLOCK = 32 << 10
_BLOCKS_AHEAD = 64
_AT_ONCE = 48
_PROBABLY_FULL = "The server gave no reason, which most often means no space left or a quota exceeded"


class SftpWriter:
    """A `Writer` over SFTP."""

    def __init__(self, host: str, session: Session) -> None:
        self._host = host
        self._session = session

    async def look(self, folder: str, names: Sequence[str]) -> dict[str, FileEntry]:
        async def lstat(name: str) -> FileEntry | None:
            path, target = path_bytes(posixpath.join(folder, name)), None
            try:
                found = await self._session.ask(RequestType.LSTAT, path, Attributes)
                if stat.S_ISLNK(found.mode):
                    target = decode((await self._session.ask(RequestType.READLINK, path, list))[0][0])
            except RequestFailed as error:
                # A file may be there, and must not be taken for absent.
                if error.code == packets.FAILURE:
                    raise write_error(self._host, decode(path), str(error)) from None
                return None
            return entry_of(name, found, target)

        return {entry.name: entry for entry in await map_concurrently(lstat, names, 256) if entry}

    async def partials(self, folder: str, names: Sequence[str]) -> list[FileEntry]:
        entries = []

        async def list_one(name: str) -> None:
            with suppress(RequestFailed):
                for listed, found in await read_names(self._session, path_bytes(f"{folder}/{name}")):
                    if partial_of(decode(listed)):
                        entries.append(entry_of(posixpath.join(name, decode(listed)), found))

        await map_concurrently(list_one, names, _AT_ONCE)
        return entries

    async def real_path(self, path: str) -> str:
        with self._errors_for(path):
            return decode((await self._session.ask(RequestType.REALPATH, path_bytes(path), list))[0][0])

    async def make_folders(self, folder: str, modes: Mapping[str, int]) -> dict[str, str]:
        errors = {}

        async def make(name: str) -> None:
            try:
                await self._make_folder(posixpath.join(folder, name), modes[name], parents=False)
            except RequestFailed as error:
                errors[name] = str(error)

        with self._errors_for(f"{folder}/"):
            await self._make_folder(folder, modes.get("", 0o777))
        # Level by level, so that each is made by the request that has its mode.
        for _, level in groupby(sorted(filter(None, modes), key=_depth), _depth):
            await map_concurrently(make, list(level), _AT_ONCE)
        return errors

    def streams(self, wanted: int) -> int:
        return 1

    async def write(self, partial: str, offset: int, feed: Feed, mode: int) -> None:
        open_flags, position = packets.for_writing(None if offset else mode), offset
        ahead: deque[PendingReply] = deque()
        with self._errors_for(partial):
            # The CLOSE is confirmed too, since NFS reports a full quota only there.
            async with self._session.handle(
                RequestType.OPEN, path_bytes(partial), open_flags, ahead.append
            ) as handle:
                if offset and (await self._session.ask(RequestType.FSTAT, handle, Attributes)).size < offset:
                    raise write_error(self._host, partial, CUT_SHORT)
                # Strictly in order, so that wherever this stops, the file has no hole.
                async for data in feed.pieces:
                    for start in range(0, len(data), _BLOCK):
                        rest = (position + start).to_bytes(8) + pack_string(data[start : start + _BLOCK])
                        ahead.append(self._session.send(RequestType.WRITE, handle, rest))
                        if len(ahead) >= _BLOCKS_AHEAD:
                            await self._confirm(ahead.popleft(), partial, offset)
                    position += len(data)
        while ahead:
            await self._confirm(ahead.popleft(), partial, offset)

    async def place(self, partial: str, path: str, entry: FileEntry) -> None:
        wanted = pack_attributes(modified=entry.modified)
        with self._errors_for(path):
            found = await self.look("/", [partial, path])
            if partial not in found or found[partial].size != entry.size:
                raise write_error(self._host, path, CUT_SHORT)
            if path in found:
                await self._sync(partial)
            await self._session.do(RequestType.SETSTAT, path_bytes(partial), wanted)
            await self._rename(partial, path)

    async def save(self, partial: str, path: str, change: FileChange) -> None:
        """Always saves in place, since SFTP shows neither an ACL nor a hard link that a rename would lose."""
        session = self._session
        with self._errors_for(path):
            if (await session.ask(RequestType.LSTAT, path_bytes(partial), Attributes)).size != len(
                change.new
            ):
                raise write_error(self._host, path, CUT_SHORT)
            try:
                async with session.handle(RequestType.OPEN, path_bytes(path), packets.for_writing(None)):
                    pass
            except RequestFailed as error:
                is_denied = error.code == packets.PERMISSION_DENIED
                raise write_error(self._host, path, READ_ONLY if is_denied else str(error)) from None
            if not change.may_be_in_place:
                raise write_error(self._host, path, ONLY_IN_PLACE)
            await self._sync(partial)
            await self._rename(partial, change.copy)
            try:
                try:
                    await self._overwrite(path, change.new, source=change.copy)
                except RequestFailed:
                    await self._overwrite(path, change.new)
            except RequestFailed as error:
                # The old content needs no more room than it had.
                with suppress(RequestFailed):
                    await self._overwrite(path, change.old)
                    await self.remove("/", [change.copy])
                reason = _PROBABLY_FULL if error.code == packets.FAILURE else str(error)
                raise write_error(self._host, path, reason) from None
            await self._sync(path)
        await self.remove("/", [change.copy])

    async def link(self, partial: str, path: str, target: str) -> None:
        await self.remove("/", [partial])
        with self._errors_for(path):
            # OpenSSH takes the two in the opposite order to the standard, and other servers follow it.
            await self._session.do(RequestType.SYMLINK, path_bytes(target), pack_string(path_bytes(partial)))
            await self._rename(partial, path)

    async def put_many(
        self, folder: str, small_files: Sequence[SmallFile], found: Found, modes: Mapping[str, int]
    ) -> set[str]:
        small_files = await still_as_found(self, folder, small_files, found)
        arrived = set()

        async def put(parcel: SmallFile) -> None:
            entry, content = parcel
            path = posixpath.join(folder, entry.name)
            partial = posixpath.join(posixpath.dirname(path), batch_partial())
            try:
                await self.write(partial, 0, Feed.of(content), usable_mode(entry))
                await self.place(partial, path, entry)
                arrived.add(entry.name)
            except ActionFailed:
                await self.remove("/", [partial])

        await map_concurrently(put, small_files, _AT_ONCE)
        return arrived

    async def remove(self, folder: str, names: Sequence[str]) -> None:
        async def remove(name: str) -> None:
            with suppress(RequestFailed):
                await self._session.do(RequestType.REMOVE, path_bytes(posixpath.join(folder, name)))

        await map_concurrently(remove, names, _AT_ONCE)

    async def _overwrite(self, path: str, content: bytes, source: str | None = None) -> None:
        """Overwrites the file in place, and verifies it.

        OpenSSH 9 copies from `source` by itself, even if the connection is lost.
        """
        session = self._session
        sent: list[PendingReply] = []
        async with AsyncExitStack() as handles:
            target = await handles.enter_async_context(
                session.handle(RequestType.OPEN, path_bytes(path), packets.for_writing(None), sent.append)
            )
            if source:
                origin = await handles.enter_async_context(
                    session.handle(RequestType.OPEN, path_bytes(source), packets.FOR_READING)
                )
                # A length of 0 is all of it.
                whole = pack_string(origin) + bytes(16) + pack_string(target) + bytes(8)
                sent.append(session.send(RequestType.EXTENDED, b"copy-data", whole))
            else:
                for start in range(0, len(content), _BLOCK):
                    rest = start.to_bytes(8) + pack_string(content[start : start + _BLOCK])
                    sent.append(session.send(RequestType.WRITE, target, rest))
            sent.append(session.send(RequestType.FSETSTAT, target, pack_attributes(size=len(content))))
        for request in sent:
            await session.confirm(request)
        async with session.handle(RequestType.OPEN, path_bytes(path), packets.FOR_READING) as handle:
            if await read_range(session, handle, range(len(content) + 1), bulk=True) != content:
                raise write_error(self._host, path, NOT_VERIFIED)

    async def _confirm(self, sent: PendingReply, partial: str, safe_size: int) -> None:
        """Waits for a WRITE or a CLOSE. If that failed, only the first `safe_size` bytes are kept."""
        try:
            await self._session.confirm(sent)
        except RequestFailed as error:
            # Any block since the file was opened may be lost, and a resume must not keep the hole.
            try:
                await self._session.do(
                    RequestType.SETSTAT, path_bytes(partial), pack_attributes(size=safe_size)
                )
            except RequestFailed:
                await self.remove("/", [partial])
            reason = _PROBABLY_FULL if error.code == packets.FAILURE else str(error)
            raise write_error(self._host, partial, reason) from None

    async def _sync(self, path: str) -> None:
        async with self._session.handle(
            RequestType.OPEN, path_bytes(path), packets.for_writing(None)
        ) as handle:
            try:
                await self._session.do(RequestType.EXTENDED, b"fsync@openssh.com", pack_string(handle))
            except RequestFailed as error:
                # A server or a file system that cannot sync answers otherwise.
                if error.code == packets.FAILURE:
                    raise

    async def _rename(self, old: str, new: str) -> None:
        paths = pack_string(path_bytes(old)) + pack_string(path_bytes(new))
        try:
            await self._session.do(RequestType.EXTENDED, b"posix-rename@openssh.com", paths)
        except RequestFailed as error:
            if error.code != packets.UNSUPPORTED:
                raise
            # This one replaces nothing. Removing the old file first could lose both.
            await self._session.do(RequestType.RENAME, path_bytes(old), pack_string(path_bytes(new)))

    async def _make_folder(self, path: str, mode: int = 0o777, *, parents: bool = True) -> None:
        try:
            await self._session.do(RequestType.MKDIR, path_bytes(path), pack_attributes(mode=mode))
        except RequestFailed as error:
            with suppress(RequestFailed):
                if stat.S_ISDIR(
                    (await self._session.ask(RequestType.STAT, path_bytes(path), Attributes)).mode
                ):
                    return
            if error.code != packets.NO_SUCH_FILE or not parents or not path.strip("/"):
                raise
            await self._make_folder(posixpath.dirname(path))
            await self._make_folder(path, mode, parents=False)

    @contextmanager
    def _errors_for(self, path: str) -> Iterator[None]:
        try:
            yield
        except RequestFailed as error:
            raise write_error(self._host, path, str(error)) from None


def _depth(name: str) -> int:
    return name.count("/")
