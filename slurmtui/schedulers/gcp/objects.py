"""The calls to Cloud Storage, and its objects as files: the object `a/b` is the file `/a/b`."""

import hashlib
import posixpath
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any

from msgspec.structs import replace

from slurmtui.errors import ActionFailed, NotFound, PermissionDenied
from slurmtui.model.files import FileEntry, FileKind, Tree
from slurmtui.remote.files.access import (
    file_error,
    map_concurrently,
)
from slurmtui.schedulers.gcp.client import Answer, Clients, Google, Refused
from slurmtui.schedulers.gcp.vm import LINK, MODE, MODIFIED, SHA256

AT_ONCE = 32
NO_SUCH_FILE = "No such file"

_WORTH_A_LISTING = 12
_PAGE = 1000


class Replaced(ActionFailed):
    """The object is no longer the generation that was asked for."""


def key_of(path: str) -> str:
    return posixpath.normpath(path).lstrip("/")


def prefix_of(folder: str) -> str:
    return f"{key_of(folder)}/".lstrip("/")


def folder_entry(name: str) -> FileEntry:
    return FileEntry(name, FileKind.FOLDER, 0, 0, 0o755)


def _entry(name: str, blob: Any) -> FileEntry:
    """Returns the object's entry, with its generation as `changed`. Anyone may have written its metadata."""
    meta, modified, mode = blob.metadata or {}, blob.updated.timestamp(), 0o644
    with suppress(KeyError, ValueError):
        modified = float(min(max(0, int(meta[MODIFIED])), 1 << 33))
    with suppress(KeyError, ValueError):
        mode = int(meta[MODE], 8) & 0o777
    return FileEntry(name, FileKind.FILE, blob.size, modified, mode, meta.get(LINK), blob.generation)


def is_a_name(name: str) -> bool:
    return {"", ".", ".."}.isdisjoint(name.split("/"))


class Objects:
    """The calls to Storage, by path."""

    def __init__(self, google: Google) -> None:
        self.google = google

    async def call(self, verb: str, path: str, work: Callable[[Clients], Answer]) -> Answer:
        name, bucket = self.google.name, self.google.config.bucket
        try:
            path.encode()
        except UnicodeEncodeError:
            raise ActionFailed(f"{path} cannot be in a bucket, as its name is not UTF-8") from None
        try:
            return await self.google.call(f"storage {verb} gs://{bucket}/{key_of(path)}", work, verb)
        except Refused as error:
            if error.status == 404 and "bucket does not exist" in error.message:
                config = self.google.config
                make = f"gcloud storage buckets create gs://{bucket} --project={config.project}"
                hint = f"Run: {make} --location={config.region} --soft-delete-duration=0"
                raise ActionFailed(f"The bucket {bucket} does not exist", hint=hint) from None
            if error.status == 403:
                grant = f"gcloud storage buckets add-iam-policy-binding gs://{bucket} --member=user:YOU"
                hint = f"Its owner can run: {grant} --role=roles/storage.objectUser"
                raise PermissionDenied(
                    f"Permission denied for {path} on {name}", error.message, hint
                ) from None
            if error.status == 412:
                raise Replaced(f"{path} on {name} changed while it was used", hint="Try again.") from None
            raise file_error(name, path, NO_SUCH_FILE if error.status == 404 else error.message) from None

    async def blob(self, path: str) -> Any:
        """Returns the object's record, or None."""
        if key := key_of(path):
            return await self.call("describe", path, lambda c: c.bucket.get_blob(key, **c.patience))
        return None

    async def under(
        self, prefix: str, limit: int | None = None, *, deep: bool = True
    ) -> tuple[list[Any], set[str]]:
        """Returns the objects whose names start so, and unless `deep` the prefixes that stand for more."""

        def ask(clients: Clients) -> tuple[list[Any], set[str]]:
            listing = clients.bucket.list_blobs(
                prefix=prefix, delimiter=None if deep else "/", **clients.patience
            )
            blobs: list[Any] = []
            for page in listing.pages:
                blobs += page
                if limit and len(blobs) + len(listing.prefixes) >= limit:
                    break
            return blobs, listing.prefixes

        return await self.call("list", f"/{prefix}", ask)

    async def fetch(self, path: str, generation: int | None = None, span: range | None = None) -> bytes:
        """Returns a part of the object, or all of it, which Google's client then checks."""
        part = {} if span is None else {"start": span.start, "end": span.stop - 1, "checksum": None}

        def ask(clients: Clients) -> bytes:
            blob = clients.bucket.blob(key_of(path))
            options = {"if_generation_match": generation, **part, **clients.patience}
            return bytes(blob.download_as_bytes(raw_download=True, single_shot_download=True, **options))

        return await self.call("read", path, ask)

    async def put(self, path: str, data: bytes, metadata: Mapping[str, str], key: str | None = None) -> None:
        def send(clients: Clients) -> None:
            blob = clients.bucket.blob(key or key_of(path))
            blob.metadata = {**metadata, SHA256: hashlib.sha256(data).hexdigest()}
            blob.upload_from_string(data, "application/octet-stream", **clients.patience)

        await self.call("write", path, send)

    async def join(
        self, path: str, sources: Sequence[str], metadata: Mapping[str, str], generation: int | None
    ) -> None:
        """Writes the sources one after the other as `path`, if that has this generation or it is None."""

        def send(clients: Clients) -> None:
            blob = clients.bucket.blob(key_of(path))
            blob.metadata, blob.content_type = dict(metadata), "application/octet-stream"
            parts = [clients.bucket.blob(key_of(source)) for source in sources]
            blob.compose(parts, if_generation_match=generation, **clients.patience)

        await self.call("compose", path, send)

    async def delete(self, key: str, generation: int | None = None) -> None:
        """Deletes the object, unless it is gone or has another generation."""
        with suppress(NotFound, Replaced):
            await self.call(
                "delete",
                f"/{key}",
                lambda c: c.bucket.delete_blob(key, if_generation_match=generation, **c.patience),
            )

    async def look(self, paths: Sequence[str]) -> dict[str, FileEntry]:
        """Returns the entries of those paths that exist. A symlink is described, not followed."""
        if len(paths) >= _WORTH_A_LISTING:
            top = posixpath.commonpath([posixpath.dirname(f"/{key_of(path)}") for path in paths])
            # Beyond so many pages, single requests are quicker.
            limit = _PAGE * -(-len(paths) // _WORTH_A_LISTING)
            if len(blobs := (await self.under(prefix_of(top), limit))[0]) < limit:
                known = {posixpath.join(top, entry.name): entry for entry in tree_of(top, blobs).entries}
                entries = ((path, known.get(f"/{key_of(path)}")) for path in paths)
                return {
                    path: replace(entry, name=posixpath.basename(path)) for path, entry in entries if entry
                }
        found = await map_concurrently(self._look_at, paths, AT_ONCE)
        return {path: entry for path, entry in zip(paths, found, strict=True) if entry}

    async def _look_at(self, path: str) -> FileEntry | None:
        name = posixpath.basename(path)
        if blob := await self.blob(path):
            return _entry(name, blob)
        return (
            folder_entry(name)
            if not key_of(path) or any(await self.under(prefix_of(path), 1, deep=False))
            else None
        )


def tree_of(folder: str, blobs: Sequence[Any]) -> Tree:
    """Returns the tree that these objects under a folder stand for."""
    entries: dict[str, FileEntry] = {}
    problems = []
    for blob in blobs:
        if not (name := blob.name.removeprefix(prefix_of(folder))):
            continue
        if not is_a_name(name.removesuffix("/")):
            problems.append(f"'{blob.name}': no file can have this name")
            continue
        *parents, last = name.split("/")
        for depth in range(len(parents)):
            parent = "/".join(parents[: depth + 1])
            if entries.setdefault(parent, folder_entry(parent)).kind is FileKind.FILE:
                problems.append(f"'{parent}': both a file and a folder have this name")
                entries[parent] = folder_entry(parent)
        if last:
            entries[name] = _entry(name, blob)
    return Tree(list(entries.values()), problems)
