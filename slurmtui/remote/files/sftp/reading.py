"""A range of an open file and the names in a folder, asked for ahead of the replies."""

import asyncio
from collections import deque
from contextlib import nullcontext

from slurmtui.model.files import FileEntry
from slurmtui.remote.files.access import kind_of
from slurmtui.remote.files.concurrency import map_concurrently
from slurmtui.remote.files.sftp.packets import END_OF_FILE, Attributes, Names, Request, pack_range
from slurmtui.remote.files.sftp.session import Declined, Session
from slurmtui.remote.files.sftp.window import WIDEST
from slurmtui.remote.shell import Sink

_BLOCK = 64 << 10
# Too little to clog a link, and many small files need more places than a new window has.
_SMALL_READ = 8 << 10
_MOST_PAGES_AHEAD = 32


async def read_range(session: Session, handle: bytes, span: range, *, bulk: bool) -> bytes:
    blocks: list[bytes] = []

    async def collect(data: bytes) -> None:
        blocks.append(data)

    await stream_range(session, handle, span, collect, bulk=bulk)
    return b"".join(blocks)


async def stream_range(session: Session, handle: bytes, span: range, sink: Sink, *, bulk: bool) -> None:
    """In order and without gaps. Stops early where the file ends."""
    ahead: deque[asyncio.Task[bytes]] = deque()
    offset = span.start
    try:
        while ahead or offset < span.stop:
            while offset < span.stop and len(ahead) < WIDEST:
                length = min(_BLOCK, span.stop - offset)
                ahead.append(asyncio.create_task(_read_block(session, handle, offset, length, bulk)))
                offset += length
            if data := await ahead.popleft():
                await sink(data)
            if len(data) < _BLOCK:
                return
    finally:
        for reading in ahead:
            reading.cancel()
        await asyncio.gather(*ahead, return_exceptions=True)


async def _read_block(session: Session, handle: bytes, offset: int, length: int, bulk: bool) -> bytes:
    data = b""
    async with session.window.place() if bulk and length > _SMALL_READ else nullcontext():
        # A server may send less than was asked for, even before the end.
        while len(data) < length:
            rest = pack_range(offset + len(data), length - len(data))
            try:
                more = await session.ask(Request.READ, handle, bytes, rest)
            except Declined as declined:
                if declined.code != END_OF_FILE:
                    raise
                break
            if not more:
                break
            data += more
    return data[:length]


async def read_names(session: Session, folder: bytes, limit: int | None = None) -> Names:
    """Only plain names: any other could lead a walk or a download out of its folder."""
    async with session.handle(Request.OPENDIR, folder) as handle:

        async def read_page(_: int) -> Names:
            try:
                return await session.ask(Request.READDIR, handle, list)
            except Declined as declined:
                if declined.code != END_OF_FILE:
                    raise
                return []

        names: Names = []
        count = 2
        while True:
            pages = await map_concurrently(read_page, range(count), count)
            names += [named for page in pages for named in page if _is_plain(named[0])]
            if not all(pages) or (limit and len(names) >= limit):
                return names
            count = min(4 * count, _MOST_PAGES_AHEAD)


def entry_of(name: str, found: Attributes, link_target: str | None = None) -> FileEntry:
    mode = found.mode
    return FileEntry(name, kind_of(mode), found.size, float(found.modified), mode & 0o7777, link_target)


def _is_plain(name: bytes) -> bool:
    return name not in (b"", b".", b"..") and b"/" not in name and b"\0" not in name
