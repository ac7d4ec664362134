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
from slurmtui.remote.files.sftp.session import Awaited, Declined, Session, entry_of, read_names, read_range
from slurmtui.remote.files.writing import (
    CUT_SHORT,
    NOT_VERIFIED,
    ONLY_IN_PLACE,
    READ_ONLY,
    FileChange,
    Parcel,
    batch_partial,
    partial_of,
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
    def __init__(self, host: str, session: Session) -> None:
        self._host = host
        self._session = session

    async def look(self, folder: str, names: Sequence[str]) -> dict[str, FileEntry]:
        async def look_at(name: str) -> FileEntry | None:
            path, target = path_bytes(posixpath.join(folder, name)), None
            try:
                found = await self._session.ask(RequestType.LSTAT, path, Attributes)
                if stat.S_ISLNK(found.mode):
                    target = decode((await self._session.ask(RequestType.READLINK, path, list))[0][0])
            except Declined as declined:
                # A file may be there, and must not be taken for absent.
                if declined.code == packets.FAILURE:
                    raise write_error(self._host, decode(path), str(declined)) from None
                return None
            return entry_of(name, found, target)

        return {entry.name: entry for entry in await map_concurrently(look_at, names, 256) if entry}

    async def partials(self, folder: str, names: Sequence[str]) -> list[FileEntry]:
        entries = []

        async def list_one(name: str) -> None:
            with suppress(Declined):
                for each, found in await read_names(self._session, path_bytes(f"{folder}/{name}")):
                    if partial_of(decode(each)):
                        entries.append(entry_of(posixpath.join(name, decode(each)), found))

        await map_concurrently(list_one, names, _AT_ONCE)
        return entries

    async def real_path(self, path: str) -> str:
        with self._about(path):
            return decode((await self._session.ask(RequestType.REALPATH, path_bytes(path), list))[0][0])

    async def make_folders(self, folder: str, modes: Mapping[str, int]) -> dict[str, str]:
        refusals = {}

        async def make(name: str) -> None:
            try:
                await self._make_folder(posixpath.join(folder, name), modes[name], parents=False)
            except Declined as declined:
                refusals[name] = str(declined)

        with self._about(f"{folder}/"):
            await self._make_folder(folder, modes.get("", 0o777))
        # Level by level, so that each is made by the request that has its mode.
        for _, level in groupby(sorted(filter(None, modes), key=_depth), _depth):
            await map_concurrently(make, list(level), _AT_ONCE)
        return refusals

    async def write(self, partial: str, offset: int, feed: Feed, mode: int) -> None:
        how, position = packets.for_writing(None if offset else mode), offset
        ahead: deque[Awaited] = deque()
        with self._about(partial):
            # The CLOSE is confirmed too, since NFS tells of a full quota only there.
            async with self._session.handle(
                RequestType.OPEN, path_bytes(partial), how, ahead.append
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
        with self._about(path):
            found = await self.look("/", [partial, path])
            if partial not in found or found[partial].size != entry.size:
                raise write_error(self._host, path, CUT_SHORT)
            if path in found:
                await self._sync(partial)
            await self._session.do(RequestType.SETSTAT, path_bytes(partial), wanted)
            await self._rename(partial, path)

    async def save(self, partial: str, path: str, change: FileChange) -> None:
        """Never by a rename, since SFTP shows neither an ACL nor a hard link."""
        session = self._session
        with self._about(path):
            if (await session.ask(RequestType.LSTAT, path_bytes(partial), Attributes)).size != len(
                change.new
            ):
                raise write_error(self._host, path, CUT_SHORT)
            try:
                async with session.handle(RequestType.OPEN, path_bytes(path), packets.for_writing(None)):
                    pass
            except Declined as declined:
                is_denied = declined.code == packets.PERMISSION_DENIED
                raise write_error(self._host, path, READ_ONLY if is_denied else str(declined)) from None
            if not change.may_be_in_place:
                raise write_error(self._host, path, ONLY_IN_PLACE)
            await self._sync(partial)
            await self._rename(partial, change.copy)
            try:
                try:
                    await self._overwrite(path, change.new, source=change.copy)
                except Declined:
                    await self._overwrite(path, change.new)
            except Declined as declined:
                # The old content needs no more room than it had.
                with suppress(Declined):
                    await self._overwrite(path, change.old)
                    await self.remove("/", [change.copy])
                reason = _PROBABLY_FULL if declined.code == packets.FAILURE else str(declined)
                raise write_error(self._host, path, reason) from None
            await self._sync(path)
        await self.remove("/", [change.copy])

    async def link(self, partial: str, path: str, target: str) -> None:
        await self.remove("/", [partial])
        with self._about(path):
            # OpenSSH takes the two in the opposite order to the standard, and other servers follow it.
            await self._session.do(RequestType.SYMLINK, path_bytes(target), pack_string(path_bytes(partial)))
            await self._rename(partial, path)

    async def put_many(self, folder: str, parcels: Sequence[Parcel]) -> set[str]:
        arrived = set()

        async def put(parcel: Parcel) -> None:
            entry, content = parcel
            path = posixpath.join(folder, entry.name)
            partial = posixpath.join(posixpath.dirname(path), batch_partial())
            try:
                await self.write(partial, 0, Feed.of(content), usable_mode(entry))
                await self.place(partial, path, entry)
                arrived.add(entry.name)
            except ActionFailed:
                await self.remove("/", [partial])

        await map_concurrently(put, parcels, _AT_ONCE)
        return arrived

    async def remove(self, folder: str, names: Sequence[str]) -> None:
        async def remove(name: str) -> None:
            with suppress(Declined):
                await self._session.do(RequestType.REMOVE, path_bytes(posixpath.join(folder, name)))

        await map_concurrently(remove, names, _AT_ONCE)

    async def _overwrite(self, path: str, content: bytes, source: str | None = None) -> None:
        """In place, and verified. OpenSSH 9 copies from `source` by itself, whatever becomes of the link."""
        session = self._session
        sent: list[Awaited] = []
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
        for each in sent:
            await session.confirm(each)
        async with session.handle(RequestType.OPEN, path_bytes(path), packets.FOR_READING) as handle:
            if await read_range(session, handle, range(len(content) + 1), bulk=True) != content:
                raise write_error(self._host, path, NOT_VERIFIED)

    async def _confirm(self, sent: Awaited, partial: str, safe_size: int) -> None:
        """Waits for a WRITE or a CLOSE. If that failed, only the first `safe_size` bytes are kept."""
        try:
            await self._session.confirm(sent)
        except Declined as declined:
            # Any block since the file was opened may be lost, and a resume must not keep the hole.
            try:
                await self._session.do(
                    RequestType.SETSTAT, path_bytes(partial), pack_attributes(size=safe_size)
                )
            except Declined:
                await self.remove("/", [partial])
            reason = _PROBABLY_FULL if declined.code == packets.FAILURE else str(declined)
            raise write_error(self._host, partial, reason) from None

    async def _sync(self, path: str) -> None:
        async with self._session.handle(
            RequestType.OPEN, path_bytes(path), packets.for_writing(None)
        ) as handle:
            try:
                await self._session.do(RequestType.EXTENDED, b"fsync@openssh.com", pack_string(handle))
            except Declined as declined:
                # A server or a file system that cannot sync answers otherwise.
                if declined.code == packets.FAILURE:
                    raise

    async def _rename(self, old: str, new: str) -> None:
        paths = pack_string(path_bytes(old)) + pack_string(path_bytes(new))
        try:
            await self._session.do(RequestType.EXTENDED, b"posix-rename@openssh.com", paths)
        except Declined as declined:
            if declined.code != packets.UNSUPPORTED:
                raise
            # This one replaces nothing. Removing the old file first could lose both.
            await self._session.do(RequestType.RENAME, path_bytes(old), pack_string(path_bytes(new)))

    async def _make_folder(self, path: str, mode: int = 0o777, *, parents: bool = True) -> None:
        try:
            await self._session.do(RequestType.MKDIR, path_bytes(path), pack_attributes(mode=mode))
        except Declined as declined:
            with suppress(Declined):
                if stat.S_ISDIR(
                    (await self._session.ask(RequestType.STAT, path_bytes(path), Attributes)).mode
                ):
                    return
            if declined.code != packets.NO_SUCH_FILE or not parents or not path.strip("/"):
                raise
            await self._make_folder(posixpath.dirname(path))
            await self._make_folder(path, mode, parents=False)

    @contextmanager
    def _about(self, path: str) -> Iterator[None]:
        try:
            yield
        except Declined as declined:
            raise write_error(self._host, path, str(declined)) from None


def _depth(name: str) -> int:
    return name.count("/")
