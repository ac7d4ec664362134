"""Copies files and folders from this machine to a cluster."""

import asyncio
import math
import os
import time
from collections.abc import AsyncIterator, Sequence
from contextlib import suppress
from pathlib import Path, PurePosixPath

from slurmtui.model.files import FileEntry
from slurmtui.model.transfer import TransferReport
from slurmtui.remote.files.access import file_error
from slurmtui.remote.files.local import LocalFiles
from slurmtui.remote.files.writing import partial_name, usable_mode
from slurmtui.remote.shell import Feed
from slurmtui.remote.shell_pool import MOST_STREAMS
from slurmtui.services.cluster import Cluster
from slurmtui.services.local import THIS_MACHINE
from slurmtui.services.transfers.destination import claim
from slurmtui.services.transfers.plan import Side
from slurmtui.services.transfers.scan import ChunkSizer
from slurmtui.services.transfers.streams import WINDOW, SideBySide
from slurmtui.services.transfers.transfer import SourceChanged, Transfer

_READ_BYTES = 1 << 20
# An uplink may be slow, and every other command queues behind what is sent.
_FIRST_TURN = 512 << 10
# With several streams, each holds so much in the cluster's memory until its turn comes.
_LARGEST_PIECE = 16 << 20
# Seconds. With a shorter round trip, one channel carries as much as the processors do.
_DISTANT = 0.012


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
        self._round_trip = math.inf
        self._is_first_turn = True

    def _batch_streams(self, wanted: int) -> int:
        streams = self._writer.streams(wanted)
        if streams > 1 and self._is_first_turn:
            # Then other commands have a shell of their own, and need not wait for a turn to end.
            self._chunks.size, self._is_first_turn = WINDOW, False
        return streams

    def _file_streams(self) -> int:
        """Returns several only if the window may be what limits one: the host is far, and the link fast."""
        is_limited = _DISTANT < self._round_trip < math.inf and self._chunks.size >= 2 * WINDOW
        return self._writer.streams(MOST_STREAMS) if is_limited else 1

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
        name, began = partial_name(entry), time.monotonic()
        found = await self._writer.look(self._target.folder, [name, entry.name])
        self._round_trip = min(self._round_trip, time.monotonic() - began)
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
        async with SideBySide(lambda: max(1, self._file_streams() // len(self._moved))) as writes:
            while True:
                await writes.wait_for_room()
                size = (
                    self._chunks.size if self._file_streams() == 1 else min(self._chunks.size, _LARGEST_PIECE)
                )
                span = range(offset, min(entry.size, offset + size))
                writes.start(self._write(partial, entry, span))
                if (offset := span.stop) == entry.size:
                    return

    async def _write(self, partial: str, entry: FileEntry, span: range) -> None:
        with self._chunks.timing(len(span)):
            feed = Feed(len(span), self._pieces(entry, span))
            await self._writer.write(partial, span.start, feed, usable_mode(entry))

    async def _pieces(self, entry: FileEntry, span: range) -> AsyncIterator[bytes]:
        for start in span[::_READ_BYTES]:
            length = min(_READ_BYTES, span.stop - start)
            yield await asyncio.to_thread(_read, self._source_path(entry), entry, start, length)
            self._advance(entry, length)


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
