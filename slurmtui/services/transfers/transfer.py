"""The steps of a copy in either direction, and resuming it. An entry that fails stops no other."""

import asyncio
import posixpath
import secrets
from abc import ABC, abstractmethod
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import reduce
from operator import and_

from msgspec.structs import replace

from slurmtui.errors import ActionFailed, NotFound
from slurmtui.model.files import FileEntry, FileKind
from slurmtui.model.transfer import TransferReport
from slurmtui.remote.files.access import Files
from slurmtui.remote.files.writing import NoSpace, SmallFile, Writer, partial_name, permission_mask
from slurmtui.remote.shell import Feed
from slurmtui.services.cluster import Cluster
from slurmtui.services.transfers.plan import (
    Side,
    TransferPlan,
    identical,
    matches_stamp,
    same_prefix,
    stamp_of,
)
from slurmtui.services.transfers.scan import (
    BATCH_BYTES,
    SMALL_FILE,
    ChunkSizer,
    admit,
    batches,
    case_clashes,
    folder_modes,
    is_folder,
    origins,
    scan,
)
from slurmtui.services.transfers.streams import SideBySide, both, streams_for

_LISTING_FRESH_SECONDS = 0.5
_FEW_SOURCES = 20
_BYTES_IN_ALL_BATCHES = 18 << 20


class SourceChanged(ActionFailed):
    """A source file changed while it was being copied."""

    def __init__(self, before: FileEntry, size: int) -> None:
        how = "grew" if size > before.size else "shrank" if size < before.size else "changed"
        super().__init__(f"it {how} while it was copied; copy it again")


class Transfer(ABC):
    """The base of `Download` and `Upload`. It runs once; a new one for the same sources resumes it."""

    _writer: Writer
    _plan: TransferPlan
    _folder_modes: dict[str, int]
    _stamping: asyncio.Future[None]

    def __init__(
        self,
        cluster: Cluster,
        source: Files,
        paths: Sequence[str],
        destination: Side,
        report: TransferReport,
        *,
        overwrite: bool,
    ) -> None:
        self.cluster = cluster
        self.report = report
        self.successors: dict[str, str] = {}
        """Folders whose copies may be replaced, each with the folder that takes its place."""
        self._source = source
        self._paths = paths
        self._target = destination
        self._overwrite = overwrite
        self._machine = (cluster.config.host or "") if report.upload else ""
        self._chunks = ChunkSizer()
        self._origins: dict[str, str] = {}
        self._listed_at = 0.0
        self._stamps: dict[str, tuple[str, str]] = {}
        self._destination_mode = 0o700
        self._moved: Counter[str] = Counter()
        """The bytes moved of each file that is being copied by itself."""

    async def run(self) -> TransferReport:
        self._origins = origins(self._paths)
        self._listed_at = asyncio.get_running_loop().time()
        looking = self._target.files.inspect(lambda disk: disk.look(self._target.folder, [*self._origins]))
        entries, found = await both(self._scan(), looking)
        self._writer = await self._target.files.writer()
        try:
            await self._prepare(entries, found)
            del entries
            await self._copy_all()
        except NoSpace as error:
            hint = "Free some space, and run it again. It resumes where it stopped."
            raise NoSpace(error.title, f"{error.detail}\n{self.report.summary}", hint) from None
        finally:
            self._writer.streams(0)
        self.report.started_files.clear()
        return self.report

    @abstractmethod
    async def _copy_file(self, entry: FileEntry) -> None:
        """Fills the entry's partial file from `_resume_point` on, and calls `_place`."""

    def _batch_streams(self, wanted: int) -> int:
        """Returns how many batches of small files to write at once."""
        return 1

    def _file_streams(self) -> int:
        """Returns how many streams the large files share."""
        return 1

    # Before anything is copied

    async def _scan(self) -> list[FileEntry]:
        """Returns the entries to copy. It also finds the mode for a destination that has to be made."""
        paths = {name: posixpath.join(folder, name) for name, folder in self._origins.items()}
        around = [path for folder in set(self._origins.values()) for path in self._guarding_folders(folder)]
        # Asking about a few before it is known which are folders saves a round trip.
        early = [*paths.values()] if len(paths) <= _FEW_SOURCES else []
        entries, modes = await both(self._list(), folder_modes(self._source, [*early, *around]))
        entries = await asyncio.to_thread(admit, await self._wanted(entries), self.report, self._origins)
        own = {
            entry.name: paths[entry.name] for entry in entries if "/" not in entry.name and is_folder(entry)
        }
        modes |= await folder_modes(self._source, [path for path in own.values() if path not in modes])
        self._destination_mode = reduce(and_, (permission_mask(modes[path]) for path in around), 0o777)
        return await asyncio.to_thread(
            lambda: [
                replace(entry, mode=modes[own[entry.name]]) if entry.name in own else entry
                for entry in entries
            ]
        )

    async def _list(self) -> list[FileEntry]:
        """Returns the sources' entries, named as they will arrive, each after its folder."""
        return await scan(self._source, self._paths, self.report)

    async def _wanted(self, entries: list[FileEntry]) -> list[FileEntry]:
        """Returns the sources' entries, less any that the user does not want."""
        return entries

    def _guarding_folders(self, folder: str) -> list[str]:
        """Returns the folders whose modes protect the sources in this one, and so a new destination too."""
        return [folder]

    async def _make_folders(self, modes: dict[str, int]) -> dict[str, str]:
        return await self._writer.make_folders(self._target.folder, modes)

    async def _prepare(self, entries: list[FileEntry], found: dict[str, FileEntry]) -> None:
        root = self._target.folder
        below = await asyncio.to_thread(_in_existing_folders, entries, found)
        plan = self._plan = TransferPlan(self.report, found | await self._writer.look(root, below))
        stamps = self._stamps = await asyncio.to_thread(self._load_stamps)
        clashes = await asyncio.to_thread(case_clashes, entries)
        await asyncio.to_thread(
            plan.sort, entries, stamps, clashes if clashes and await self._ignores_case() else {}
        )
        if confirmed := await asyncio.to_thread(
            plan.compare_uncertain, await self._identical(plan.uncertain)
        ):
            await asyncio.to_thread(self._save_stamps, confirmed, arrived=True)
        await self._resolve_foreign()
        self._folder_modes = await asyncio.to_thread(plan.folders_to_make, self._destination_mode)
        self._stamping = asyncio.ensure_future(asyncio.to_thread(self._save_stamps, plan.needed))

    async def _make_ready(self, streams: int) -> None:
        """Makes the folders, clears stale partials away, and waits for the stamps to be saved."""
        root, plan, modes = self._target.folder, self._plan, self._folder_modes
        existing = ["", *filter(plan.found.get, plan.folders)]
        if streams > 1:
            refusals, partials = await both(self._make_folders(modes), self._writer.partials(root, existing))
        else:
            # A second shell would take longer to start than it saves.
            refusals, partials = await self._make_folders(modes), await self._writer.partials(root, existing)
        await self._stamping
        await self._writer.remove(root, await asyncio.to_thread(plan.settle, refusals, partials))
        self.report.advance(0)

    async def _resolve_foreign(self) -> None:
        plan = self._plan
        if self._overwrite:
            plan.needed += plan.foreign
            return
        same = await self._identical(plan.same_size_foreign())
        self.report.unchanged += len(same)
        self.report.kept += await asyncio.to_thread(
            lambda: [self.report.destination / entry.name for entry in plan.foreign if entry.name not in same]
        )

    async def _identical(self, entries: list[FileEntry]) -> set[str]:
        same: set[str] = set()
        for folder, group in (await asyncio.to_thread(self._by_origin, entries)).items():
            same |= await identical(Side(self._source, folder), self._target, group)
        return same

    async def _ignores_case(self) -> bool:
        root, name = self._target.folder, partial_name(FileEntry(secrets.token_hex(), FileKind.FILE, 0, 0))
        await self._make_folders({"": self._destination_mode})
        await self._writer.write(self._target.path(name), 0, Feed.of(b""), 0o600)
        found = await self._writer.look(root, [name.upper()])
        await self._writer.remove(root, [name])
        return bool(found)

    def _load_stamps(self) -> dict[str, tuple[str, str]]:
        """Returns the stamps of our earlier copies of these sources.

        A copy of another source, such as another job's model.pt, is not ours to replace.
        """
        root, stamps = self._target.path(""), {}
        with self._tolerating_store_errors():
            rows = self.cluster.written.stamps(self._machine, map(self._target.path, self._origins))
            for path, source, latest, earlier in rows:
                name = path.removeprefix(root)
                for old, new in self.successors.items():
                    source = f"{source}/".replace(f":{old}/", f":{new}/", 1)[:-1]
                if name.partition("/")[0] in self._origins and source == self._source_of(name):
                    stamps[name] = (latest, earlier)
        return stamps

    def _source_of(self, name: str) -> str:
        host = "" if self.report.upload else self.cluster.config.host or ""
        return f"{host}:{self._origins[name.partition('/')[0]]}/{name}"

    def _save_stamps(self, entries: list[FileEntry], *, arrived: bool = False) -> None:
        """Saves the stamps before the files are written, so that a kill never leaves one unrecorded."""
        root, ours = self._target.path(""), {} if arrived else self._plan.our_stamps
        if rows := [
            (root + entry.name, self._source_of(entry.name), stamp_of(entry), ours.get(entry.name, ""))
            for entry in entries
        ]:
            with self._tolerating_store_errors():
                self.cluster.written.enter(self._machine, rows)

    # Copying

    async def _copy_all(self) -> None:
        links, small, large = await asyncio.to_thread(_by_copy_method, self._plan.needed)
        wanted = streams_for(entry.size for entry in small)
        ready = asyncio.create_task(self._make_ready(self._batch_streams(wanted)), name="make folders")
        _, left = await both(ready, self._copy_small(small, wanted, ready))
        async with SideBySide(self._file_streams) as copies:
            for entry in filter(self._plan.has_folder, [*left, *large]):
                await copies.wait_for_room()
                copies.start(self._copy_one(entry))
        for entry in filter(self._plan.has_folder, links):
            with self._reporting_failure(entry):
                if await self._may_write(entry):
                    partial, path = self._target.path(partial_name(entry)), self._target.path(entry.name)
                    await self._writer.link(partial, path, entry.link_target or "")

    async def _copy_small(
        self, entries: list[FileEntry], wanted: int, ready: asyncio.Task[None]
    ) -> list[FileEntry]:
        """Copies small files in batches, and returns those that did not arrive as listed.

        Each batch is read while earlier ones are written, and the first ones while `ready` runs.
        """
        arrived: set[str] = set()
        # An even share for each stream, and not too much in memory for all of them.
        total = min(sum(entry.size for entry in entries), _BYTES_IN_ALL_BATCHES)
        streams = self._batch_streams(wanted)
        share = min(total // streams + 1, BATCH_BYTES)
        async with SideBySide(lambda: self._batch_streams(wanted)) as writes:
            for folder, group in (await asyncio.to_thread(self._by_origin, entries)).items():
                for batch in batches(filter(self._plan.has_folder, group), self._chunks, share):
                    with self._timing(sum(entry.size for entry in batch), not self.report.upload):
                        contents = await self._source.read_many(folder, [entry.name for entry in batch])
                    read = ((entry, contents.pop(entry.name, None)) for entry in batch)
                    small_files = [
                        (entry, data) for entry, data in read if data is not None and len(data) == entry.size
                    ]
                    await writes.wait_for_room()
                    writes.start(self._write_batch(small_files, arrived, ready, streams))
        return [entry for entry in entries if entry.name not in arrived]

    async def _write_batch(
        self, read: list[SmallFile], arrived: set[str], ready: asyncio.Task[None], streams: int
    ) -> None:
        modes = {}
        if streams > 1 and not ready.done():
            # A new folder has no partials to clear away, so a batch can make it and save a round trip.
            modes = self._plan.new_folders_for((entry for entry, _ in read), self._folder_modes)
        await asyncio.shield(self._stamping if modes else ready)
        small_files = [(entry, data) for entry, data in read if self._plan.has_folder(entry)]
        with self._timing(sum(entry.size for entry, _ in small_files), self.report.upload):
            names = await self._writer.put_many(self._target.folder, small_files, self._plan.found, modes)
        await asyncio.shield(ready)
        arrived |= names
        self.report.copied += len(names)
        self.report.advance(sum(entry.size for entry, _ in small_files if entry.name in names))

    async def _copy_one(self, entry: FileEntry) -> None:
        report = self.report
        self._moved[entry.name] = 0
        with self._reporting_failure(entry):
            stale = asyncio.get_running_loop().time() - self._listed_at > _LISTING_FRESH_SECONDS
            if stale or entry.size <= SMALL_FILE:
                entry = await self._refreshed(entry)
            try:
                await self._copy_file(entry)
            except SourceChanged:
                await self._writer.remove(self._target.folder, [partial_name(entry)])
                raise
        if entry.name in self._moved:
            report.total_bytes -= entry.size
            report.copied_bytes -= self._moved.pop(entry.name)
            report.resumed_bytes -= self._plan.resumable.pop(entry.name, 0)

    def _advance(self, entry: FileEntry, count: int) -> None:
        self._moved[entry.name] += count
        self.report.advance(count)

    async def _refreshed(self, listed: FileEntry) -> FileEntry:
        now = await self._source.stat(self._source_path(listed))
        entry = self._plan.narrowed(replace(now, name=listed.name, changed=listed.changed))
        if entry != listed:
            self.report.total_bytes += entry.size - listed.size
            await self._writer.remove(self._target.folder, [partial_name(listed)])
            await asyncio.to_thread(self._save_stamps, [entry])
        return entry

    async def _resume_point(self, entry: FileEntry, size: int) -> int:
        """Returns the offset at which to resume a partial file of this size.

        It compares the content, which can change while the size and the time stay.
        """
        is_untouched = self._stamps.get(entry.name, ("",))[0] == stamp_of(entry)
        if not (0 < size <= entry.size and await self._same_prefix(entry, size, sampling=is_untouched)):
            size = 0
        self.report.resumed_bytes += size - self._plan.resumable.get(entry.name, 0)
        self._plan.resumable[entry.name] = size
        return size

    async def _same_prefix(self, entry: FileEntry, size: int, *, sampling: bool) -> bool:
        partial = (self._target.files, self._target.path(partial_name(entry)))
        return await same_prefix((self._source, self._source_path(entry)), partial, size, sampling=sampling)

    async def _place(self, entry: FileEntry) -> None:
        partial = partial_name(entry)
        if await self._may_write(entry):
            await self._writer.place(self._target.path(partial), self._target.path(entry.name), entry)
            self.report.copied += 1
            del self._moved[entry.name]
        else:
            await self._writer.remove(self._target.folder, [partial])

    async def _may_write(self, entry: FileEntry) -> bool:
        """Whether the path may still be written. A user or another transfer may have got there first."""
        now = (await self._writer.look(self._target.folder, [entry.name])).get(entry.name)
        if now is None or now == self._plan.found.get(entry.name):
            return True
        if matches_stamp(now, stamp_of(entry)):
            self.report.unchanged += 1
        elif self._overwrite:
            return True
        else:
            self.report.kept.append(self.report.destination / entry.name)
        return False

    def _source_path(self, entry: FileEntry) -> str:
        return posixpath.join(self._origins[entry.name.partition("/")[0]], entry.name)

    def _by_origin(self, entries: list[FileEntry]) -> dict[str, list[FileEntry]]:
        groups = defaultdict(list)
        for entry in entries:
            groups[self._origins[entry.name.partition("/")[0]]].append(entry)
        return groups

    def _timing(self, size: int, is_remote: bool) -> AbstractContextManager[None]:
        return self._chunks.timing(size) if is_remote else nullcontext()

    @contextmanager
    def _reporting_failure(self, entry: FileEntry) -> Iterator[None]:
        try:
            yield
        except NoSpace:
            raise
        except (ActionFailed, NotFound) as error:
            self.report.problems.append(": ".join(filter(None, (entry.name, error.title, error.detail))))

    @contextmanager
    def _tolerating_store_errors(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            note = f"The record of copied files failed ({error}), so you will have to confirm replacing them"
            self.report.notes += [] if note in self.report.notes else [note]


def _in_existing_folders(entries: list[FileEntry], found: dict[str, FileEntry]) -> list[str]:
    tops = {name for name, existing in found.items() if is_folder(existing)}
    return [entry.name for entry in entries if "/" in entry.name and entry.name.partition("/")[0] in tops]


def _by_copy_method(entries: list[FileEntry]) -> tuple[list[FileEntry], list[FileEntry], list[FileEntry]]:
    """Splits the entries into symlinks, small files and large files."""
    files = [entry for entry in entries if entry.link_target is None]
    return (
        [entry for entry in entries if entry.link_target is not None],
        [entry for entry in files if entry.size <= SMALL_FILE],
        [entry for entry in files if entry.size > SMALL_FILE],
    )
