"""Finds what to transfer or list: a job's working directory, and the paths and globs in it."""

import asyncio
import glob
import posixpath
import re
import shlex
from collections.abc import Sequence
from contextlib import suppress
from fnmatch import fnmatchcase
from pathlib import Path, PurePosixPath
from typing import Self

from slurmtui.config.paths import local_path
from slurmtui.errors import ActionFailed, NotFound, PermissionDenied, SlurmtuiError, UsageError
from slurmtui.model.files import FileEntry, FileKind, by_name
from slurmtui.model.job import Job, State
from slurmtui.model.job_id import is_plain_number, parent_id_of, split_cluster
from slurmtui.model.run import job_folder
from slurmtui.model.spec import OUT, fill_in, names_in
from slurmtui.remote.files.access import Files
from slurmtui.remote.files.local import LocalFiles
from slurmtui.schedulers.capabilities import FindsFolders
from slurmtui.services.cluster import Cluster
from slurmtui.services.local import THIS_MACHINE
from slurmtui.services.outputs import placeholders, pulled_copy
from slurmtui.services.transfers.streams import both
from slurmtui.services.workspace import Workspace

_MAGIC = re.compile(r"[*?[]")


class WholeHome(UsageError):
    """A whole home folder would be downloaded, and the user has not confirmed that."""

    def __init__(
        self, what: str, reference: str, sources: Sequence[str], detail: str = "", more: str = ""
    ) -> None:
        super().__init__(
            f"{what} contains your whole home folder, .ssh and its keys too",
            detail,
            f"Name the paths. A dot means all of it: `get {reference} .`{more}",
        )
        self.sources = list(sources)
        """What to download if the user agrees."""

    @classmethod
    def of(cls, job: Job) -> Self:
        what, in_python = f"The working directory of {job.ref}", ', or download(".") in Python.'
        return cls(what, job.ref, [posixpath.normpath(job.workdir or "")], f"It is {job.workdir}", in_python)

    @classmethod
    def at(cls, cluster: Cluster, home: str, sources: Sequence[str]) -> Self:
        location = f"{cluster.name}:{home}"
        return cls(location, shlex.quote(location), sources)


async def locate_job(
    workspace: Workspace, reference: str, paths: Sequence[str] = (), shells: int = 0
) -> tuple[Cluster, Job]:
    """Returns a job of which only the id and the working directory are sure to be filled in.

    That saves the three round trips that `find_job` takes, unless `paths` have placeholders.
    `shells` is for `Cluster.expect_transfer`.
    """
    name, job_id = split_cluster(reference)
    if (name or len(workspace.clusters) == 1) and not any(map(names_in, paths)):
        cluster = workspace.cluster(name) if name else workspace.clusters[0]
        if is_plain_number(job_id):
            cluster.expect_transfer(shells)
            await cluster.connect()
            scheduler = cluster.scheduler
            if isinstance(scheduler, FindsFolders) and (folder := await scheduler.find_folder(job_id)):
                return cluster, Job(
                    cluster=cluster.name, id=job_id, name="", state=State.UNKNOWN, workdir=folder
                )
    from slurmtui.services.jobs.lookup import find_job

    resolved = await find_job(workspace, reference)
    return resolved.cluster, resolved.summary


async def locate_sources(cluster: Cluster, job: Job, paths: Sequence[str]) -> list[str]:
    """Returns what the paths or globs match in the job's working directory.

    With none, it returns that folder itself, or raises `WholeHome`.
    """
    if not paths and await holds_home(cluster, cluster.folder_of(job)):
        raise WholeHome.of(job)
    sources = []
    for path in paths or ["."]:
        pattern = await filled_path(cluster, job, path, is_glob=bool(_MAGIC.search(path)))
        is_literal = names_in(path) and not _MAGIC.search(path)
        sources += [pattern] if is_literal else await expand_remote(cluster, pattern, job.workdir)
    return sources


async def filled_path(cluster: Cluster, job: Job, path: str, *, is_glob: bool = False) -> str:
    """Returns the absolute path, with `{out}` and the job's parameters filled in. Other braces stay.

    Raises NotFound if it has been pulled and cleaned up.
    """
    if names := names_in(path):
        values = await placeholders(cluster, job)
        if job.sweep and (of_a_task := (names - values.keys()) & {"task", *job.sweep.sweep.parameters}):
            example = f"{job.cluster}:{parent_id_of(job.id)}_{job.sweep.share.indexes[0]}"
            raise UsageError(
                f"Each task of {job.ref} has its own {{{min(of_a_task)}}}",
                hint=f"Name one task, such as {example}.",
            )
        path = fill_in(
            path, {name: glob.escape(text) for name, text in values.items()} if is_glob else values
        )
    path = path_in_workdir(cluster, job, path)
    if copy := await pulled_copy(cluster, job, path):
        raise NotFound(f"{path} has been cleaned up from {cluster.name}", hint=f"It was pulled to {copy}")
    return path


async def default_folder(download_dir: str, cluster: Cluster, job: Job, paths: Sequence[str]) -> Path:
    """Returns the job's local folder, or for what lies in a task's `{out}` that task's folder in it."""
    folder = job_folder(download_dir, cluster.name, job.id)
    if paths and all(posixpath.normpath(path).startswith(f"{{{OUT}}}/") for path in paths):
        return folder / (await placeholders(cluster, job)).get("task", "")
    return folder


async def holds_home(cluster: Cluster, folder: str) -> bool:
    """Whether the folder is the home folder or above it, with symlinks followed."""
    await cluster.connect()
    if holds_home_by_path(cluster, folder):
        return True
    # A folder that cannot be entered gives nothing away, and the download says why.
    with suppress(ActionFailed, NotFound):
        if cluster.path_map:
            # Nothing tells whose home a container's folder is.
            await cluster.files.stat(posixpath.join(folder, ".ssh"))
            return True
        home = cluster.host.account.home
        return _holds(
            *await cluster.files.inspect(lambda disk: both(disk.real_path(folder), disk.real_path(home)))
        )
    return False


def holds_home_by_path(cluster: Cluster, folder: str | None) -> bool:
    """Whether `holds_home` is true by the paths alone, which takes no round trip."""
    if cluster.path_map or folder is None or not cluster.host.connected:
        return False
    with suppress(SlurmtuiError):
        return _holds(folder, cluster.host.account.home)
    return False


def _holds(folder: str, home: str) -> bool:
    return PurePosixPath(posixpath.normpath(home)).is_relative_to(posixpath.normpath(folder))


# Globs with `*`, `?`, `[..]` and `**`, matched against listings and never by a shell


async def expand_remote(cluster: Cluster, pattern: str, base: str | None = None) -> list[str]:
    """Returns the sorted absolute paths that match a glob.

    `base` is literal: a relative pattern starts there, and so may an absolute one. A name that exists as it
    is typed wins. One with no wildcard is returned without checking that it exists.
    """
    return await _expand(cluster.files, pattern, base or "/", f" on {cluster.name}")


async def expand_local(pattern: str, base: Path | None = None) -> list[Path]:
    """Returns the paths on this machine that match a glob. `base` defaults to the current folder."""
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
    raise NotFound(f"Nothing matches {path}{where}", hint="Wildcards do not match hidden files.")


async def _match(files: Files, folder: str, parts: list[str]) -> list[str]:
    if parts[0] == "**" and len(parts) > 1:
        entries = (await files.walk(folder)).entries
        return [
            posixpath.join(folder, entry.name) for entry in await asyncio.to_thread(_matching, entries, parts)
        ]
    matches = await asyncio.to_thread(_matching, await files.list(folder), parts[:1])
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


def _matching(entries: list[FileEntry], parts: list[str]) -> list[FileEntry]:
    return [entry for entry in entries if _matches(entry.name.split("/"), parts)]


def _matches(names: list[str], parts: list[str]) -> bool:
    if not names or not parts:
        return not names and not parts
    if parts[0] == "**" and len(parts) > 1:
        return _matches(names, parts[1:]) or (not names[0].startswith(".") and _matches(names[1:], parts))
    return _matches_name(names[0], parts[0]) and _matches(names[1:], parts[1:])


def _matches_name(name: str, part: str) -> bool:
    return name == part or (fnmatchcase(name, part) and (part.startswith(".") or not name.startswith(".")))


def path_in_workdir(cluster: Cluster, job: Job, path: str = ".") -> str:
    return cluster.host.account.absolute(path, cluster.folder_of(job))


async def list_folder(cluster: Cluster, folder: str) -> list[FileEntry]:
    return by_name(await cluster.files.list(folder))


async def list_path(cluster: Cluster, path: str) -> list[FileEntry]:
    """Returns a folder's entries, or the entry of a file."""
    entry = await cluster.files.stat(path)
    return await list_folder(cluster, path) if entry.kind is FileKind.FOLDER else [entry]
