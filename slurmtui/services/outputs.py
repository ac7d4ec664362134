"""Where a task's files are: its `{out}` on the cluster, and their pulled copies once it was cleaned up."""

import asyncio
import os
import posixpath
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from slurmtui.errors import ActionFailed, NotFound
from slurmtui.model.files import FileKind
from slurmtui.model.job import Job
from slurmtui.model.job_id import is_task_group, parent_id_of, split_id, task_index
from slurmtui.model.run import Part, Run, as_file_name, latest_attempts
from slurmtui.model.spec import OUT, JobSpec, out_stem
from slurmtui.services.cluster import Cluster


async def placeholders(cluster: Cluster, job: Job) -> dict[str, str]:
    """Returns the values of `{out}`, `{id}`, `{task}` and the parameters.

    The `{out}` of several tasks is the folder that has theirs.
    """
    run, part = await cluster.runs.run_of(job) or (None, None)
    index = task_index(job.id)
    task = str(part.number_of(index)) if part and index is not None else split_id(job.id)[1]
    task = "" if is_task_group(job.id) else task
    stem = run.results.out_stem if run and run.results else out_stem(JobSpec(name=job.name, command=""))
    values = {"id": job.id, OUT: f"{stem}{parent_id_of(job.id)}" + (f"/{task}" if task else "")}
    return values | ({"task": task} if task else {}) | dict(job.parameters or ())


def task_values(run: Run, part: Part, index: int | None) -> dict[str, str]:
    """Returns the values of `{out}` and the parameters in the paths of one task's results."""
    assert run.results
    number, sweep = part.number_of(index), run.sweep
    values = sweep.values_of(index + part.share.offset) if sweep and part.share and index is not None else ()
    return dict(values) | {
        OUT: f"{run.results.out_stem}{part.job_id}" + ("" if number is None else f"/{number}")
    }


async def own_out(cluster: Cluster, job: Job) -> str | None:
    """Returns the path of a task's `{out}`, or None if it is no task or there is no such folder."""
    if job.workdir and task_index(job.id) is not None:
        path = posixpath.join(job.workdir, (await placeholders(cluster, job))[OUT])
        with suppress(NotFound, ActionFailed):
            return path if (await cluster.files.stat(path)).kind is FileKind.FOLDER else None
    return None


async def pulled_copy(cluster: Cluster, job: Job, path: str) -> Path | None:
    """Returns the local copy of a job's file or folder, if `clean_up` has removed it from the cluster."""
    run, part = await cluster.runs.run_of(job) or (None, None)
    if not (run and run.results and part and part.cleaned_up and part.destination):
        return None
    # The scheduler names the folder by its real path.
    start = next((top for top in (part.workdir, job.workdir) if top and is_in(path, top)), None)
    if start is None or await _may_exist(cluster, path):
        return None
    name = posixpath.relpath(path, start)
    if name == ".":
        paths = [Path(part.destination)]
    elif is_in(name, run.results.out_stem + part.job_id) and await _was_rerun(cluster, part, job):
        return None
    else:
        paths = list(copies(run, [part], name))
    return await asyncio.to_thread(next, filter(os.path.exists, paths), None)


async def cleaned_up_note(cluster: Cluster, job: Job) -> str | None:
    """Returns a message on where the job's files are, if its `{out}` or its folder has been cleaned up."""
    for name in ((await placeholders(cluster, job))[OUT], "") if job.workdir else ():
        if copy := await pulled_copy(cluster, job, posixpath.join(job.workdir or "", name)):
            return f"The files of {job.ref} were pulled to {copy}, and cleaned up from {cluster.name}"
    return None


async def _may_exist(cluster: Cluster, path: str) -> bool:
    try:
        await cluster.files.stat(path)
    except (NotFound, ActionFailed) as error:
        return not isinstance(error, NotFound)
    return True


async def _was_rerun(cluster: Cluster, part: Part, job: Job) -> bool:
    """Whether a later attempt at the task was pulled into the same folder, so that the copy is its."""
    parts = await cluster.runs.store.parts_of(part.run) or [part]
    later = parts[[other.tag for other in parts].index(part.tag) + 1 :]
    attempts = latest_attempts([other for other in later if other.destination == part.destination])
    return part.number_of(task_index(job.id)) in attempts


def local_folder(run: Run, part: Part, source: str) -> Path:
    """Returns the local folder for a result. A task's `{out}` goes under its number, all else by its path."""
    assert run.results
    folder, root = posixpath.dirname(source), Path(part.destination)
    for start in (posixpath.join(part.workdir, f"{run.results.out_stem}{part.job_id}"), part.workdir):
        if is_in(folder, start):
            return root / posixpath.relpath(folder, start)
    return root if source == part.workdir else root / folder.lstrip("/")


def folder_apart(part: Part) -> str:
    """Returns the name of the folder for those results that differ from another cluster's or snapshot's."""
    return as_file_name(f"{part.cluster}-{part.job_id}" if part.is_rerun else part.cluster)


def earlier_folder(part: Part) -> str:
    """Returns the folder for those of the part's pulled results that a later attempt's have displaced."""
    return f"earlier/{as_file_name(f'{part.cluster}-{part.job_id}')}"


def copies(run: Run, parts: Sequence[Part], name: str) -> Iterator[Path]:
    """Returns the local paths where a pull may have put this file, the likeliest first."""
    paths: dict[Path, None] = {}
    for part in parts:
        root, base = Path(part.destination), posixpath.basename(name)
        usual = local_folder(run, part, posixpath.join(part.workdir, name)).relative_to(root) / base
        # A folder that is pulled whole keeps its name, also `{out}` or the working directory itself.
        in_folders = (Path(name), Path(posixpath.basename(part.workdir), name))
        for path in (usual, *in_folders, Path("logs", name), Path("logs", base)):
            folders = (earlier_folder(part), folder_apart(part), as_file_name(part.cluster), "")
            paths |= dict.fromkeys(root / folder / path for folder in folders)
    return iter(paths)


def is_in(path: str, folder: str) -> bool:
    return f"{path}/".startswith(f"{folder.rstrip('/')}/")
