"""Lists a transfer's sources, drops what must not be copied, and sizes the batches to copy it in."""

import asyncio
import posixpath
import time
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from itertools import dropwhile

from msgspec.structs import astuple, replace

from slurmtui.errors import ActionFailed, NotFound, SlurmtuiError, UsageError
from slurmtui.model.files import FileEntry, FileKind, Tree
from slurmtui.model.transfer import TransferReport
from slurmtui.remote.files.access import Files
from slurmtui.remote.files.writing import partial_of
from slurmtui.timings import timings

SMALL_FILE = 4 << 20
"""Up to this size, files go many at a time and in one piece."""

BATCH_BYTES = 16 << 20
_BATCH_FILES = 4000
_BATCH_FOLDERS = 200
_SMALLEST = 256 << 10
_FASTEST_GROWTH = 8

_WORTH_A_LISTING = 8
_NEARLY_ALL = 0.9


class ChunkSizer:
    """The chunk size that the connection carries in a second or two.

    Where a server allows one session, polls run between the chunks.
    """

    def __init__(self, size: int = 4 << 20) -> None:
        self.size = size

    @contextmanager
    def timing(self, size: int) -> Iterator[None]:
        began = time.monotonic()
        yield
        seconds = max(time.monotonic() - began, 1e-3)
        # The time of a small piece is mostly the round trip.
        if size >= self.size // 2 or (size >= _SMALLEST and seconds > timings().transfer_chunk):
            fitting = size * timings().transfer_chunk / seconds
            self.size = max(_SMALLEST, int(min(fitting, self.size * _FASTEST_GROWTH)))


def batches(
    entries: Iterable[FileEntry], chunks: ChunkSizer, most: int = BATCH_BYTES
) -> Iterator[list[FileEntry]]:
    batch: list[FileEntry] = []
    size, folders = 0, set()
    for entry in entries:
        batch.append(entry)
        size += entry.size
        folders.add(entry.name.rpartition("/")[0])
        if size >= min(chunks.size, most) or len(batch) >= _BATCH_FILES or len(folders) >= _BATCH_FOLDERS:
            yield batch
            batch, size, folders = [], 0, set()
    if batch:
        yield batch


def is_folder(entry: FileEntry) -> bool:
    return entry.kind is FileKind.FOLDER and entry.link_target is None


def is_plain_file(entry: FileEntry) -> bool:
    return entry.kind is FileKind.FILE and entry.link_target is None


def origins(sources: Sequence[str]) -> dict[str, str]:
    """Returns the source folder of each name that is to arrive."""
    parts = [posixpath.split(source) for source in sources]
    names = Counter(name for _, name in parts)
    if names.keys() & {"", ".", ".."}:
        raise UsageError("The root folder cannot be copied", hint="Name a folder inside it.")
    if clash := next((name for name, count in names.items() if count > 1), None):
        raise UsageError(f"Two paths would both be copied to {clash}", hint="Copy them to different folders.")
    return {name: folder for folder, name in parts}


async def scan(files: Files, sources: Sequence[str], report: TransferReport) -> list[FileEntry]:
    """Returns the sources' entries, named as they will arrive, each after its folder.

    Raises only if no source at all can be read.
    """
    began = time.time()
    listed, trees = await list_in_bulk(files, sources, walk=True)
    entries: list[FileEntry] = []
    failures: list[SlurmtuiError] = []
    for source in sources:
        try:
            top, tree = await _scan_source(files, source, listed.get(source), trees.get(source))
        except (ActionFailed, NotFound) as error:
            failures.append(error)
            continue
        entries.append(top)
        if tree:
            report.problems += tree.problems
            entries += await asyncio.to_thread(_under, top.name, tree.entries)
    if failures and not entries:
        raise failures[0]
    report.problems += [failure.title for failure in failures]
    return await asyncio.to_thread(mark_recent, entries, began)


async def folder_modes(files: Files, paths: Sequence[str]) -> dict[str, int]:
    """Returns the folders' modes in one round trip, following symlinks. An unreadable one is private."""
    if not paths:
        return {}
    top = posixpath.commonpath(paths)
    names = {path: posixpath.join(path[len(top) :].lstrip("/"), ".") for path in paths}
    found: dict[str, FileEntry] = {}
    with suppress(ActionFailed, NotFound):
        found = await files.inspect(lambda disk: disk.look(top, list(names.values())))
    return {path: found[name].mode if name in found else 0o700 for path, name in names.items()}


def admit(entries: list[FileEntry], report: TransferReport, named: Mapping[str, str]) -> list[FileEntry]:
    """Returns the entries that can be copied and cannot lead out of the destination, and reports the rest.

    `named` has the `origins` of the sources that the user asked for. One that is left with no file, because
    its symlinks were skipped, is a problem.
    """
    admitted, folders = [], {""}
    with_links: dict[str, str] = {}
    for entry in entries:
        folder, _, name = entry.name.rpartition("/")
        if name in ("", ".", "..") or folder not in folders or entry.name.startswith("/"):
            if not any(map(partial_of, folder.split("/"))):
                report.problems.append(f"{entry.name}: its name would lead out of the destination")
        elif partial_of(name):
            report.notes.append(f"{entry.name}: skipped, as it is part of an unfinished transfer")
        elif entry.link_target is not None and leads_out(entry.name, entry.link_target):
            report.notes.append(
                f"{entry.name}: skipped, as it is a symlink to outside the folder: {entry.link_target}"
            )
            with_links.setdefault(folder.partition("/")[0], folder)
        elif entry.link_target is None and entry.kind is FileKind.OTHER:
            report.notes.append(f"{entry.name}: skipped, as it is a socket, pipe or device")
        else:
            admitted.append(entry)
            if is_folder(entry):
                folders.add(entry.name)
    with_files = {entry.name.partition("/")[0] for entry in admitted if is_plain_file(entry)}
    report.problems += (
        f"{top}: no file was copied, as it has only symlinks to outside it. "
        f"A symlink is followed when you name it, as in {posixpath.join(named[top], folder)}/*"
        for top, folder in with_links.items()
        if top in named and top not in with_files
    )
    return admitted


def case_clashes(entries: list[FileEntry]) -> dict[str, str]:
    """Maps each name that a case-insensitive disk, such as a Mac's, takes for an earlier one to that one."""
    first: dict[str, str] = {}
    found = {}
    for entry in entries:
        earlier = first.setdefault(unicodedata.normalize("NFD", entry.name).casefold(), entry.name)
        if earlier != entry.name:
            found[entry.name] = earlier
    return found


async def _scan_source(
    files: Files, source: str, top: FileEntry | None, tree: Tree | None
) -> tuple[FileEntry, Tree | None]:
    name = posixpath.basename(source)
    if top and tree is not None:
        return top, tree
    if top is None and "." not in name:
        # Most likely a folder, and then this saves a round trip. Its real mode is asked for later.
        with suppress(ActionFailed, NotFound):
            return FileEntry(name, FileKind.FOLDER, 0, 0, 0o700), await files.walk(source)
    top = top or await files.stat(source)
    if top.kind is FileKind.OTHER:
        raise ActionFailed(f"{source} is a socket, pipe or device", hint="Name a file or a folder.")
    return top, await files.walk(source) if top.kind is FileKind.FOLDER else None


async def list_in_bulk(
    files: Files, sources: Sequence[str], *, walk: bool = False
) -> tuple[dict[str, FileEntry], dict[str, Tree]]:
    """Returns the entries of sources that share a folder, from one listing, as a glob may give thousands.

    With `walk`, also the trees of those that are nearly all of its folders, as a sweep's `{out}` are.
    """
    by_folder = defaultdict(set)
    for source in sources:
        by_folder[posixpath.dirname(source)].add(posixpath.basename(source))
    listed: dict[str, FileEntry] = {}
    trees: dict[str, Tree] = {}
    for folder, names in by_folder.items():
        if len(names) >= _WORTH_A_LISTING:
            with suppress(ActionFailed, NotFound):
                entries = await files.list(folder)
                listed |= await asyncio.to_thread(_by_path, folder, names, entries)
                folders = {entry.name for entry in entries if is_folder(entry)}
                if walk and len(folders & names) >= max(_WORTH_A_LISTING, _NEARLY_ALL * len(folders)):
                    trees |= await asyncio.to_thread(_split, folder, await files.walk(folder))
    return listed, trees


def _split(folder: str, tree: Tree) -> dict[str, Tree]:
    """Returns the tree of each folder in `folder`, or none after a problem, which may be any one's."""
    below: dict[str, list[FileEntry]] = {}
    for entry in () if tree.problems else tree.entries:
        top, _, name = entry.name.partition("/")
        if name:
            below.setdefault(top, []).append(replace(entry, name=name))
        elif is_folder(entry):
            below.setdefault(top, [])
    return {posixpath.join(folder, top): Tree(entries, []) for top, entries in below.items()}


def mark_recent(entries: list[FileEntry], began: float) -> list[FileEntry]:
    """Marks files that were just written for comparison next time, as SFTP's whole seconds hide an edit."""
    now = time.time()

    def is_recent(entry: FileEntry) -> bool:
        # The clocks may differ, and comparing a small file costs little.
        leeway = 300 if entry.size <= SMALL_FILE else 2
        return began - leeway < entry.modified < now + leeway

    return [
        replace(entry, changed=now) if not entry.changed and is_recent(entry) else entry for entry in entries
    ]


def _by_path(folder: str, names: set[str], entries: list[FileEntry]) -> dict[str, FileEntry]:
    wanted = (entry for entry in entries if entry.name in names and entry.link_target is None)
    return {posixpath.join(folder, entry.name): entry for entry in wanted}


def _under(top: str, entries: list[FileEntry]) -> list[FileEntry]:
    return [FileEntry(f"{top}/{entry.name}", *astuple(entry)[1:]) for entry in entries]


def leads_out(name: str, target: str) -> bool:
    """Whether a link's target is outside the folder that is copied."""
    top = name.partition("/")[0]
    # After a name, which may itself be a link, ".." could go anywhere.
    if ".." in dropwhile(lambda part: part == "..", target.split("/")):
        return True
    return posixpath.normpath(posixpath.join(posixpath.dirname(name), target)).partition("/")[0] != top
