"""Copies files and folders from this machine to a cluster."""

import asyncio
import os
from collections.abc import AsyncIterator, Sequence
from contextlib import suppress
from pathlib import Path, PurePosixPath

from slurmtui.model.files import FileEntry
from slurmtui.model.transfer import TransferReport
from slurmtui.remote.files.access import file_error
from slurmtui.remote.files.local import LocalFiles
from slurmtui.remote.files.writing import partial_name, usable_mode
from slurmtui.remote.shell import Feed
from slurmtui.services.cluster import Cluster
from slurmtui.services.local import THIS_MACHINE
from slurmtui.services.transfers.destination import claim
from slurmtui.services.transfers.plan import Side
from slurmtui.services.transfers.scan import ChunkSizer
from slurmtui.services.transfers.transfer import SourceChanged, Transfer

_READ_BYTES = 1 << 20
# An uplink may be slow, and every other command queues behind what is sent.
_FIRST_TURN = 512 << 10


class Upload(Transfer):
    """An upload. Each source arrives in `folder` under its base name. `report` shows the progress."""

    def __init__(
        self, cluster: Cluster, sources: Sequence[Path], folder: str, *, overwrite: bool = False
    ) -> None:
        self.sources = list(dict.fromkeys(sources))
        paths = list(dict.fromkeys(map(os.path.abspath, self.sources)))
        report = TransferReport(destination=PurePosixPath(folder), upload=True)
        side = Side(cluster.files, str(report.destination))
        super().__init__(cluster, LocalFiles(THIS_MACHINE), paths, side, report, overwrite=overwrite)
        self._chunks = ChunkSizer(_FIRST_TURN)

    async def _copy_file(self, entry: FileEntry) -> None:
        # Nothing can be locked over SFTP, so an empty file here stands for the one there.
        lock = None
        if folder := self.cluster.written.folder:
            with suppress(OSError):
                lock = await claim(
                    folder / "upload", f"{self._machine} {self._target.path(entry.name)}", 0o600
                )
        try:
            await self._send(entry)
        finally:
            if lock:
                with suppress(OSError):
                    await asyncio.shield(asyncio.to_thread(lock.discard))

    async def _send(self, entry: FileEntry) -> None:
        name = partial_name(entry)
        found = await self._writer.look(self._target.folder, [name, entry.name])
        if found.get(entry.name) != self._plan.found.get(entry.name) and not await self._may_write(entry):
            return
        # Before a partial file is made for a source that cannot be read.
        await self._source.read(self._source_path(entry), 0, 0)
        offset = await self._resume_point(entry, found[name].size if name in found else 0)
        if name in found and not offset:
            await self._writer.remove(self._target.folder, [name])
        await self._fill(self._target.path(name), entry, offset)
        await self._place(entry)

    async def _fill(self, partial: str, entry: FileEntry, offset: int) -> None:
        while True:
            span = range(offset, min(entry.size, offset + self._chunks.size))
            with self._chunks.timing(len(span)):
                feed = Feed(len(span), self._pieces(entry, span))
                await self._writer.write(partial, offset, feed, usable_mode(entry))
            if (offset := span.stop) == entry.size:
                return

    async def _pieces(self, entry: FileEntry, span: range) -> AsyncIterator[bytes]:
        for start in span[::_READ_BYTES]:
            length = min(_READ_BYTES, span.stop - start)
            yield await asyncio.to_thread(_read, self._source_path(entry), entry, start, length)
            self.report.advance(length)


def _read(path: str, entry: FileEntry, offset: int, length: int) -> bytes:
    """Reads part of a file, and raises SourceChanged so that no byte of another version is ever sent."""
    try:
        with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb") as file:
            file.seek(offset)
            data = file.read(length)
            now = os.fstat(file.fileno())
    except OSError as error:
        raise file_error(THIS_MACHINE, path, error.strerror or str(error)) from None
    if (now.st_size, now.st_mtime, len(data)) != (entry.size, entry.modified, length):
        raise SourceChanged(entry, now.st_size)
    return data
