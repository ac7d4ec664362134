"""The local side of a download. Nothing that a cluster says can make it write outside its root."""

import os
import secrets
import stat
from enum import Enum
from pathlib import Path

from slurmtui.errors import ActionFailed
from slurmtui.model.files import FileEntry


class Standing(Enum):
    ABSENT = "absent"
    SAME = "same"
    DIFFERENT = "different"


class PartialFile:
    """Has a temporary name until it is whole."""

    def __init__(self, final: Path) -> None:
        self._final = final
        self._path = final.with_name(f".slurmtui-{secrets.token_hex(6)}.part")
        self._file = self._path.open("xb")
        self.size = 0

    def write(self, data: bytes) -> None:
        self.size += self._file.write(data)

    def finish(self, source: FileEntry) -> None:
        self._file.close()
        if source.mode & stat.S_IXUSR:
            mode = self._path.stat().st_mode
            self._path.chmod(mode | (mode & 0o444) >> 2)
        os.utime(self._path, (source.modified, source.modified))
        self._path.replace(self._final)

    def discard(self) -> None:
        """Does nothing once finished."""
        self._path.unlink(missing_ok=True)
        self._file.raw.close()


class Destination:
    """Names are relative to the root, with `/` between their parts."""

    def __init__(self, root: Path) -> None:
        self._root = root
        self._folders = {""}

    def create(self) -> None:
        try:
            self._root.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise ActionFailed(
                f"Cannot create {self._root}: {error.strerror}", hint="Choose another folder to download to."
            ) from None

    def path(self, name: str) -> Path:
        if any(part in ("", ".", "..") for part in name.split("/")):
            raise OSError(0, "its name would lead out of the destination")
        return self._root / name

    def make_folder(self, name: str) -> None:
        if name in self._folders:
            return
        path = self.path(name)
        self.make_folder(name.rpartition("/")[0])
        # A link here could come from an earlier download, and lead anywhere.
        if path.is_symlink():
            raise OSError(0, f"{path} is a link")
        path.mkdir(exist_ok=True)
        self._folders.add(name)

    def standing(self, entry: FileEntry) -> Standing:
        path = self.path(entry.name)
        self.make_folder(entry.name.rpartition("/")[0])
        try:
            local = path.lstat()
        except FileNotFoundError:
            return Standing.ABSENT
        if entry.link_target is not None:
            same = stat.S_ISLNK(local.st_mode) and os.readlink(path) == entry.link_target
        else:
            same_time = abs(local.st_mtime - entry.modified) < 0.001
            same = stat.S_ISREG(local.st_mode) and local.st_size == entry.size and same_time
        return Standing.SAME if same else Standing.DIFFERENT

    def begin(self, entry: FileEntry) -> PartialFile:
        return PartialFile(self.path(entry.name))

    def save(self, entry: FileEntry, content: bytes) -> None:
        partial = self.begin(entry)
        try:
            partial.write(content)
            partial.finish(entry)
        finally:
            partial.discard()

    def link(self, name: str, target: str) -> None:
        path = self.path(name)
        path.unlink(missing_ok=True)
        path.symlink_to(target)
