"""A folder's listing that keeps itself up to date, and the lookup of a typed `[cluster:]path`."""

import asyncio
import posixpath
import time
from collections.abc import Callable

from slurmtui.errors import SlurmtuiError, Unreachable
from slurmtui.model.files import FileEntry, FileKind, FolderSize, by_name
from slurmtui.services.cluster import Cluster
from slurmtui.services.jobs.schedule import wait_at_most
from slurmtui.services.transfers.locations import absolute_path
from slurmtui.services.workspace import Workspace

_FIRST_ENTRIES = 2000
_PAUSE_WHILE_BUSY = 2
_PAUSE_WHILE_QUIET = 15
_QUIET_AFTER = 60
# Listing loads a file server that everybody shares, so a slow folder is listed seldom.
_REST_PER_SECOND_OF_WORK = 20


class LiveFolder:
    """A remote folder's entries, listed again for as long as a job may be writing to it."""

    def __init__(self, cluster: Cluster, path: str) -> None:
        self.cluster = cluster
        self.path = path
        self.entries: list[FileEntry] = []
        """The entries, sorted by `by_name`."""
        self.complete = False
        self.problem: SlurmtuiError | None = None
        self.sizes: dict[str, FolderSize] = {}
        self._in_use = False
        self._listed: list[FileEntry] = []
        self._changed_at = time.monotonic()
        self._wake = asyncio.Event()

    def path_of(self, entry: FileEntry) -> str:
        return posixpath.join(self.path, entry.name)

    def reload(self) -> None:
        self._changed_at = time.monotonic()
        self._wake.set()

    def set_in_use(self, in_use: bool) -> None:
        """Sets whether a job may be writing to the folder."""
        if in_use != self._in_use:
            self._in_use = in_use
            self.reload()

    async def run(self, changed: Callable[[], None]) -> None:
        while True:
            self._wake.clear()
            began, shown = time.monotonic(), (self.entries, self.complete, str(self.problem))
            try:
                await self._list()
                self.problem = None
            except SlurmtuiError as error:
                self.problem = error
                if not isinstance(error, Unreachable):
                    self.entries, self._listed = [], []
            if self.entries is not shown[0] or shown[1:] != (self.complete, str(self.problem)):
                changed()
            if self.complete or self.problem:
                await wait_at_most(self._pause(time.monotonic() - began), self._wake)

    async def measure(self, entry: FileEntry) -> None:
        self.sizes[entry.name] = await self.cluster.files.measure(self.path_of(entry))

    async def _list(self) -> None:
        limit = None if self._listed else _FIRST_ENTRIES
        listed = await self.cluster.files.list(self.path, limit)
        if listed != self._listed:
            entries = await asyncio.to_thread(by_name, listed)
            self._listed, self.entries, self._changed_at = listed, entries, time.monotonic()
        # Entries can vanish while they are listed, so nearly the limit may mean that there are more.
        self.complete = limit is None or len(listed) < limit // 2

    def _pause(self, took: float) -> float | None:
        if isinstance(self.problem, Unreachable):
            return _PAUSE_WHILE_BUSY
        if not self._in_use:
            return None
        quiet = time.monotonic() - self._changed_at > _QUIET_AFTER
        return max(_PAUSE_WHILE_QUIET if quiet else _PAUSE_WHILE_BUSY, took * _REST_PER_SECOND_OF_WORK)


async def resolve_location(
    workspace: Workspace, cluster: Cluster, folder: str, typed: str
) -> tuple[Cluster, str, str | None]:
    """Resolves `[cluster:]path` to the cluster, the folder to show, and the file's name if it is a file."""
    name, colon, path = typed.partition(":")
    if other := next(
        (candidate for candidate in workspace.clusters if colon and candidate.name.lower() == name.lower()),
        None,
    ):
        cluster, folder, typed = (
            other,
            other.start_folder if other.path_map else other.host.account.home,
            path,
        )
    path = absolute_path(cluster, typed, folder)
    if (await cluster.files.stat(path)).kind is FileKind.FOLDER:
        return cluster, path, None
    return (cluster, *posixpath.split(path))
