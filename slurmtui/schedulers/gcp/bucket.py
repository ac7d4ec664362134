"""Reads, writes and cleans up the files in a bucket."""

import asyncio
import base64
import hashlib
import posixpath
import stat
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from slurmtui.errors import ActionFailed, NotFound
from slurmtui.model.files import FileChunk, FileEntry, FileKind, FolderSize, Tree
from slurmtui.model.job import Job
from slurmtui.remote.files.access import (
    NOT_REGULAR,
    file_error,
    find_by_listing,
    map_concurrently,
    search_by_reading,
    span_within,
)
from slurmtui.remote.files.writing import (
    CUT_SHORT,
    Answer,
    FileChange,
    Found,
    Inspector,
    SmallFile,
    partial_of,
    still_as_found,
    write_error,
)
from slurmtui.remote.shell import Feed, Sink
from slurmtui.schedulers.capabilities import ObjectStore
from slurmtui.schedulers.gcp.client import Google
from slurmtui.schedulers.gcp.objects import (
    AT_ONCE,
    NO_SUCH_FILE,
    Objects,
    Replaced,
    folder_entry,
    is_a_name,
    key_of,
    prefix_of,
    tree_of,
)
from slurmtui.schedulers.gcp.vm import LINK, MODE, MODIFIED, SHA256, TASK, TASK_SUFFIX

_PIECE = 16 << 20
_MOST_LINKS = 8


class BucketFiles:
    """`Files` for a bucket. A symlink is followed only as the last part of a path."""

    def __init__(self, objects: Objects) -> None:
        self._objects = objects
        self._name = objects.google.name

    async def resolve(self, path: str, entry: FileEntry | None = None) -> tuple[str, FileEntry]:
        """Returns the path and the entry that a path leads to. `entry` is its own, if that is known."""
        real = path
        for _ in range(_MOST_LINKS):
            if not (entry := entry or (await self._objects.look([real])).get(real)):
                break
            if entry.link_target is None:
                return real, replace(entry, name=posixpath.basename(path))
            real, entry = posixpath.normpath(posixpath.join(posixpath.dirname(real), entry.link_target)), None
        raise file_error(self._name, path, NO_SUCH_FILE)

    async def stat(self, path: str) -> FileEntry:
        return (await self.resolve(path))[1]

    async def stat_many(self, paths: Sequence[str]) -> dict[str, FileEntry]:
        entries = {}
        for path, entry in (await self._objects.look(paths)).items():
            with suppress(NotFound):
                entries[path] = (await self.resolve(path, entry))[1]
        return entries

    async def _inside(self, folder: str, limit: int | None, *, deep: bool) -> tuple[str, list[Any], set[str]]:
        blobs, prefixes = await self._objects.under(prefix_of(folder), limit, deep=deep)
        if blobs or prefixes or not key_of(folder):
            return folder, blobs, prefixes
        real, entry = await self.resolve(folder)
        if entry.kind is not FileKind.FOLDER:
            raise file_error(self._name, folder, "Not a directory")
        return real, *await self._objects.under(prefix_of(real), limit, deep=deep)

    async def inspect(self, question: Callable[[Inspector], Awaitable[Answer]]) -> Answer:
        return await question(await self.writer())

    async def list(self, folder: str, limit: int | None = None) -> list[FileEntry]:
        # One more, for the object that stands for the folder itself.
        real, blobs, prefixes = await self._inside(folder, limit and limit + 1, deep=False)
        names = (prefix.removeprefix(prefix_of(real))[:-1] for prefix in prefixes)
        entries = [await self._with_kind(real, entry) for entry in tree_of(real, blobs).entries]
        return entries + [folder_entry(name) for name in names if is_a_name(name)]

    async def _with_kind(self, folder: str, entry: FileEntry) -> FileEntry:
        try:
            return replace(
                entry, kind=(await self.resolve(posixpath.join(folder, entry.name), entry))[1].kind
            )
        except NotFound:
            return replace(entry, kind=FileKind.BROKEN_LINK)

    async def measure(self, folder: str) -> FolderSize:
        return (await self.walk(folder)).extent

    async def walk(self, folder: str) -> Tree:
        real, blobs, _ = await self._inside(folder, None, deep=True)
        return await asyncio.to_thread(tree_of, real, blobs)

    async def read(self, path: str, offset: int, length: int) -> FileChunk:
        tries = 0
        while True:
            real, entry = await self.resolve(path)
            if entry.kind is not FileKind.FILE:
                raise file_error(self._name, path, NOT_REGULAR)
            span = span_within(entry.size, offset, length)
            try:
                data = await self._objects.fetch(real, int(entry.changed), span) if span else b""
            except Replaced:
                # Each append to a log makes a new generation.
                if (tries := tries + 1) > _MOST_LINKS:
                    raise
            else:
                return FileChunk(data, span.start, entry.size)

    async def copy(self, path: str, offset: int, length: int, sink: Sink) -> None:
        for start in range(offset, offset + length, _PIECE):
            await sink((await self.read(path, start, min(_PIECE, offset + length - start))).data)

    async def read_many(self, folder: str, names: Sequence[str]) -> dict[str, bytes]:
        async def content(name: str) -> bytes | None:
            path = posixpath.join(folder, name)
            with suppress(NotFound, ActionFailed):
                # A symlink is an empty object too.
                if (data := await self._objects.fetch(path)) or (await self.resolve(path))[0] == path:
                    return data
            return None

        found = zip(names, await map_concurrently(content, names, AT_ONCE), strict=True)
        return {name: data for name, data in found if data is not None}

    async def checksum(self, path: str, span: range) -> str | None:
        return None

    async def writer(self) -> "BucketWriter":
        return BucketWriter(self._objects, self)

    async def search(self, path: str, pattern: str, span: range, *, last: bool) -> int | None:
        return await search_by_reading(self, path, pattern, span, last=last)

    async def find_named(self, folder: str, texts: Sequence[str], depth: int) -> Sequence[FileEntry]:
        return await find_by_listing(self, folder, texts, depth)


def _metadata(entry: FileEntry) -> dict[str, str]:
    return {MODIFIED: str(int(entry.modified)), MODE: f"{stat.S_IMODE(entry.mode) & 0o777:o}"}


class BucketWriter:
    """A `Writer` for a bucket. An object is appended to by composing it with another."""

    def __init__(self, objects: Objects, files: BucketFiles) -> None:
        self._objects = objects
        self._files = files
        self._digests: dict[str, Any] = {}
        """The SHA-256 of each partial that was begun here. A composed object has no MD5 for a VM to check."""

    async def look(self, folder: str, names: Sequence[str]) -> dict[str, FileEntry]:
        # These ask for a folder's mode. A bucket's rights say nothing of who may read a copy here.
        private = {
            name: replace(folder_entry(name), mode=0o700) for name in names if posixpath.basename(name) == "."
        }
        paths = {posixpath.join(folder, name): name for name in names if name not in private}
        found = await self._objects.look(list(paths))
        return private | {paths[path]: replace(entry, name=paths[path]) for path, entry in found.items()}

    async def partials(self, folder: str, names: Sequence[str]) -> list[FileEntry]:
        async def inside(name: str) -> list[Any]:
            return (
                await self._objects.under(
                    f"{prefix_of(posixpath.join(folder, name))}.slurmtui-1-", deep=False
                )
            )[0]

        blobs = [blob for each in await map_concurrently(inside, names, AT_ONCE) for blob in each]
        return [entry for entry in tree_of(folder, blobs).entries if partial_of(entry.name)]

    async def real_path(self, path: str) -> str:
        return (await self._files.resolve(path))[0]

    async def make_folders(self, folder: str, modes: Mapping[str, int]) -> dict[str, str]:
        """Writes the objects that stand for empty folders, for the innermost. The others follow from them."""

        async def make(name: str) -> None:
            if key := prefix_of(path := posixpath.join(folder, name)):
                await self._objects.put(path, b"", {}, key)

        parents = {posixpath.dirname(name) for name in modes if name}
        await map_concurrently(make, [name for name in modes if name not in parents], AT_ONCE)
        return {}

    def streams(self, wanted: int) -> int:
        return 1

    async def write(self, partial: str, offset: int, feed: Feed, mode: int) -> None:
        data = b"".join([piece async for piece in feed.pieces])
        if not offset:
            self._digests[partial] = hashlib.sha256()
        if digest := self._digests.get(partial):
            await asyncio.to_thread(digest.update, data)
        if not offset:
            return await self._objects.put(partial, data, {})
        if not (blob := await self._objects.blob(partial)) or blob.size != offset:
            raise write_error(self._objects.google.name, partial, CUT_SHORT)
        piece = f"{partial.removesuffix('.part')}0.part"
        await self._objects.put(piece, data, {})
        # If a retry finds that the first try worked, the next write or `place` confirms it by the size.
        with suppress(Replaced):
            await self._objects.join(partial, [partial, piece], {}, blob.generation)
        return await self._objects.delete(key_of(piece))

    async def place(self, partial: str, path: str, entry: FileEntry) -> None:
        if not (blob := await self._objects.blob(partial)) or blob.size != entry.size:
            raise write_error(self._objects.google.name, path, CUT_SHORT)
        digest = self._digests.pop(partial, None)
        metadata = _metadata(entry) | ({SHA256: digest.hexdigest()} if digest else {})
        await self._objects.join(path, [partial], metadata, None)
        await self._objects.delete(key_of(partial))

    async def save(self, partial: str, path: str, change: FileChange) -> None:
        entry = await self._files.stat(path)
        await self._objects.put(path, change.new, {MODE: _metadata(entry)[MODE]})
        await self._objects.delete(key_of(partial))

    async def link(self, partial: str, path: str, target: str) -> None:
        await self._objects.put(path, b"", {LINK: target})

    async def put_many(
        self, folder: str, small_files: Sequence[SmallFile], found: Found, modes: Mapping[str, int]
    ) -> set[str]:
        small_files = await still_as_found(self, folder, small_files, found)

        async def put(small_file: SmallFile) -> str | None:
            entry, data = small_file
            with suppress(ActionFailed):
                await self._objects.put(posixpath.join(folder, entry.name), data, _metadata(entry))
                return entry.name
            return None

        return set(filter(None, await map_concurrently(put, small_files, AT_ONCE)))

    async def remove(self, folder: str, names: Sequence[str]) -> None:
        for name in names:
            with suppress(ActionFailed):
                await self._objects.delete(key_of(posixpath.join(folder, name)))


class Bucket(ObjectStore):
    """The bucket, in which every path of a job is."""

    how_to_reach = ""

    def __init__(self, google: Google) -> None:
        self.objects = Objects(google)
        self.files = self._files = BucketFiles(self.objects)

    def reaches(self, path: str) -> bool:
        return True

    def stored_at(self, path: str) -> str:
        return path

    def no_workdir(self, job: Job) -> NotFound:
        return NotFound(f"The files of {job.ref} are not known, as slurmtui did not submit it")

    async def digests(self, folder: str, entries: Sequence[FileEntry]) -> dict[str, str]:
        blobs = (await self.objects.under(prefix_of(folder)))[0]
        stated = {(blob.name, blob.generation): (blob.metadata or {}).get(SHA256) for blob in blobs}

        async def digest_of(entry: FileEntry) -> str:
            path, generation, digest = (
                posixpath.join(folder, entry.name),
                int(entry.changed),
                hashlib.sha256(),
            )
            # Its writer gave this along with the content, which Storage checked.
            if known := stated.get((key_of(path), generation)):
                return str(known)
            with suppress(NotFound, Replaced):
                for start in range(0, entry.size, _PIECE):
                    span = range(start, min(start + _PIECE, entry.size))
                    digest.update(await self.objects.fetch(path, generation, span))
                return digest.hexdigest()
            return ""

        found = await map_concurrently(digest_of, entries, AT_ONCE)
        return {entry.name: digest for entry, digest in zip(entries, found, strict=True) if digest}

    async def remove(self, folder: str, entries: Sequence[FileEntry]) -> None:
        keys = [(key_of(posixpath.join(folder, entry.name)), int(entry.changed)) for entry in entries]
        blobs = (await self.objects.under(prefix_of(folder)))[0]
        keys += ((blob.name, blob.generation) for blob in blobs if blob.name.endswith("/") and not blob.size)
        await map_concurrently(lambda pair: self.objects.delete(*pair), keys, AT_ONCE)

    async def is_copy(self, path: str, local: Path) -> bool:
        blob = await self.objects.blob((await self._files.resolve(path))[0])
        return bool(blob) and blob.crc32c == await asyncio.to_thread(_crc32c, local)

    async def other_versions(self, path: str) -> list[str]:
        def sweep_of(blob: Any) -> str:
            return str((blob.metadata or {}).get(TASK, "")).partition(" ")[0]

        blobs = (await self.objects.under(key_of(path) + TASK_SUFFIX, deep=False))[0]
        # Those of an earlier sweep in the same folder are no results of this one.
        sweep = sweep_of(first) if blobs and (first := await self.objects.blob(path)) else ""
        return [f"/{blob.name}" for blob in blobs if sweep in ("", sweep_of(blob))]


def _crc32c(path: Path) -> str:
    import google_crc32c

    checksum: Any = google_crc32c.Checksum()  # type: ignore[no-untyped-call]
    with path.open("rb") as file:
        while data := file.read(1 << 20):
            checksum.update(data)
    return base64.b64encode(checksum.digest()).decode()
