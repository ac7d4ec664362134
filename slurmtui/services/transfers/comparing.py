"""Whether two files, one on each side, hold the same bytes."""

import asyncio
import posixpath
from collections.abc import Sequence
from contextlib import suppress

from msgspec import Struct

from slurmtui.errors import ActionFailed, NotFound
from slurmtui.model.files import FileEntry
from slurmtui.remote.files.access import Files
from slurmtui.services.transfers.turn import SMALL_FILE, Turn, batches

# Well within a command's time limit on a slow disk, and a short wait for polls that share the session.
_CHECKED_AT_ONCE = 128 << 20
_HEAD = 64 << 10
# As much as SFTP writes ahead, where a write whose failure was never heard of may have left a hole.
_TAIL = 2 << 20


class Side(Struct, frozen=True):
    files: Files
    folder: str

    def path(self, name: str) -> str:
        return posixpath.join(self.folder, name)


async def begin_alike(one: tuple[Files, str], other: tuple[Files, str], size: int, *, sampling: bool) -> bool:
    """Where a host computes no checksum the bytes are fetched: with `sampling`, only those at each end."""
    for start in range(0, size, _CHECKED_AT_ONCE):
        span = range(start, min(size, start + _CHECKED_AT_ONCE))
        first, second = await asyncio.gather(*(files.checksum(path, span) for files, path in (one, other)))
        if first is None or second is None:
            break
        if first != second:
            return False
    else:
        return True
    ends = [(0, _HEAD), (max(0, size - _TAIL), _TAIL)]
    for start, most in ends if sampling else ((start, _TAIL) for start in range(0, size, _TAIL)):
        length = min(size - start, most)
        ours, theirs = [await _fetch(files, path, start, length) for files, path in (one, other)]
        if ours != theirs or len(ours) != length:
            return False
    return True


async def _fetch(files: Files, path: str, offset: int, length: int) -> bytes:
    pieces = []

    async def keep(data: bytes) -> None:
        pieces.append(data)

    await files.copy(path, offset, length, keep)
    return b"".join(pieces)


async def identical(source: Side, target: Side, entries: Sequence[FileEntry]) -> set[str]:
    """The names among these, which have the same size on both sides, that have the same content."""
    names = set()
    for batch in batches([entry for entry in entries if entry.size <= SMALL_FILE], Turn()):
        asked = [entry.name for entry in batch]
        ours, theirs = [await side.files.read_many(side.folder, asked) for side in (source, target)]
        names |= {name for name in asked if name in ours and ours[name] == theirs.get(name)}
    for entry in entries:
        if entry.size > SMALL_FILE:
            one, other = ((side.files, side.path(entry.name)) for side in (source, target))
            with suppress(ActionFailed, NotFound):
                if await begin_alike(one, other, entry.size, sampling=False):
                    names.add(entry.name)
    return names
