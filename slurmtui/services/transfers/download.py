"""Copies files and folders from a cluster to this machine."""

import asyncio
import os
import posixpath
import time
from collections.abc import Sequence
from pathlib import Path

from slurmtui.errors import ConnectionLost
from slurmtui.model.files import FileEntry
from slurmtui.model.transfer import TransferReport
from slurmtui.remote.files.local import LocalFiles
from slurmtui.remote.files.writing import usable_mode, version_of, write_error
from slurmtui.services.cluster import Cluster
from slurmtui.services.local import THIS_MACHINE
from slurmtui.services.transfers.destination import PartialFile, claim
from slurmtui.services.transfers.plan import Side
from slurmtui.services.transfers.transfer import SourceChanged, Transfer

# Each hand-over to a thread costs about as much as writing 100 KB.
_BUFFER_BYTES = 2 << 20
_BUFFER_SECONDS = 0.1
_DEEPER_BY_LINKS = 4


class Download(Transfer):
    """A download. Each source arrives in `destination` under its base name. `report` shows the progress."""

    def __init__(
        self, cluster: Cluster, sources: Sequence[str], destination: Path, *, overwrite: bool = False
    ) -> None:
        self.sources = list(dict.fromkeys(sources))
        side = Side(LocalFiles(THIS_MACHINE), os.path.abspath(destination))
        report = TransferReport(destination=destination)
        super().__init__(cluster, cluster.files, self.sources, side, report, overwrite=overwrite)

    def arrived(self) -> list[Path]:
        """Returns the local path of each source that has arrived. It reads the disk."""
        paths = (Path(self.report.destination, posixpath.basename(source)) for source in self.sources)
        return [path for path in paths if os.path.exists(path)]

    def _guarding_folders(self, folder: str) -> list[str]:
        """Returns the folder and all above it, as a private home or run hides results that look open."""
        # By "..", which climbs from where a link leads. That may be deeper than the link.
        return [folder.rstrip("/") + "/.." * up or "/" for up in range(folder.count("/") + _DEEPER_BY_LINKS)]

    async def _make_folders(self, modes: dict[str, int]) -> dict[str, str]:
        """Makes the folders. The destination's new parents stand for the source's, so they get its mode."""
        if "" in modes:
            parents = (str(parent).lstrip("/") for parent in reversed(Path(self._target.folder).parents))
            await self._writer.make_folders("/", dict.fromkeys(parents, modes[""]))
        return await super()._make_folders(modes)

    async def _copy_file(self, entry: FileEntry) -> None:
        path = self._target.path(entry.name)
        try:
            partial = await claim(Path(path), version_of(entry), usable_mode(entry))
            partial.will_be_synced = entry.name in self._plan.found
            try:
                if await self._may_write(entry):
                    await self._fill(partial, entry)
                    await self._place(entry)
                else:
                    await asyncio.to_thread(partial.discard)
            except BaseException:
                if not partial.size:
                    await asyncio.to_thread(partial.discard)
                raise
            finally:
                await asyncio.shield(asyncio.to_thread(partial.close))
        except OSError as error:
            raise write_error(THIS_MACHINE, path, error.strerror or str(error)) from None

    async def _fill(self, partial: PartialFile, entry: FileEntry) -> None:
        path = self._source_path(entry)
        # A time in whole seconds, as SFTP gives, hides a change within that second.
        may_change_unseen = entry.modified.is_integer() and abs(time.time() - entry.modified) < 2
        await asyncio.to_thread(partial.cut, await self._resume_point(entry, partial.size))

        while True:
            end = min(entry.size, partial.size + self._chunks.size)
            with self._chunks.timing(end - partial.size):
                await self._append(partial, entry, end)
            if partial.size != end or end == entry.size:
                break
        await asyncio.to_thread(partial.flush)
        after = await self._source.stat(path)
        grew = after.size > entry.size
        if partial.size != entry.size or not (
            grew or (after.size, after.modified) == (entry.size, entry.modified)
        ):
            raise SourceChanged(entry, after.size)
        # A longer file may also be a new one.
        if (grew or may_change_unseen) and not await self._same_prefix(entry, entry.size, sampling=False):
            raise SourceChanged(entry, entry.size)
        objects = self.cluster.object_store
        if objects and not grew and not await objects.is_copy(path, partial.path):
            raise SourceChanged(entry, entry.size)
        if grew:
            self.report.notes.append(
                f"{entry.name}: it grew while it was copied; the copy has only its first part"
            )

    async def _append(self, partial: PartialFile, entry: FileEntry, end: int) -> None:
        pieces: list[bytes] = []
        size, written_at = 0, time.monotonic()

        async def write() -> None:
            nonlocal pieces, size, written_at
            await asyncio.to_thread(partial.write, *pieces)
            self._advance(entry, size)
            pieces, size, written_at = [], 0, time.monotonic()

        async def buffer(data: bytes) -> None:
            nonlocal size
            pieces.append(data)
            size += len(data)
            if size >= _BUFFER_BYTES or time.monotonic() - written_at >= _BUFFER_SECONDS:
                await write()

        try:
            await self._source.copy(self._source_path(entry), partial.size, end - partial.size, buffer)
        except ConnectionLost:
            await write()
            raise
        await write()


class SparseDownload(Download):
    """A download of some files in folders, such as each task's model.pt. Nothing else in them is listed."""

    def __init__(
        self, cluster: Cluster, origin: str, entries: list[FileEntry], destination: Path, *, overwrite: bool
    ) -> None:
        """`entries` have just been looked up. They are named from `origin`, each after its folder."""
        tops = [posixpath.join(origin, entry.name) for entry in entries if "/" not in entry.name]
        super().__init__(cluster, tops, destination, overwrite=overwrite)
        self._entries = entries

    async def _list(self) -> list[FileEntry]:
        return self._entries

    async def _make_folders(self, modes: dict[str, int]) -> dict[str, str]:
        """Makes each folder as private as a download into it would, whatever the destination's mode."""
        return await super()._make_folders(
            {name: mode & self._destination_mode for name, mode in modes.items()}
        )
