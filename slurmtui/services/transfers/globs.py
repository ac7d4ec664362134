"""Patterns with `*`, `?`, `[..]` and `**`, matched against listings and never by a shell."""

import asyncio
import posixpath
import re
from contextlib import suppress
from fnmatch import fnmatchcase
from pathlib import Path

from slurmtui.config.paths import local_path
from slurmtui.errors import NotFound, PermissionDenied
from slurmtui.model.files import FileEntry, FileKind
from slurmtui.remote.files.access import Files
from slurmtui.remote.files.local import LocalFiles
from slurmtui.services.cluster import Cluster
from slurmtui.services.local import THIS_MACHINE

_MAGIC = re.compile(r"[*?[]")


async def expand_remote(cluster: Cluster, pattern: str, base: str | None = None) -> list[str]:
    """Sorted absolute paths. `base` is literal: a relative pattern starts there, and so may an absolute one.

    A name that exists as it is typed wins. One with no wildcard is returned without a look.
    """
    return await _expand(cluster.files, pattern, base or "/", f" on {cluster.name}")


async def expand_local(pattern: str, base: Path | None = None) -> list[Path]:
    """The same on this machine, where `base` defaults to the current folder."""
    base = base or local_path(".")
    found = await _expand(LocalFiles(THIS_MACHINE), posixpath.expanduser(pattern), str(base), "")
    return [Path(path) for path in found]


async def _expand(files: Files, pattern: str, base: str, where: str) -> list[str]:
    path = posixpath.normpath(posixpath.join(base, pattern))
    literal = posixpath.commonpath([posixpath.normpath(base), path])
    rest = path[len(literal) :].strip("/")
    if not _MAGIC.search(rest):
        return [path]
    with suppress(NotFound):
        await files.stat(path)
        return [path]
    parts = rest.split("/")
    while not _MAGIC.search(parts[0]):
        literal = posixpath.join(literal, parts.pop(0))
    with suppress(NotFound):
        if found := await _match(files, literal, parts):
            return sorted(set(found))
    raise NotFound(f"Nothing matches {path}{where}", hint="A wildcard matches no leading dot.")


async def _match(files: Files, folder: str, parts: list[str]) -> list[str]:
    if parts[0] == "**" and len(parts) > 1:
        entries = (await files.walk(folder)).entries
        return [
            posixpath.join(folder, each.name) for each in await asyncio.to_thread(_fitting, entries, parts)
        ]
    matches = await asyncio.to_thread(_fitting, await files.list(folder), parts[:1])
    if len(parts) == 1:
        return [posixpath.join(folder, entry.name) for entry in matches]
    found = []
    for entry in filter(_is_folder, matches):
        # As in a shell, a folder that cannot be entered holds no match.
        with suppress(NotFound, PermissionDenied):
            found += await _match(files, posixpath.join(folder, entry.name), parts[1:])
    return found


def _is_folder(entry: FileEntry) -> bool:
    return entry.kind is FileKind.FOLDER


def _fitting(entries: list[FileEntry], parts: list[str]) -> list[FileEntry]:
    return [entry for entry in entries if _fits(entry.name.split("/"), parts)]


def _fits(names: list[str], parts: list[str]) -> bool:
    if not names or not parts:
        return not names and not parts
    if parts[0] == "**" and len(parts) > 1:
        return _fits(names, parts[1:]) or (not names[0].startswith(".") and _fits(names[1:], parts))
    return _fits_name(names[0], parts[0]) and _fits(names[1:], parts[1:])


def _fits_name(name: str, part: str) -> bool:
    return name == part or (fnmatchcase(name, part) and (part.startswith(".") or not name.startswith(".")))
