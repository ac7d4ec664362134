"""The `Writer` protocol for writing files, and the names of partials: files that are not yet complete."""

import os
import posixpath
import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple, Protocol, TypeVar

from slurmtui.base.text import encode
from slurmtui.errors import ActionFailed, PermissionDenied
from slurmtui.model.files import FileEntry, FileKind
from slurmtui.remote.shell import Feed

CUT_SHORT = "Its partial file was removed or truncated during the copy"
READ_ONLY = "The file is read-only"
NOT_VERIFIED = "The file does not match what was written"
ONLY_IN_PLACE = "The file can only be saved in place"
BATCH_KEY = "0"
PARTIAL_GLOB = ".slurmtui-1-*.part"
_PARTIAL = re.compile(r"\.slurmtui-1-([0-9a-f]+)-[0-9a-f]+\.part", re.IGNORECASE)
_FULL = ("no space left", "quota exceeded")

Answer = TypeVar("Answer")

SmallFile = tuple[FileEntry, bytes]
"""A small file's entry and its content."""
Found = Mapping[str, FileEntry]
"""What was at a destination, by name, when it was decided what may be replaced."""


class FileChange(NamedTuple):
    """An edit to save: the file's old and new content, and how it may be written."""

    old: bytes
    new: bytes
    copy: str
    """A free path beside the file for a safety copy. It is no partial's name, so no clean-up removes it."""
    may_be_in_place: bool


class OnlyInPlace(ActionFailed):
    """The file was not saved, as a rename might lose its metadata or hard links."""


class NoSpace(ActionFailed):
    """A disk is full, or a quota is used up. Every further file would fail too."""


class Inspector(Protocol):
    """The part of a `Writer` that changes nothing."""

    async def look(self, folder: str, names: Sequence[str]) -> dict[str, FileEntry]:
        """Returns the entries of the names that exist. A symlink is described, not followed."""

    async def partials(self, folder: str, names: Sequence[str]) -> list[FileEntry]:
        """Returns the partials directly in these folders. The empty name is `folder` itself."""

    async def real_path(self, path: str) -> str:
        """Returns the path with every symlink resolved."""


class Writer(Inspector, Protocol):
    """Writes files on a host. Paths are absolute, names are relative to `folder`, and errors ActionFailed.

    A file that replaces another is synced to disk first, so that a power cut leaves one of the two.
    """

    async def make_folders(self, folder: str, modes: Mapping[str, int]) -> dict[str, str]:
        """Creates each folder with its mode less the umask. One that exists stays as it is.

        The empty name is `folder` itself, which is made with its parents. Any other follows its parent.
        Returns the error message for each that cannot be made or written to.
        """

    def streams(self, wanted: int) -> int:
        """Returns how many writes may run at once, and keeps their channels ready until the next call."""

    async def write(self, partial: str, offset: int, feed: Feed, mode: int) -> None:
        """Writes the feed at `offset`. 0 creates the partial; any other must lie within it, or at its end.

        With several streams it may also be where a running write will end. It then takes effect after
        that one, so that a partial never has a hole and its length is always a place to resume at.
        """

    async def place(self, partial: str, path: str, entry: FileEntry) -> None:
        """Renames the partial to `path` if it has the entry's size, with its time and mode less the umask."""

    async def save(self, partial: str, path: str, change: FileChange) -> None:
        """Gives the file the partial's content, keeping its owner, group, mode, ACL, attributes and links.

        Where a rename cannot, the partial becomes `change.copy`, is copied over the file, and is removed
        once the file is verified. It is left only where the file may be damaged. Without
        `change.may_be_in_place`, OnlyInPlace is raised instead.
        """

    async def link(self, partial: str, path: str, target: str) -> None:
        """Makes `path` a symlink to `target`, by creating it as `partial` and renaming it."""

    async def put_many(
        self, folder: str, small_files: Sequence[SmallFile], found: Found, modes: Mapping[str, int]
    ) -> set[str]:
        """Writes small files into folders that exist. Returns the names known to have arrived.

        It leaves out any whose place is no longer as it was `found`. A writer with several streams can also
        make the folders first, as `make_folders` would with `modes`. Any other is given none.
        """

    async def remove(self, folder: str, names: Sequence[str]) -> None:
        """Removes these partials, as far as that is allowed."""


async def still_as_found(
    writer: Writer, folder: str, small_files: Sequence[SmallFile], found: Found
) -> list[SmallFile]:
    """Returns the files that `Writer.put_many` may write."""
    now = await writer.look(folder, [entry.name for entry, _ in small_files])
    return [(entry, data) for entry, data in small_files if now.get(entry.name) == found.get(entry.name)]


def partial_name(entry: FileEntry) -> str:
    """Returns the partial's name, beside the entry. Each version has its own, so two are never spliced."""
    return partial_for(entry.name, version_of(entry))


def partial_for(name: str, version: str) -> str:
    folder, slash, name = name.rpartition("/")
    return f"{folder}{slash}.slurmtui-1-{name_key(name)}-{name_key(version)}.part"


def batch_partial() -> str:
    """Returns a temporary name for small files. It is never resumed, and anyone may remove it."""
    return f".slurmtui-1-{BATCH_KEY}-{os.urandom(8).hex()}.part"


def version_of(entry: FileEntry) -> str:
    """Returns a text that changes whenever the source file does."""
    return f"{entry.size} {entry.modified!r} {entry.mode} {entry.link_target}"


def name_key(name: str) -> str:
    """Returns a short hash of the name, for use in a partial's name."""
    import hashlib

    return hashlib.blake2s(encode(name), digest_size=8).hexdigest()


def partial_of(name: str) -> str | None:
    """Returns the `name_key` of the file that this one is to become, or None if it is no partial."""
    match = _PARTIAL.fullmatch(name.rpartition("/")[2])
    return match[1] if match else None


def usable_mode(entry: FileEntry) -> int:
    """Returns the mode to write with: never set-uid, and open to its owner, so that it can be resumed."""
    return entry.mode & 0o777 | (0o700 if entry.kind is FileKind.FOLDER else 0o600)


def permission_mask(folder_mode: int) -> int:
    """Returns a mask of the permissions that count inside such a folder: none for who cannot enter it."""
    return 0o700 | (0o070 if folder_mode & 0o010 else 0) | (0o007 if folder_mode & 0o001 else 0)


def write_error(host: str, path: str, reason: str) -> ActionFailed:
    folder = posixpath.dirname(path)
    if reason == ONLY_IN_PLACE:
        return OnlyInPlace(f"{path} on {host} can only be saved in place")
    if any(phrase in reason.lower() for phrase in _FULL):
        return NoSpace(
            f"There is no space left in {folder} on {host}", reason, "Free some space, and try again."
        )
    if "permission denied" in reason.lower():
        return PermissionDenied(f"Permission denied to write in {folder} on {host}", hint="Ask its owner.")
    return ActionFailed(f"Cannot write in {folder} on {host}", reason)
