"""Files on an SSH host: through the shell, unless the host turns out to lack the GNU tools."""

from collections.abc import Awaitable, Callable, Sequence
from typing import TypeVar

from slurmtui.model.files import Extent, FileEntry, Piece, Tree
from slurmtui.remote.files.access import Files
from slurmtui.remote.files.through_shell import ShellFiles, ToolsMissing
from slurmtui.remote.files.writing import Writer
from slurmtui.remote.shell import Sink

_Outcome = TypeVar("_Outcome")


class ChosenFiles:
    def __init__(self, shell: ShellFiles, fallback: Files) -> None:
        self.chosen: Files = shell
        self._fallback = fallback

    async def stat(self, path: str) -> FileEntry:
        return await self._use(lambda files: files.stat(path))

    async def list(self, folder: str, limit: int | None = None) -> list[FileEntry]:
        return await self._use(lambda files: files.list(folder, limit))

    async def measure(self, folder: str) -> Extent:
        return await self._use(lambda files: files.measure(folder))

    async def walk(self, folder: str) -> Tree:
        return await self._use(lambda files: files.walk(folder))

    async def read(self, path: str, offset: int, length: int) -> Piece:
        return await self._use(lambda files: files.read(path, offset, length))

    async def copy(self, path: str, offset: int, length: int, sink: Sink) -> None:
        await self._use(lambda files: files.copy(path, offset, length, sink))

    async def read_many(self, folder: str, names: Sequence[str]) -> dict[str, bytes]:
        return await self._use(lambda files: files.read_many(folder, names))

    async def checksum(self, path: str, span: range) -> str | None:
        return await self._use(lambda files: files.checksum(path, span))

    async def writer(self) -> Writer:
        return await self._use(lambda files: files.writer())

    async def search(self, path: str, pattern: str, span: range, *, last: bool) -> int | None:
        return await self._use(lambda files: files.search(path, pattern, span, last=last))

    async def find_named(self, folder: str, texts: Sequence[str], depth: int) -> Sequence[FileEntry]:
        return await self._use(lambda files: files.find_named(folder, texts, depth))

    async def prepare(self) -> None:
        """Runs before each use."""

    async def _use(self, action: Callable[[Files], Awaitable[_Outcome]]) -> _Outcome:
        await self.prepare()
        try:
            return await action(self.chosen)
        except ToolsMissing:
            self.chosen = self._fallback
        return await action(self.chosen)
