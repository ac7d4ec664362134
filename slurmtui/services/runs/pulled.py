"""The pulls that a run still needs, and where on this machine its pulled results are."""

import asyncio
import glob
import os
import posixpath
from collections.abc import Collection, Sequence
from pathlib import Path

from slurmtui.errors import ActionFailed, NotFound
from slurmtui.model.job import Job
from slurmtui.model.job_id import task_index
from slurmtui.model.run import Part, PullState, Run, SubmitState, latest_attempts
from slurmtui.model.spec import fill_in
from slurmtui.services.cluster import Cluster, cluster_of
from slurmtui.services.jobs.expected_tasks import forgotten_tasks
from slurmtui.services.jobs.lookup import ResolvedJob
from slurmtui.services.jobs.wait import StatusBatcher
from slurmtui.services.outputs import folder_apart, local_folder, task_values
from slurmtui.services.run_progress import pull_lock
from slurmtui.services.runs.pull import ResultsPull
from slurmtui.services.runs.task_index import task_folder
from slurmtui.services.workspace import Workspace


async def pulls_of_run(
    workspace: Workspace, run: Run, own: Collection[str], held: Sequence[ResultsPull]
) -> list[ResultsPull]:
    """Returns a pull for the parts with the tags in `own`, and for each other that has a latest attempt.

    The oldest comes first. Those in `held` are used again. A pull that another slurmtui has claimed is made
    all the same.
    """
    parts = [
        part for part in await workspace.runs.parts_of(run.tag) or () if part.sent is SubmitState.ACCEPTED
    ]
    wanted = {*own, *(part.tag for part, _ in latest_attempts(parts).values())}
    pulls = {pull_lock(pull.parts[0]): pull for pull in held}
    for lock in dict.fromkeys(pull_lock(part) for part in parts if part.tag in wanted):
        first, *others = (part for part in parts if pull_lock(part) == lock)
        if lock in pulls:
            continue
        if first.is_from_record or not first.destination:
            raise ActionFailed(
                f"The results of {first.ref} go to the machine that submitted it",
                hint='Download them instead, as in download("{out}").',
            )
        if not (cluster := cluster_of(first, workspace.clusters)):
            raise NotFound(
                f"{first.cluster}, which has {first.ref}, is not in the config, or points elsewhere"
            )
        pulls[lock] = ResultsPull(cluster, run, [first, *others], workspace.runs.claims.take(lock))
    order = {pull_lock(part): position for position, part in enumerate(parts)}
    return [pulls[lock] for lock in sorted(pulls, key=lambda lock: order.get(lock, 0))]


async def jobs_of(pull: ResultsPull, batcher: StatusBatcher) -> list[ResolvedJob]:
    """Returns the job of each of the pull's parts. One that the scheduler has forgotten still has files."""
    answers = await batcher.look([part.job_id for part in pull.parts])
    return [
        answer
        if isinstance(answer, ResolvedJob) and any(map(part.made, answer.records))
        else ResolvedJob(pull.cluster, part.job_id, await forgotten_tasks(pull.cluster, part))
        for part, answer in zip(pull.parts, answers, strict=True)
    ]


def pulled_paths(pulls: Sequence[ResultsPull]) -> list[Path]:
    """Returns the local copy of each path that `results.pull` names, task by task. It reads the disk."""
    patterns = dict.fromkeys(
        pattern
        for pull in pulls
        for part in pull.parts
        for index in part.tasks
        for written in pull.results.pull
        for pattern in _local_patterns(pull.cluster, pull.run, part, index, written)
    )
    found = (sorted(glob.glob(pattern, recursive=True)) for pattern in patterns)
    return list(dict.fromkeys(Path(path) for paths in found for path in paths))


def _local_patterns(cluster: Cluster, run: Run, part: Part, index: int | None, written: str) -> list[str]:
    """Returns a glob for a result's usual place, and one for where it goes if another cluster's is there."""
    root, values = Path(part.destination), task_values(run, part, index)
    source = cluster.host.account.absolute(fill_in(written, values), part.workdir)
    name = (local_folder(run, part, source) / posixpath.basename(source)).relative_to(root)
    pattern = str(name) if glob.escape(written) != written else glob.escape(str(name))
    return [os.path.join(glob.escape(str(top)), pattern) for top in (root, root / folder_apart(part))]


async def pulled_folders(workspace: Workspace, jobs: Sequence[Job]) -> dict[str, Path]:
    """Returns by ref the local folder of each of these tasks whose results have been pulled.

    Until its pull is over, a folder may be half full or hold an earlier attempt's files.
    """
    pulled: list[tuple[Job, Part]] = []
    for name in {job.cluster for job in jobs}:
        own = [job for job in jobs if job.cluster == name and not job.active]
        for job, part in zip(own, await workspace.cluster(name).runs.parts_of(own), strict=True):
            if part and part.pull in (PullState.DONE, PullState.INCOMPLETE):
                pulled.append((job, part))
    runs = await workspace.runs.runs({part.run for _, part in pulled})

    def find() -> dict[str, Path]:
        paths = {
            job.ref: Path(part.destination, name)
            for job, part in pulled
            if (run := runs.get(part.run))
            and (name := task_folder(run, part, task_values(run, part, task_index(job.id))))
        }
        return {ref: path for ref, path in paths.items() if os.path.isdir(path)}

    return await asyncio.to_thread(find)
