"""Files on a cluster, and the order in which a folder lists them."""

import fnmatch
import re
from collections.abc import Mapping, Sequence
from enum import StrEnum
from operator import attrgetter

from msgspec import Struct
from msgspec.structs import replace

from slurmtui.base.units import format_size
from slurmtui.model.job import Job

SORT_KEYS = ("name", "size", "time")

_DIGITS = re.compile("[0-9]+")
# The scheduler counts whole seconds, and a job's last write can follow its recorded end.
_SLACK = 2


class FileKind(StrEnum):
    """The type of a folder's entry."""

    FILE = "file"
    FOLDER = "folder"
    BROKEN_LINK = "broken link"
    OTHER = "other"


class FileEntry(Struct, frozen=True, gc=False):
    """A folder's entry. For a symlink, `kind` is that of what it points to."""

    name: str
    kind: FileKind
    size: int
    modified: float
    mode: int = 0o644
    link_target: str | None = None
    changed: float = 0
    """Its ctime, which no edit can put back. SFTP and a writer's `look` give none."""

    @property
    def label(self) -> str:
        name = f"{self.name}/" if self.kind is FileKind.FOLDER else self.name
        return name if self.link_target is None else f"{name} -> {self.link_target}"

    @property
    def shown_size(self) -> str:
        """The size to show. A symlink has none, as its own says nothing of what it points to."""
        return format_size(self.size) if self.kind is FileKind.FILE and self.link_target is None else "-"


class FolderSize(Struct, frozen=True):
    """The total size of a folder's files, and their count."""

    size: int
    files: int
    complete: bool
    """False if a part could not be read."""


class Tree(Struct, frozen=True):
    """All that is under a folder, named relative to it, and why any part could not be read."""

    entries: list[FileEntry]
    problems: list[str]

    @property
    def extent(self) -> FolderSize:
        sizes = [
            entry.size for entry in self.entries if entry.kind is FileKind.FILE and entry.link_target is None
        ]
        return FolderSize(sum(sizes), len(sizes), not self.problems)


class FileChunk(Struct, frozen=True):
    """Bytes from `offset` of a file that was `file_size` long. `identity` changes if it is replaced."""

    data: bytes
    offset: int
    file_size: int
    identity: str = ""


def natural_key(name: str) -> str:
    """Returns a sort key that ignores case and compares numbers by value."""
    return _DIGITS.sub(lambda number: number[0].zfill(12), name.casefold()) + "\0" + name


def by_name(entries: Sequence[FileEntry]) -> list[FileEntry]:
    """Returns the entries sorted: folders first, and `epoch_2` before `epoch_10`."""

    def key(entry: FileEntry) -> str:
        return f"{entry.kind is not FileKind.FOLDER:d}{natural_key(entry.name)}"

    return sorted(entries, key=key)


class FolderOrder(Struct, frozen=True):
    """Which of a folder's entries are listed, and in what order."""

    sort: str = "name"
    reverse: bool = False
    hidden: bool = False
    filter: str = ""
    """Words that must all be in the name. One with `*` or `?` must match all of it."""

    @property
    def descending(self) -> bool:
        """Whether the order is descending. By default the largest and the newest come first."""
        return (self.sort != "name") != self.reverse

    def changed(self, **changes: object) -> "FolderOrder":
        return replace(self, **changes)

    def apply(self, entries: Sequence[FileEntry], sizes: Mapping[str, FolderSize]) -> list[FileEntry]:
        """Returns the rows to list. `entries` are sorted `by_name`; `sizes` has the measured folders."""
        words = self.filter.casefold().split()
        with_hidden = self.hidden or any(word.startswith(".") for word in words)
        rows = [entry for entry in entries if with_hidden or entry.name[0] != "."]
        for word in words:
            if "*" in word or "?" in word:
                matches = re.compile(fnmatch.translate(word)).match
                rows = [entry for entry in rows if matches(entry.name.casefold())]
            else:
                rows = [entry for entry in rows if word in entry.name.casefold()]
        folders = [entry for entry in rows if entry.kind is FileKind.FOLDER]
        files = rows[len(folders) :]
        if self.sort == "name":
            return folders[::-1] + files[::-1] if self.reverse else rows
        if self.sort == "time":
            return sorted(rows, key=attrgetter("modified"), reverse=self.descending)
        folders.sort(
            key=lambda folder: sizes[folder.name].size if folder.name in sizes else -1,
            reverse=self.descending,
        )
        return folders + sorted(files, key=attrgetter("size"), reverse=self.descending)


def changed_during(job: Job | None, entry: FileEntry) -> bool:
    """Whether the file was last modified while the job ran."""
    if job is None or job.start is None or not (job.active or job.end):
        return False
    return job.start <= entry.modified and (job.active or entry.modified <= (job.end or 0) + _SLACK)
