"""What a transfer has to do, given what is at its destination already."""

import asyncio
import math
import posixpath
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from enum import Enum

from msgspec import Struct
from msgspec.structs import replace

from slurmtui.errors import ActionFailed, NotFound
from slurmtui.model.files import FileEntry, FileKind
from slurmtui.model.transfer import TransferReport
from slurmtui.remote.files.access import Files
from slurmtui.remote.files.writing import (
    OF_A_BATCH,
    let_in_by,
    name_key,
    partial_name,
    partial_of,
    usable_mode,
)
from slurmtui.services.transfers.scan import SMALL_FILE, ChunkSizer, batches, is_folder, is_plain_file

# Stamps, which tell whether a copied file or its source has changed since the copy was made.


def stamp_of(entry: FileEntry) -> str:
    if entry.link_target is not None:
        return f"-> {entry.link_target}"
    is_executable = "x" if entry.mode & 0o100 else "-"
    return f"{entry.size} {entry.modified!r} {is_executable} {entry.mode:o} {entry.changed!r}"


def is_outdated(copy: FileEntry, stamp: str, source: FileEntry) -> bool:
    """Whether the source is plainly not as it was when the copy got this stamp, or has been closed since."""
    # One from an earlier release ends after the executable bit.
    then, now = stamp.split(), stamp_of(source).split()
    if source.link_target is not None or then[:3] != now[:3]:
        return stamp != stamp_of(source)
    return then[3:4] != now[3:4] and bool(copy.mode & ~source.mode & 0o077)


def matches_stamp(entry: FileEntry, stamp: str) -> bool:
    """Whether the entry is as it was when it was written from a source with this stamp."""
    if entry.link_target is not None or stamp.startswith("->"):
        return stamp == stamp_of(entry)
    if entry.kind is not FileKind.FILE or not stamp.startswith(f"{entry.size} "):
        return False
    given = float(stamp.split()[1])
    # SFTP and some disks keep whole seconds, and FAT only even ones.
    rounded = (math.floor(given), given // 2 * 2, -(-given // 2) * 2)
    return abs(entry.modified - given) < 1e-5 or entry.modified in rounded


_PARTIALS_KEPT_SECONDS = 7 * 86400


class DestinationState(Enum):
    ABSENT = "absent"
    SAME = "same"
    DOUBTFUL = "it has the source's size and time, but only its content can tell"
    OUTDATED = "an earlier copy of ours, untouched"
    FOREIGN = "not ours, or changed since"


class TransferPlan:
    """Names are relative to the destination. Does no I/O, and is slow enough to belong in a thread."""

    def __init__(self, report: TransferReport, found: dict[str, FileEntry]) -> None:
        self.found = found
        """What was at the destination when it was decided that it may be replaced."""
        self.our_stamps: dict[str, str] = {}
        self.folders: dict[str, int] = {}
        """With the mode for each."""
        self.needed: list[FileEntry] = []
        self.foreign: list[FileEntry] = []
        self.doubtful: list[FileEntry] = []
        self.resumable: dict[str, int] = {}
        self._report = report
        self._entries: list[FileEntry] = []
        self._masks: dict[str, int] = {}

    def sort(
        self, entries: list[FileEntry], stamps: Mapping[str, tuple[str, str]], twins: Mapping[str, str]
    ) -> None:
        """What lies in a folder that cannot be made is dropped with it."""
        self._entries = entries
        usable = {""}
        for entry in entries:
            there = self.found.get(entry.name)
            if entry.name.rpartition("/")[0] not in usable:
                continue
            entry = self.narrowed(entry)
            if entry.name in twins:
                self._refuse(entry, f"the destination's disk cannot tell it from {twins[entry.name]}")
            elif there and is_folder(there) != is_folder(entry):
                # A link here could lead anywhere.
                obstacle = "link" if there.link_target is not None else there.kind.value
                self._refuse(entry, f"a {obstacle} of that name is in the way; move or remove it")
            elif is_folder(entry):
                usable.add(entry.name)
                self.folders[entry.name] = usable_mode(entry)
                if there and let_in_by(there.mode) & ~let_in_by(entry.mode):
                    self._masks[entry.name] = let_in_by(entry.mode)
            elif (standing := self._standing(entry, there, stamps)) is DestinationState.SAME:
                self._count_as_done(entry)
            elif standing is DestinationState.DOUBTFUL:
                self.doubtful.append(entry)
            else:
                (self.foreign if standing is DestinationState.FOREIGN else self.needed).append(entry)

    def narrowed(self, entry: FileEntry) -> FileEntry:
        """Closed to those whom its own folder keeps out, if the one that is there already lets them in."""
        mask = self._masks.get(entry.name.rpartition("/")[0])
        return replace(entry, mode=entry.mode & mask) if mask else entry

    def compare_uncertain(self, same: set[str]) -> list[FileEntry]:
        """Given those with the same content. Returns the ones among them that are our own copies."""
        for entry in self.doubtful:
            if entry.name in same:
                self._count_as_done(entry)
            else:
                (self.needed if entry.name in self.our_stamps else self.foreign).append(entry)
        return [entry for entry in self.doubtful if entry.name in same and entry.name in self.our_stamps]

    def look_alikes(self) -> list[FileEntry]:
        """The foreign files that only their content can tell from their source."""
        pairs = ((entry, self.found[entry.name]) for entry in self.foreign)
        return [
            entry
            for entry, there in pairs
            if is_plain_file(entry) and is_plain_file(there) and entry.size == there.size
        ]

    def folders_to_make(self, destination_mode: int) -> dict[str, int]:
        """Also those that are written to, so that one which is closed to us is reported once."""
        used = {entry.name.rpartition("/")[0] for entry in self.needed}
        wanted = {name: mode for name, mode in self.folders.items() if name in used or name not in self.found}
        is_new = any("/" not in name and name not in self.found for name in wanted)
        return {"": destination_mode} | wanted if is_new or "" in used else wanted

    def drop_folders(self, refusals: Mapping[str, str]) -> None:
        for name, why in refusals.items():
            if not name or name.rpartition("/")[0] not in refusals:
                self._report.problems.append(f"{self._report.destination / name}: {why}")
        self.needed = [entry for entry in self.needed if entry.name.rpartition("/")[0] not in refusals]

    def take_up(self, partials: list[FileEntry]) -> list[str]:
        """Notes those that can be resumed, and returns those that never will be."""
        if not partials:
            return []
        wanted = {partial_name(entry): entry for entry in self.needed if entry.size > SMALL_FILE}
        tops = {name_key(entry.name) for entry in self._entries if "/" not in entry.name} | {OF_A_BATCH}
        stale = []
        for partial in partials:
            if (entry := wanted.get(partial.name)) and is_plain_file(partial) and partial.size <= entry.size:
                self.resumable[entry.name] = partial.size
            # The destination itself may hold those of another transfer, which is only paused.
            elif (
                posixpath.dirname(partial.name)
                or partial_of(partial.name) in tops
                or partial.modified < time.time() - _PARTIALS_KEPT_SECONDS
            ):
                stale.append(partial.name)
        return stale

    def _count_as_done(self, entry: FileEntry) -> None:
        report = self._report
        if entry.name not in report.undertaken:
            report.unchanged += 1
        elif entry.link_target is None:
            report.copied += 1
            report.total_bytes += entry.size
            report.resumed_bytes += entry.size

    def _standing(
        self, entry: FileEntry, there: FileEntry | None, stamps: Mapping[str, tuple[str, str]]
    ) -> DestinationState:
        if there is None:
            return DestinationState.ABSENT
        if ours := next((stamp for stamp in stamps.get(entry.name, ()) if matches_stamp(there, stamp)), None):
            self.our_stamps[entry.name] = ours
            if is_outdated(there, ours, entry):
                return DestinationState.OUTDATED
            # A row is written before its file. If the copy bears both stamps, it may be of either.
            is_sure = not any(stamp != ours and matches_stamp(there, stamp) for stamp in stamps[entry.name])
            return DestinationState.SAME if is_sure and ours == stamp_of(entry) else DestinationState.DOUBTFUL
        if not matches_stamp(there, stamp_of(entry)):
            return DestinationState.FOREIGN
        return DestinationState.DOUBTFUL if entry.link_target is None else DestinationState.SAME

    def _refuse(self, entry: FileEntry, why: str) -> None:
        self._report.problems.append(f"{entry.name}: {why}")


# Whether two files, one on each side, hold the same bytes.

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
    for batch in batches([entry for entry in entries if entry.size <= SMALL_FILE], ChunkSizer()):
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
