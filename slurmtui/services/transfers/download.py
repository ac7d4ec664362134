"""Downloads files and folders. One entry that fails costs that entry alone."""

import asyncio
import errno
import posixpath
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import dropwhile
from pathlib import Path

from msgspec.structs import replace

from slurmtui.errors import ActionFailed, NotFound, UsageError
from slurmtui.model.files import FileEntry, FileKind
from slurmtui.model.job import Job
from slurmtui.model.transfer import TransferReport
from slurmtui.services.cluster import Cluster
from slurmtui.services.transfers.destination import Destination, Standing
from slurmtui.services.transfers.turn import Turn

_SMALL_FILE = 1 << 20
_BATCH_BYTES = 16 << 20
_BATCH_FILES = 1000


class DiskFull(Exception):
    """Ends the whole download: every further file would fail too."""


def usual_destination(download_dir: str, job: Job) -> Path:
    """One folder for each job, or for each array, so that equal file names never meet."""
    return Path(download_dir, f"{job.cluster}-{job.array_id or job.id}".replace("/", "_").replace(":", "_"))


class Download:
    """Each source arrives in `destination` under its last name. `report` shows how far it is."""

    def __init__(
        self, cluster: Cluster, sources: Sequence[str], destination: Path, *, overwrite: bool = False
    ) -> None:
        self.report = TransferReport(destination=destination)
        self.sources = list(dict.fromkeys(sources))
        self.cluster = cluster
        self._files = cluster.files
        self._local = Destination(destination)
        self._overwrite = overwrite
        self._turn = Turn()

    async def run(self) -> TransferReport:
        names = [posixpath.basename(source) for source in self.sources]
        if "" in names:
            raise UsageError("The root folder cannot be downloaded", hint="Name a folder inside it.")
        if clash := next((name for name in names if names.count(name) > 1), None):
            raise UsageError(
                f"Two paths would both arrive as {clash}", hint="Download them to different folders."
            )
        tops = [await self._files.stat(source) for source in self.sources]
        await asyncio.to_thread(self._local.create)
        try:
            plans = [await self._plan(source, top) for source, top in zip(self.sources, tops, strict=True)]
            self.report.total_bytes = sum(entry.size for plan in plans for entry in plan)
            for source, plan in zip(self.sources, plans, strict=True):
                await self._fetch(posixpath.dirname(source), plan)
        except DiskFull:
            raise ActionFailed(
                f"There is no space left in {self.report.destination}",
                self.report.summary,
                "Free some, and download again. Finished files are not fetched twice.",
            ) from None
        return self.report

    async def _plan(self, source: str, top: FileEntry) -> list[FileEntry]:
        entries = [top]
        if top.kind is FileKind.OTHER:
            raise ActionFailed(f"{source} is a socket, pipe or device", hint="Name a file or a folder.")
        if top.kind is FileKind.FOLDER:
            tree = await self._files.walk(source)
            self.report.problems += tree.problems
            entries += [replace(entry, name=f"{top.name}/{entry.name}") for entry in tree.entries]
        return await asyncio.to_thread(lambda: [entry for entry in entries if self._lay_out(entry)])

    def _lay_out(self, entry: FileEntry) -> bool:
        """Make a folder or a link. Returns whether the entry is a file whose bytes are needed."""
        with self._costing_only(entry):
            if entry.link_target is None and entry.kind is FileKind.FOLDER:
                self._local.make_folder(entry.name)
            elif entry.link_target is None and entry.kind is FileKind.OTHER:
                self.report.notes.append(f"{entry.name}: skipped, as it is a socket, pipe or device")
            elif (standing := self._local.standing(entry)) is Standing.SAME:
                self.report.unchanged += 1
            elif standing is Standing.DIFFERENT and not self._overwrite:
                self.report.kept.append(self._local.path(entry.name))
            elif entry.link_target is None:
                return True
            elif _leads_out(entry.name, entry.link_target):
                self.report.notes.append(
                    f"{entry.name}: skipped, as it links outside, to {entry.link_target}"
                )
            else:
                self._local.link(entry.name, entry.link_target)
        return False

    async def _fetch(self, folder: str, entries: list[FileEntry]) -> None:
        singly = [entry for entry in entries if entry.size > _SMALL_FILE]
        for batch in _batches([entry for entry in entries if entry.size <= _SMALL_FILE], self._turn):
            with self._turn.timing(sum(entry.size for entry in batch)):
                contents = await self._files.read_many(folder, [entry.name for entry in batch])
            singly += await asyncio.to_thread(self._save_batch, batch, contents)
        for entry in singly:
            with self._costing_only(entry):
                await self._fetch_one(posixpath.join(folder, entry.name), entry)

    def _save_batch(self, batch: list[FileEntry], contents: dict[str, bytes]) -> list[FileEntry]:
        """Returns the entries that did not come as they were listed."""
        left_over = []
        for entry in batch:
            content = contents.get(entry.name)
            if content is None or len(content) != entry.size:
                left_over.append(entry)
                continue
            with self._costing_only(entry):
                self._local.save(entry, content)
                self.report.copied += 1
                self.report.copied_bytes += entry.size
        return left_over

    async def _fetch_one(self, path: str, listed: FileEntry) -> None:
        entry = replace(await self._files.stat(path), name=listed.name)
        self.report.total_bytes += entry.size - listed.size
        partial = self._local.begin(entry)

        async def write(data: bytes) -> None:
            partial.write(data)
            self.report.copied_bytes += len(data)

        try:
            offset = 0
            while offset < entry.size:
                length = min(self._turn.size, entry.size - offset)
                with self._turn.timing(length):
                    await self._files.copy(path, offset, length, write)
                offset += length
            after = await self._files.stat(path)
            if after.size > entry.size == partial.size:
                self.report.notes.append(f"{entry.name}: still growing; this is how it began")
            elif partial.size != entry.size or after.modified != entry.modified:
                raise ActionFailed("it changed while it was copied; download it again")
            await asyncio.to_thread(partial.finish, entry)
            self.report.copied += 1
        except BaseException:
            self.report.copied_bytes -= partial.size
            raise
        finally:
            partial.discard()

    @contextmanager
    def _costing_only(self, entry: FileEntry) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            if error.errno in (errno.ENOSPC, errno.EDQUOT):
                raise DiskFull from None
            self.report.problems.append(f"{entry.name}: {error.strerror}")
        except (ActionFailed, NotFound) as error:
            self.report.problems.append(f"{entry.name}: {error.title}")


def _leads_out(name: str, target: str) -> bool:
    """Whether a link's target is outside the folder that is downloaded."""
    top = name.partition("/")[0]
    # After a name, which may itself be a link, ".." could go anywhere.
    if ".." in dropwhile(lambda part: part == "..", target.split("/")):
        return True
    return posixpath.normpath(posixpath.join(posixpath.dirname(name), target)).partition("/")[0] != top


def _batches(entries: list[FileEntry], turn: Turn) -> Iterator[list[FileEntry]]:
    batch: list[FileEntry] = []
    size = 0
    for entry in entries:
        batch.append(entry)
        size += entry.size
        if size >= min(turn.size, _BATCH_BYTES) or len(batch) >= _BATCH_FILES:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch
