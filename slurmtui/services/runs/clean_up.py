"""Cleans up a run's folder on the cluster.

This is the only code that removes anything from it, and only files that are proven to have a copy.
"""

import asyncio
import fcntl
import os
import posixpath
import re
import stat
import sys
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from msgspec.structs import replace

from slurmtui.base.text import counted, decode, encode, first_few
from slurmtui.errors import ActionFailed, NotFound, SlurmtuiError
from slurmtui.model.files import FileEntry, FileKind
from slurmtui.model.job import State
from slurmtui.model.job_id import task_ranges
from slurmtui.model.run import Part, PullState, Run, SubmitState, UploadedFile, latest_attempts, snapshot_tag
from slurmtui.model.transfer import TransferReport
from slurmtui.remote.command import Command, script
from slurmtui.remote.host import NoShell
from slurmtui.schedulers.base import HistoryDown
from slurmtui.services.cluster import Cluster, cluster_of
from slurmtui.services.jobs.lookup import ResolvedJob, describe_each
from slurmtui.services.outputs import copies, is_in
from slurmtui.services.run_progress import folder_lock
from slurmtui.services.runs.code import PROOF_FILE, digest_of
from slurmtui.services.transfers.scan import is_folder

_MOST_NAMED = 10
# A checkpoint can take long to read, and nothing is printed meanwhile.
_TIMEOUT = 3600
_IN_THE_FOLDER = f'[ ! -L "$1" ] && cd "$1" && [ "$(cat {PROOF_FILE})" = "$2" ] || exit 90\n'
_NOT_OURS = 90
_NO_MARKER = "It no longer has this run's marker file"
_HASH = """command -v sha256sum >/dev/null && tool=sha256sum || tool="shasum -a 256"
xargs -0 $tool
exit 0
"""
_REMOVE = f"""xargs -0 rm -f
find . -depth -type d ! -name . -exec rmdir {{}} + 2>/dev/null
[ "$(ls -A)" != {PROOF_FILE} ] || {{ rm {PROOF_FILE} && cd / && rmdir "$1"; }}
exit 0
"""
_REAL_PATHS = r"""xargs -0 sh -c 'for path; do
  (cd -P -- "$path" 2>/dev/null && printf %s "$PWD")
  printf "\0"
done' sh"""


async def clean_up(cluster: Cluster, run: Run, workdir: str, last_pull: TransferReport) -> list[str]:
    """Removes what is proven to be safe, if the run is over. Returns messages for the user.

    `workdir` has just been pulled. The run's other snapshots on the cluster may have waited for that.
    """
    store = cluster.runs.store
    async with store.claims.holding(folder_lock(run.tag)):
        all_parts = await store.parts_of(run.tag)
        if not all_parts or not store.is_saved(run.tag):
            return [f"Kept {cluster.name}:{workdir}, as its run could not be recorded on this machine"]
        others = [
            part.workdir
            for part in _sent_to(cluster, all_parts)
            if not (part.cleaned_up or part.is_from_record)
        ]
        messages = []
        for folder in dict.fromkeys((workdir, *others)):
            if tag := snapshot_tag(all_parts, folder):
                messages += await _clean_up_snapshot(cluster, run, all_parts, folder, tag, last_pull)
        return messages


async def remove_unused(cluster: Cluster, run: Run, parts: Sequence[Part]) -> str | None:
    """Removes the snapshot of a submit that made no job on the cluster. Returns a message if any stays."""
    location = f"{cluster.name}:{parts[0].workdir}"
    # Logging in again could ask for a one-time code.
    if not cluster.connected:
        return f"Its code stays in {location}, as the connection is lost"
    try:
        # Nothing was pulled from it, so only the upload proves anything.
        left = await _remove_proven(cluster, replace(run, results=None), parts[0].submit, parts)
    except SlurmtuiError as error:
        return f"Its code stays in {location}: {error.title}"
    return f"Kept {counted(len(left), 'file')} in {location} that it did not upload" if left else None


def _sent_to(cluster: Cluster, parts: Sequence[Part]) -> list[Part]:
    return [part for part in parts if part.sent is SubmitState.ACCEPTED and cluster_of(part, [cluster])]


async def _clean_up_snapshot(
    cluster: Cluster, run: Run, all_parts: Sequence[Part], workdir: str, tag: str, last_pull: TransferReport
) -> list[str]:
    location = f"{cluster.name}:{workdir}"
    parts = [part for part in all_parts if part.workdir == workdir]
    try:
        if why := await _why_to_keep(cluster, all_parts, parts, last_pull):
            return [f"Kept {location}, as {why}"]
        cluster.refuse_if_read_only()
        left = await _remove_proven(
            cluster, run, tag, [part for part in parts if part.sent is SubmitState.ACCEPTED]
        )
    except (ActionFailed, NotFound, NoShell, HistoryDown) as error:
        is_gone = isinstance(error, NotFound) and all(part.cleaned_up for part in parts)
        return [] if is_gone else [f"Kept {location}, as {error.title[:1].lower()}{error.title[1:]}"]
    await cluster.runs.records.write(run.tag)
    if not left:
        return [f"Removed {location}"]
    names = ", ".join(first_few(left, _MOST_NAMED))
    return [f"Kept {counted(len(left), 'file')} in {location} that this machine has no copy of: {names}"]


async def real_paths(cluster: Cluster, folders: Collection[str]) -> dict[str, str]:
    """Returns the real path, as the jobs see it, of each folder that can be entered."""
    if cluster.path_map or not folders:
        return {}
    names = b"".join(encode(folder) + b"\0" for folder in folders)
    result = await cluster.host.run(Command(script("real-paths", _REAL_PATHS), input=names))
    return {folder: real for folder, real in zip(folders, result.output.split("\0"), strict=False) if real}


async def _why_to_keep(
    cluster: Cluster, all_parts: Sequence[Part], parts: Sequence[Part], last_pull: TransferReport
) -> str | None:
    if any(
        not part.is_resolved or (part.sent is SubmitState.NEVER and part.submit == part.run)
        for part in all_parts
    ):
        return "not all of it was submitted"
    sent = [part for part in parts if part.sent is SubmitState.ACCEPTED]
    if why := _why_not_pulled(sent):
        return why
    latest = _latest_at_tasks_of(sent, cluster, all_parts)
    outcomes = await _outcomes(cluster, latest)
    if failed := sum(state not in (State.COMPLETED, State.UNKNOWN) for state in outcomes):
        return f"{counted(failed, 'task')} did not complete, and a rerun needs it"
    if unknown := outcomes.count(State.UNKNOWN):
        return f"it is not known how {counted(unknown, 'task')} ended"
    if last_pull.complete and last_pull.has_skipped:
        return "part of a result was skipped"
    if last_pull.copied or any(part.pull is not PullState.DONE for part, _ in latest):
        return "not every result could be pulled and checked"
    return await _why_in_use(cluster, parts[0].workdir)


def _latest_at_tasks_of(
    parts: Sequence[Part], cluster: Cluster, all_parts: Sequence[Part]
) -> list[tuple[Part, int | None]]:
    """Returns the latest attempt at each of the parts' tasks, which may have run in another snapshot."""
    attempts = latest_attempts([part for part in all_parts if part in parts or cluster_of(part, [cluster])])
    return [attempts[number] for number in latest_attempts(parts)]


def _why_not_pulled(parts: Sequence[Part]) -> str | None:
    for part in parts:
        if part.is_from_record:
            return f"{part.ref} was submitted from another machine, and its results are not pulled"
        if part.pull in (PullState.TO_PULL, PullState.TO_PULL_BY_HANDLE):
            return f"the results of {part.ref} are still to be pulled from it"
    return None


async def _outcomes(cluster: Cluster, attempts: Sequence[tuple[Part, int | None]]) -> list[State]:
    """Returns the state of each (part, index) attempt. It is UNKNOWN unless a record is of that very job."""
    parts = list(dict.fromkeys(part for part, _ in attempts))
    resolved_jobs = await describe_each(cluster, [part.job_id for part in parts])
    states: dict[tuple[str, int | None], State] = {}
    for part, resolved in zip(parts, resolved_jobs, strict=True):
        if isinstance(resolved, ResolvedJob) and any(map(part.made, resolved.records)):
            for job in resolved.records:
                states |= {(part.tag, index): job.state for span in task_ranges(job.id) for index in span}
            states[part.tag, None] = resolved.summary.state
    return [states.get((part.tag, index), State.UNKNOWN) for part, index in attempts]


async def _why_in_use(cluster: Cluster, workdir: str) -> str | None:
    listing = await cluster.scheduler.list_jobs()
    if listing.notes:
        return f"a job that is not listed may run in it ({listing.notes[0]})"
    jobs = {job.workdir: job for job in listing.jobs if job.active and job.workdir}
    real = await real_paths(cluster, list({workdir, *jobs})) if jobs else {}
    inside = (
        job for folder, job in jobs.items() if is_in(real.get(folder, folder), real.get(workdir, workdir))
    )
    return next((f"{job.ref} runs in it" for job in inside), None)


async def _remove_proven(cluster: Cluster, run: Run, tag: str, parts: Sequence[Part]) -> list[str]:
    """Removes the files that are proven to have a copy, and returns the names of those that are left."""
    store, workdir = cluster.runs.store, parts[0].workdir
    listed = await _files_in(cluster, workdir)
    real = (await real_paths(cluster, [workdir])).get(workdir, workdir)
    safe = await asyncio.to_thread(_safe_digests, run, parts, listed, await store.uploads(tag), real)
    plain = [listed[name] for name in safe if listed[name].link_target is None]
    digests = await _digests(cluster, tag, workdir, plain) if plain else {}
    # List again, so that a file written to while the others were read is not taken for what was hashed.
    now = await _files_in(cluster, workdir)
    proven = [
        entry
        for name, entry in now.items()
        if _is_bytecode(entry)
        or (entry == listed.get(name) and (_link_digest(entry) or digests.get(name)) in safe.get(name, ()))
    ]
    # Save first, so that nothing is ever rerun in a folder that has lost a part of its code.
    if not await store.save(*(replace(part, cleaned_up=True) for part in parts)):
        raise ActionFailed("Its run could not be recorded on this machine")
    await _remove(cluster, tag, workdir, proven)
    with suppress(NotFound):
        return sorted(await _files_in(cluster, workdir))
    return []


async def _files_in(cluster: Cluster, workdir: str) -> dict[str, FileEntry]:
    tree = await cluster.files.walk(workdir)
    if tree.problems:
        raise ActionFailed(f"Not all of it can be read: {tree.problems[0]}")
    return {entry.name: entry for entry in tree.entries if not is_folder(entry) and entry.name != PROOF_FILE}


async def _digests(cluster: Cluster, tag: str, workdir: str, files: Sequence[FileEntry]) -> dict[str, str]:
    if not (objects := cluster.object_store):
        return _parse_digests(await _in_folder(cluster, tag, workdir, "hash-files", _HASH, files))
    await _marker(cluster, tag, workdir)
    return await objects.digests(workdir, files)


async def _remove(cluster: Cluster, tag: str, workdir: str, files: Sequence[FileEntry]) -> None:
    """Removes the files, the empty folders, and the marker if nothing else is left."""
    if not (objects := cluster.object_store):
        await _in_folder(cluster, tag, workdir, "remove-files", _REMOVE, files)
        return
    marker = await _marker(cluster, tag, workdir)
    await objects.remove(workdir, files)
    if not await _files_in(cluster, workdir):
        await objects.remove(workdir, [marker])


async def _marker(cluster: Cluster, tag: str, workdir: str) -> FileEntry:
    path = posixpath.join(workdir, PROOF_FILE)
    with suppress(NotFound):
        if (await cluster.files.read(path, 0, len(tag) + 1)).data == encode(tag):
            return await cluster.files.stat(path)
    raise ActionFailed(_NO_MARKER)


async def _in_folder(
    cluster: Cluster, tag: str, workdir: str, what: str, text: str, files: Sequence[FileEntry]
) -> bytes:
    host, folder = await cluster.shell_for(workdir)
    listing = b"".join(b"./%b\0" % encode(entry.name) for entry in files)
    argv = script(what, _IN_THE_FOLDER + text, folder, tag)
    result = await host.run(Command(argv, input=listing, timeout=_TIMEOUT))
    if result.status:
        raise ActionFailed(_NO_MARKER if result.status == _NOT_OURS else result.stderr_text[-200:])
    return result.stdout


def _parse_digests(output: bytes) -> dict[str, str]:
    """Returns the digests in sha256sum's output, by name.

    A line for a name with a backslash or a line break starts with a backslash, and has those escaped.
    """
    digests = {}
    for escaped, digest, name in re.findall(rb"(?m)^(\\?)([0-9a-f]{64}) [ *]\./(.+)$", output):
        if escaped:
            name = re.sub(rb"\\(.)", lambda found: {b"n": b"\n", b"r": b"\r"}.get(found[1], found[1]), name)
        digests[decode(name)] = digest.decode()
    return digests


def _safe_digests(
    run: Run,
    parts: Sequence[Part],
    listed: Mapping[str, FileEntry],
    uploads: Mapping[str, UploadedFile],
    real: str,
) -> dict[str, set[str]]:
    """Returns the digests with which each file may be removed: as uploaded, or as on this machine's disk."""
    safe: dict[str, set[str]] = {}
    folders: set[Path] = set()
    for name, entry in listed.items():
        uploaded = uploads.get(name)
        if uploaded and (entry.link_target is not None or uploaded.size == entry.size):
            safe[name] = {uploaded.digest}
        for copy in copies(run, parts, name) if run.results else ():
            with suppress(OSError):
                if digest := _flushed_digest(copy, entry, real):
                    safe.setdefault(name, set()).add(digest)
                    folders.update(copy.parents)
    # A file is on disk only once its name is.
    for folder in folders:
        with suppress(PermissionError):
            _flush(folder)
    return safe


def _flushed_digest(copy: Path, entry: FileEntry, real_workdir: str) -> str | None:
    found = copy.lstat()
    # Where this machine shares the cluster's disk, the copy must not be the file itself.
    if is_in(os.path.realpath(copy.parent), real_workdir):
        return None
    if entry.link_target is not None:
        return digest_of(copy) if stat.S_ISLNK(found.st_mode) else None
    if entry.kind is not FileKind.FILE or not stat.S_ISREG(found.st_mode) or found.st_size != entry.size:
        return None
    _flush(copy)
    return digest_of(copy)


def _flush(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        # On a Mac, fsync leaves the data in the drive's own cache.
        if sys.platform == "darwin" and path.is_dir():
            fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _link_digest(entry: FileEntry) -> str | None:
    return None if entry.link_target is None else f"-> {entry.link_target}"


def _is_bytecode(entry: FileEntry) -> bool:
    return posixpath.basename(posixpath.dirname(entry.name)) == "__pycache__" and entry.name.endswith(".pyc")
