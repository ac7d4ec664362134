"""What differs between two launches: arguments, resources, parameters, the script, and the code."""

import asyncio
import difflib
import hashlib
import posixpath
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Literal, NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from slurmtui.base.text import counted, decode, first_few
from slurmtui.base.units import format_size
from slurmtui.errors import ActionFailed, NotFound, SlurmtuiError
from slurmtui.model.job import Job
from slurmtui.model.job_info import format_git, requested_fields
from slurmtui.model.launch import GitState, Launch
from slurmtui.model.run import Part, Run
from slurmtui.model.submission import Submission
from slurmtui.services.cluster import Cluster
from slurmtui.services.jobs.lookup import ResolvedJob
from slurmtui.services.runs.git import committed_file
from slurmtui.services.runs.launch import launch_of, resources_of
from slurmtui.store.runs import Uploads

_LARGEST_FILE = 512 << 10
_MOST_FILES = 100
_FILES_AT_ONCE = 8


class DiffLine(NamedTuple):
    """One line of a comparison. Its text begins with its sign, if it has one."""

    kind: Literal["heading", "same", "removed", "added", "context", "place", "unknown"]
    text: str


class _Side(Struct, frozen=True, kw_only=True):
    """All that is known of one of the two jobs."""

    cluster: Cluster
    job: Job
    launch: Launch
    parameters: dict[str, str]
    script: Submission | None
    doubts: tuple[str, ...]
    """Why the script is missing, or may not be the one that ran."""
    part: Part | None
    files: Uploads


async def compare(first: ResolvedJob, second: ResolvedJob) -> list[DiffLine]:
    """Returns what differs, with `-` for the first job and `+` for the second.

    Only what is known of both is ever called the same.
    """
    old, new = await asyncio.gather(_side(first), _side(second))
    lines = [DiffLine("removed", f"- {old.job.ref}  {old.job.name}")]
    lines.append(DiffLine("added", f"+ {new.job.ref}  {new.job.name}"))
    for side in (old, new):
        lines += await _other_code(side)
    for title, found in (
        ("Command", _command(old, new)),
        ("Resources", _resources(old, new)),
        ("Parameters", _fields(old.parameters, new.parameters, "none")),
        ("Commit", _commit(old, new)),
        ("Script", _script(old, new)),
        ("Code", await _code(old, new)),
    ):
        if found is not None:
            lines += [DiffLine("context", ""), DiffLine("heading", title)]
            lines += found or [DiffLine("same", "  same")]
    return lines


async def _side(resolved: ResolvedJob) -> _Side:
    cluster, job = resolved.cluster, resolved.records[0]
    run, part = await cluster.runs.run_of(job) or (None, None)
    script = await cluster.runs.store.submission(part.tag) if part else None
    doubts: tuple[str, ...] = ()
    launch = Launch(command=job.command, is_partial=True)
    try:
        launch = await launch_of(cluster, job)
        if not script:
            original = await cluster.scheduler.original_submission(job)
            script = original.submission
            launch = replace(launch, options=" ".join(script.native_options))
            doubts = tuple(f"{resolved.summary.ref}: {text}" for text in original.uncertainties)
    except SlurmtuiError as error:
        doubts = (error.title,)
    resources = resources_of(cluster, job, None if doubts else script)
    return _Side(
        cluster=cluster,
        job=resolved.summary,
        launch=replace(launch, resources=resources),
        parameters=_parameters(resolved.summary, run),
        script=script,
        doubts=doubts,
        part=part,
        files=await _uploads(cluster, part) if part else {},
    )


async def _other_code(side: _Side) -> list[DiffLine]:
    """Returns a line if other attempts in the job's run had another snapshot, and so are not compared."""
    if not (own := side.part) or not side.files:
        return []
    parts = await side.cluster.runs.store.parts_of(own.run) or ()
    refs = [part.ref for part in parts if part.job_id and _snapshot_of(part) != _snapshot_of(own)]
    others = ", ".join(first_few(refs, 5))
    return _unknown(f"The run of {side.job.ref} also has {others}, with other code") if refs else []


def _snapshot_of(part: Part) -> str | None:
    """Returns the tag of the submit that uploaded the part's folder, which can be another run's."""
    found = re.search(r"[0-9]{8}-[0-9]{6}-\w+$", part.workdir)
    return found[0] if found else None


async def _uploads(cluster: Cluster, part: Part) -> Uploads:
    return await cluster.runs.store.uploads(tag) if (tag := _snapshot_of(part)) else {}


def _parameters(job: Job, run: Run | None) -> dict[str, str]:
    """Returns a task's parameters, or for several tasks all the values in their sweep."""
    if job.parameters or not run or not run.sweep:
        return dict(job.parameters or ())
    return {name: ", ".join(values) for name, values in run.sweep.parameters.items()}


def _unknown(*texts: str) -> list[DiffLine]:
    return [DiffLine("unknown", f"? {text}") for text in texts]


def _pair(old: str | None, new: str | None, label: str = "") -> list[DiffLine]:
    removed = [DiffLine("removed", f"- {label}{line}") for line in (old or "").splitlines()]
    return removed + [DiffLine("added", f"+ {label}{line}") for line in (new or "").splitlines()]


def _fields(old: Mapping[str, str], new: Mapping[str, str], missing: str) -> list[DiffLine] | None:
    differing = [name for name in {**old, **new} if old.get(name) != new.get(name)]
    pairs = (_pair(old.get(name, missing), new.get(name, missing), f"{name}: ") for name in differing)
    return [line for pair in pairs for line in pair] if old or new else None


def _command(old: _Side, new: _Side) -> list[DiffLine]:
    first, second = old.launch.command, new.launch.command
    lines = _pair(first, second) if first != second else []
    for side in (old, new):
        if not side.launch.command:
            lines += _unknown(f"The command of {side.job.ref} is not known")
        elif side.launch.is_partial:
            lines += _unknown(f"{side.job.ref} may have had more arguments")
    return lines


def _resources(old: _Side, new: _Side) -> list[DiffLine]:
    lines = _fields(dict(requested_fields(old.launch)), dict(requested_fields(new.launch)), "not set") or []
    unsure = (side.job.ref for side in (old, new) if side.doubts)
    return lines + _unknown(*(f"{ref} may have asked for more than the scheduler lists" for ref in unsure))


def _commit(old: _Side, new: _Side) -> list[DiffLine] | None:
    first, second = old.launch.git, new.launch.git
    if not first or not second:
        lines = _pair(format_git(first) if first else None, format_git(second) if second else None)
        return lines + _unknown(f"None is known for {(new if first else old).job.ref}") if lines else None
    if (first.commit, first.dirty) != (second.commit, second.dirty):
        return _pair(format_git(first), format_git(second))
    return [DiffLine("same", f"  both {format_git(first)}")]


def _script(old: _Side, new: _Side) -> list[DiffLine]:
    doubts = _unknown(*dict.fromkeys((*old.doubts, *new.doubts)))
    if not old.script or not new.script:
        return doubts
    return [*_line_by_line(old.script.script, new.script.script), *doubts]


async def _code(old: _Side, new: _Side) -> list[DiffLine]:
    if lacking := [side.job.ref for side in (old, new) if not side.files]:
        return _unknown(f"Not known: this machine has no list of the files of {' or '.join(lacking)}")
    changed = [
        name
        for name in sorted({*old.files, *new.files})
        if name not in old.files or name not in new.files or old.files[name].digest != new.files[name].digest
    ]
    lines: list[DiffLine] = []
    read = changed[:_MOST_FILES]
    for start in range(0, len(read), _FILES_AT_ONCE):
        for found in await asyncio.gather(*(_file(old, new, name) for name in read[start:][:_FILES_AT_ONCE])):
            lines += found
    if rest := changed[_MOST_FILES:]:
        lines += _unknown(f"{counted(len(rest), 'more file')} changed: {', '.join(first_few(rest, 20))}")
    return lines


async def _file(old: _Side, new: _Side, name: str) -> list[DiffLine]:
    what = "added" if name not in old.files else "removed" if name not in new.files else "changed"
    heading = DiffLine("place", f"{name} ({what})")
    if (size := max(side.files[name].size for side in (old, new) if name in side.files)) > _LARGEST_FILE:
        return [heading, *_unknown(f"Too large to compare by line ({format_size(size)})")]
    first, second = await asyncio.gather(_content(old, name), _content(new, name))
    if isinstance(first, bytes) and isinstance(second, bytes):
        return [heading, *await asyncio.to_thread(lambda: list(_line_by_line(first, second)))]
    return [heading, *_unknown(*(why for why in (first, second) if isinstance(why, str)))]


async def _content(side: _Side, name: str) -> bytes | str:
    """Returns the file as it was uploaded, or else why it can no longer be read.

    The job may have written to its copy, so a copy counts only with the digest that was recorded.
    """
    if not side.part or not (file := side.files.get(name)):
        return b""
    if file.digest.startswith("-> "):
        return f"{file.digest}\n".encode(errors="surrogateescape")

    def is_it(content: bytes) -> bool:
        return hashlib.sha256(content).hexdigest() == file.digest

    try:
        path = posixpath.join(side.part.workdir, name)
        if is_it(content := (await side.cluster.files.read(path, 0, file.size + 1)).data):
            return content
        why = "its copy on the cluster has been changed since"
    except (NotFound, ActionFailed) as error:
        why = "its snapshot was cleaned up" if side.part.cleaned_up else error.title
    except SlurmtuiError as error:
        why = error.title
    if folder := side.part.source and side.part.source.code:
        copies = await asyncio.to_thread(lambda: list(_local_copies(Path(folder), side.launch.git, name)))
        if (found := next(filter(is_it, copies), None)) is not None:
            return found
    return f"The version of {side.job.ref} can no longer be read: {why}"


def _local_copies(folder: Path, git: GitState | None, name: str) -> Iterator[bytes]:
    """Yields the file as its commit has it, and as it is now."""
    if git and (content := committed_file(folder, git.commit, name)) is not None:
        yield content
    with suppress(OSError):
        if (folder / name).is_file() and (folder / name).stat().st_size <= _LARGEST_FILE:
            yield (folder / name).read_bytes()


def _line_by_line(old: bytes, new: bytes) -> Iterator[DiffLine]:
    if old != new and (b"\0" in old or b"\0" in new):
        yield from _unknown("Not text, so it is not compared by line")
        return
    for line in list(difflib.unified_diff(_lines(old), _lines(new), lineterm=""))[2:]:
        if line.startswith("@"):
            yield DiffLine("place", line)
        else:
            yield DiffLine("removed" if line[0] == "-" else "added" if line[0] == "+" else "context", line)


def _lines(content: bytes) -> Sequence[str]:
    *lines, last = decode(content).split("\n")
    return [*lines, f"{last} (no newline at the end)"] if last else lines
