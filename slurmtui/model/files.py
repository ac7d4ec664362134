"""Files on a cluster."""

from enum import StrEnum

from msgspec import Struct

from slurmtui.base.units import format_size


class FileKind(StrEnum):
    FILE = "file"
    FOLDER = "folder"
    BROKEN_LINK = "broken link"
    OTHER = "other"


class FileEntry(Struct, frozen=True, gc=False):
    """For a link, `kind` is that of what it points to."""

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
        """A link's own size says nothing of what it points to."""
        return format_size(self.size) if self.kind is FileKind.FILE and self.link_target is None else "-"


class Extent(Struct, frozen=True):
    size: int
    files: int
    complete: bool
    """False if a part could not be read."""


class Tree(Struct, frozen=True):
    """All that is under a folder, named relative to it, and why any part could not be read."""

    entries: list[FileEntry]
    problems: list[str]

    @property
    def extent(self) -> Extent:
        sizes = [
            each.size for each in self.entries if each.kind is FileKind.FILE and each.link_target is None
        ]
        return Extent(sum(sizes), len(sizes), not self.problems)


class Piece(Struct, frozen=True):
    """Bytes from `offset` of a file that was `file_size` long. `identity` changes if it is replaced."""

    data: bytes
    offset: int
    file_size: int
    identity: str = ""
