"""Files whose paths differ from where they are stored, as a container sees its mounts."""

import posixpath
from collections.abc import Awaitable, Callable, Mapping, Sequence

from msgspec.structs import replace

from slurmtui.errors import ActionFailed
from slurmtui.model.files import FileChunk, FileEntry, FolderSize, Tree
from slurmtui.remote.files.access import Files
from slurmtui.remote.files.writing import Answer, FileChange, Found, Inspector, SmallFile, Writer
from slurmtui.remote.shell import Feed, Sink


def moved(path: str, folders: Mapping[str, str]) -> str | None:
    """Returns the path translated by the deepest mapped folder that holds it, or None if none does."""
    path = posixpath.normpath(path)
    holders = [folder for folder in folders if f"{path}/".startswith(f"{folder.rstrip('/')}/")]
    if not holders:
        return None
    folder = max(holders, key=len)
    return posixpath.normpath(posixpath.join(folders[folder], path[len(folder.rstrip("/")) :].lstrip("/")))


class MappedFiles:
    """`Files` that translates each path to where it is stored."""

    def __init__(
        self,
        to_read: Callable[[str], Awaitable[tuple[Files, str]]],
        to_write: Callable[[], Awaitable[Writer]],
    ) -> None:
        """`to_read` says where a path is stored, or raises why it cannot be reached."""
        self._find = to_read
        self._to_write = to_write

    async def stat(self, path: str) -> FileEntry:
        files, stored = await self._find(path)
        return replace(await files.stat(stored), name=posixpath.basename(path))

    async def stat_many(self, paths: Sequence[str]) -> dict[str, FileEntry]:
        locations = {path: await self._find(path) for path in paths}
        entries: dict[str, FileEntry] = {}
        for files in {files for files, _ in locations.values()}:
            own = {path: stored for path, (holder, stored) in locations.items() if holder is files}
            found = await files.stat_many([*own.values()])
            entries |= {
                path: replace(found[stored], name=posixpath.basename(path))
                for path, stored in own.items()
                if stored in found
            }
        return entries

    async def inspect(self, question: Callable[[Inspector], Awaitable[Answer]]) -> Answer:
        return await question(await self.writer())

    async def list(self, folder: str, limit: int | None = None) -> list[FileEntry]:
        files, stored = await self._find(folder)
        return await files.list(stored, limit)

    async def measure(self, folder: str) -> FolderSize:
        files, stored = await self._find(folder)
        return await files.measure(stored)

    async def walk(self, folder: str) -> Tree:
        files, stored = await self._find(folder)
        return await files.walk(stored)

    async def read(self, path: str, offset: int, length: int) -> FileChunk:
        files, stored = await self._find(path)
        return await files.read(stored, offset, length)

    async def copy(self, path: str, offset: int, length: int, sink: Sink) -> None:
        files, stored = await self._find(path)
        await files.copy(stored, offset, length, sink)

    async def read_many(self, folder: str, names: Sequence[str]) -> dict[str, bytes]:
        """Translates each name by itself, as a folder above the mapped ones is stored nowhere."""
        locations = {name: await self._find(posixpath.join(folder, name)) for name in names}
        contents: dict[str, bytes] = {}
        for files in {files for files, _ in locations.values()}:
            own = {name: stored for name, (holder, stored) in locations.items() if holder is files}
            top = posixpath.commonpath([posixpath.dirname(stored) for stored in own.values()])
            asked = {posixpath.relpath(stored, top): name for name, stored in own.items()}
            contents |= {asked[name]: data for name, data in (await files.read_many(top, [*asked])).items()}
        return contents

    async def checksum(self, path: str, span: range) -> str | None:
        files, stored = await self._find(path)
        return await files.checksum(stored, span)

    async def writer(self) -> Writer:
        return await self._to_write()

    async def search(self, path: str, pattern: str, span: range, *, last: bool) -> int | None:
        files, stored = await self._find(path)
        return await files.search(stored, pattern, span, last=last)

    async def find_named(self, folder: str, texts: Sequence[str], depth: int) -> Sequence[FileEntry]:
        files, stored = await self._find(folder)
        return await files.find_named(stored, texts, depth)


class MappedWriter:
    """A `Writer` that translates each path to where it is stored."""

    def __init__(self, writer: Writer, folders: Mapping[str, str], stored: Callable[[str], str]) -> None:
        """`stored` translates a path by `folders`, or raises why it cannot."""
        self._folders = folders
        self._writer = writer
        self._stored = stored

    async def look(self, folder: str, names: Sequence[str]) -> dict[str, FileEntry]:
        return await self._writer.look(self._stored(folder), names)

    async def partials(self, folder: str, names: Sequence[str]) -> list[FileEntry]:
        return await self._writer.partials(self._stored(folder), names)

    async def real_path(self, path: str) -> str:
        real = await self._writer.real_path(self._stored(path))
        back = {await self._writer.real_path(stored): folder for folder, stored in self._folders.items()}
        if (found := moved(real, back)) is None:
            raise ActionFailed(
                f"{path} is a symlink to outside the accessible folders", f"It points to {real}."
            )
        return found

    async def make_folders(self, folder: str, modes: Mapping[str, int]) -> dict[str, str]:
        return await self._writer.make_folders(self._stored(folder), modes)

    def streams(self, wanted: int) -> int:
        return self._writer.streams(wanted)

    async def write(self, partial: str, offset: int, feed: Feed, mode: int) -> None:
        await self._writer.write(self._stored(partial), offset, feed, mode)

    async def place(self, partial: str, path: str, entry: FileEntry) -> None:
        await self._writer.place(self._stored(partial), self._stored(path), entry)

    async def save(self, partial: str, path: str, change: FileChange) -> None:
        change = change._replace(copy=self._stored(change.copy))
        await self._writer.save(self._stored(partial), self._stored(path), change)

    async def link(self, partial: str, path: str, target: str) -> None:
        await self._writer.link(self._stored(partial), self._stored(path), target)

    async def put_many(
        self, folder: str, small_files: Sequence[SmallFile], found: Found, modes: Mapping[str, int]
    ) -> set[str]:
        return await self._writer.put_many(self._stored(folder), small_files, found, modes)

    async def remove(self, folder: str, names: Sequence[str]) -> None:
        await self._writer.remove(self._stored(folder), names)
