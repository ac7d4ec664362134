"""Decides what a transfer has to copy, by comparing stamps and contents with its destination's."""

import asyncio
import math
import posixpath
import time
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from enum import Enum

from msgspec import Struct
from msgspec.structs import replace

from slurmtui.errors import ActionFailed, NotFound
from slurmtui.model.files import FileEntry, FileKind
from slurmtui.model.transfer import TransferReport
from slurmtui.remote.files.access import Files
from slurmtui.remote.files.writing import (
    BATCH_KEY,
    name_key,
    partial_name,
    partial_of,
    permission_mask,
    usable_mode,
)
from slurmtui.services.transfers.scan import SMALL_FILE, ChunkSizer, batches, is_folder, is_plain_file

_PARTIALS_KEPT_SECONDS = 7 * 86400

# Well within a command's time limit on a slow disk, and a short wait for polls that share the session.
_CHECKED_AT_ONCE = 128 << 20
_HEAD = 64 << 10
# As much as SFTP writes ahead, where a write whose failure was never reported may have left a hole.
_TAIL = 2 << 20


def stamp_of(entry: FileEntry) -> str:
    """Returns a file's stamp: the text that shows whether it or its copy has changed since the copying."""
    if entry.link_target is not None:
        return f"-> {entry.link_target}"
    is_executable = "x" if entry.mode & 0o100 else "-"
    return f"{entry.size} {entry.modified!r} {is_executable} {entry.mode:o} {entry.changed!r}"


def is_outdated(copy: FileEntry, stamp: str, source: FileEntry) -> bool:
    """Whether the source has clearly changed, or been made private, since the copy got this stamp."""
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


class DestinationState(Enum):
    """How what is at the destination relates to its source."""

    ABSENT = "absent"
    SAME = "same"
    UNCERTAIN = "it has the source's size and time, but only its content can tell"
    OUTDATED = "an earlier copy of ours, untouched"
    FOREIGN = "not ours, or changed since"


class TransferPlan:
    """The source's entries, sorted by what has to be done with each.

    Names are relative to the destination. It does no I/O, and is slow enough to belong in a thread.
    """

    def __init__(self, report: TransferReport, found: dict[str, FileEntry]) -> None:
        self.found = found
        """What was at the destination when it was decided that it may be replaced."""
        self.our_stamps: dict[str, str] = {}
        self.folders: dict[str, int] = {}
        """The mode of each folder to copy."""
        self.needed: list[FileEntry] = []
        self.foreign: list[FileEntry] = []
        self.uncertain: list[FileEntry] = []
        self.resumable: dict[str, int] = {}
        self._report = report
        self._entries: list[FileEntry] = []
        self._masks: dict[str, int] = {}
        self._refusals: Mapping[str, str] = {}

    def sort(
        self, entries: list[FileEntry], stamps: Mapping[str, tuple[str, str]], case_clashes: Mapping[str, str]
    ) -> None:
        """Sorts the entries into folders, needed, foreign and uncertain files.

        What lies in a folder that cannot be made is dropped with it.
        """
        self._entries = entries
        usable = {""}
        for entry in entries:
            existing = self.found.get(entry.name)
            if entry.name.rpartition("/")[0] not in usable:
                continue
            entry = self.narrowed(entry)
            if entry.name in case_clashes:
                self._refuse(
                    entry,
                    f"the destination's file system treats it as the same name as {case_clashes[entry.name]}",
                )
            elif existing and is_folder(existing) != is_folder(entry):
                # A link here could lead anywhere.
                obstacle = "link" if existing.link_target is not None else existing.kind.value
                self._refuse(entry, f"a {obstacle} of that name is in the way; move or remove it")
            elif is_folder(entry):
                usable.add(entry.name)
                self.folders[entry.name] = usable_mode(entry)
                if existing and permission_mask(existing.mode) & ~permission_mask(entry.mode):
                    self._masks[entry.name] = permission_mask(entry.mode)
            elif (state := self._state_of(entry, existing, stamps)) is DestinationState.SAME:
                self._count_as_done(entry)
            elif state is DestinationState.UNCERTAIN:
                self.uncertain.append(entry)
            else:
                (self.foreign if state is DestinationState.FOREIGN else self.needed).append(entry)

    def narrowed(self, entry: FileEntry) -> FileEntry:
        """Returns the entry with a stricter mode, if its existing folder is more open than the source's."""
        mask = self._masks.get(entry.name.rpartition("/")[0])
        return replace(entry, mode=entry.mode & mask) if mask else entry

    def compare_uncertain(self, same: set[str]) -> list[FileEntry]:
        """Sorts the uncertain files, given the `same` ones. Returns those of `same` that are our copies."""
        for entry in self.uncertain:
            if entry.name in same:
                self._count_as_done(entry)
            else:
                (self.needed if entry.name in self.our_stamps else self.foreign).append(entry)
        return [entry for entry in self.uncertain if entry.name in same and entry.name in self.our_stamps]

    def same_size_foreign(self) -> list[FileEntry]:
        """Returns the foreign files that only their content can distinguish from their source."""
        pairs = ((entry, self.found[entry.name]) for entry in self.foreign)
        return [
            entry
            for entry, existing in pairs
            if is_plain_file(entry) and is_plain_file(existing) and entry.size == existing.size
        ]

    def folders_to_make(self, destination_mode: int) -> dict[str, int]:
        """Returns the modes of the new folders and of those written to, so a closed one is reported once."""
        used = {entry.name.rpartition("/")[0] for entry in self.needed}
        wanted = {name: mode for name, mode in self.folders.items() if name in used or name not in self.found}
        is_new = any("/" not in name and name not in self.found for name in wanted)
        return {"": destination_mode} | wanted if is_new or "" in used else wanted

    def new_folders_for(self, entries: Iterable[FileEntry], modes: Mapping[str, int]) -> dict[str, int]:
        """Returns those of `modes` that lead to the entries, or none unless each lies in a new folder."""
        folders = {entry.name.rpartition("/")[0] for entry in entries}
        if "" in folders or any(folder in self.found for folder in folders):
            return {}
        for folder in list(folders):
            while folder:
                folders.add(folder := folder.rpartition("/")[0])
        return {name: modes[name] for name in folders if name in modes}

    def settle(self, refusals: Mapping[str, str], partials: list[FileEntry]) -> list[str]:
        """Drops what lies in refused folders, and enters the rest in the report. Returns stale partials."""
        report, self._refusals = self._report, refusals
        for name, why in refusals.items():
            if not name or name.rpartition("/")[0] not in refusals:
                report.problems.append(f"{report.destination / name}: {why}")
        self.needed = list(filter(self.has_folder, self.needed))
        stale = self._match_partials(partials)
        report.total_bytes += sum(entry.size for entry in self.needed if entry.link_target is None)
        report.resumed_bytes += sum(self.resumable.values())
        report.started_files.update(entry.name for entry in self.needed)
        return stale

    def has_folder(self, entry: FileEntry) -> bool:
        """Whether the entry's folder is not known to be refused."""
        return not self._refusals or entry.name.rpartition("/")[0] not in self._refusals

    def _match_partials(self, partials: list[FileEntry]) -> list[str]:
        """Records the partial files that can be resumed, and returns those that never will be."""
        if not partials:
            return []
        wanted = {partial_name(entry): entry for entry in self.needed if entry.size > SMALL_FILE}
        tops = {name_key(entry.name) for entry in self._entries if "/" not in entry.name} | {BATCH_KEY}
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
        if entry.name not in report.started_files:
            report.unchanged += 1
        elif entry.link_target is None:
            report.copied += 1
            report.total_bytes += entry.size
            report.resumed_bytes += entry.size

    def _state_of(
        self, entry: FileEntry, existing: FileEntry | None, stamps: Mapping[str, tuple[str, str]]
    ) -> DestinationState:
        if existing is None:
            return DestinationState.ABSENT
        if ours := next(
            (stamp for stamp in stamps.get(entry.name, ()) if matches_stamp(existing, stamp)), None
        ):
            self.our_stamps[entry.name] = ours
            if is_outdated(existing, ours, entry):
                return DestinationState.OUTDATED
            # A row is written before its file. If the copy matches both stamps, it may be of either.
            is_sure = not any(
                stamp != ours and matches_stamp(existing, stamp) for stamp in stamps[entry.name]
            )
            return (
                DestinationState.SAME if is_sure and ours == stamp_of(entry) else DestinationState.UNCERTAIN
            )
        if not matches_stamp(existing, stamp_of(entry)):
            return DestinationState.FOREIGN
        return DestinationState.UNCERTAIN if entry.link_target is None else DestinationState.SAME

    def _refuse(self, entry: FileEntry, why: str) -> None:
        self._report.problems.append(f"{entry.name}: {why}")


# Comparing contents


class Side(Struct, frozen=True):
    """One end of a transfer: a file system and a folder in it."""

    files: Files
    folder: str

    def path(self, name: str) -> str:
        return posixpath.join(self.folder, name)


async def same_prefix(one: tuple[Files, str], other: tuple[Files, str], size: int, *, sampling: bool) -> bool:
    """Whether two files have the same first `size` bytes.

    Where a host computes no checksum the bytes are fetched: with `sampling`, only those at each end.
    """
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

    async def collect(data: bytes) -> None:
        pieces.append(data)

    await files.copy(path, offset, length, collect)
    return b"".join(pieces)


async def identical(source: Side, destination: Side, entries: Sequence[FileEntry]) -> set[str]:
    """Returns the names of the entries that have the same content on both sides. Their sizes are equal."""
    names = set()
    for batch in batches([entry for entry in entries if entry.size <= SMALL_FILE], ChunkSizer()):
        asked = [entry.name for entry in batch]
        ours, theirs = [await side.files.read_many(side.folder, asked) for side in (source, destination)]
        names |= {name for name in asked if name in ours and ours[name] == theirs.get(name)}
    for entry in entries:
        if entry.size > SMALL_FILE:
            one, other = ((side.files, side.path(entry.name)) for side in (source, destination))
            with suppress(ActionFailed, NotFound):
                if await same_prefix(one, other, entry.size, sampling=False):
                    names.add(entry.name)
    return names
