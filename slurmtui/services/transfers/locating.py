"""Finds a job's working directory, and paths in it. Most of what that takes is imported late."""

from collections.abc import Sequence
from functools import partial
from importlib import import_module

from slurmtui.model.job import Job, State
from slurmtui.schedulers.scheduler import FindsFolders
from slurmtui.services.cluster import Cluster
from slurmtui.services.workspace import Workspace

_NEEDED_NEXT = (
    *("remote.files.choice", "remote.files.through_sftp", "remote.files.local_writer"),
    *("services.files", "services.transfers.globs", "services.transfers.download"),
)


async def locate_job(workspace: Workspace, reference: str) -> tuple[Cluster, Job]:
    """Only its id and its folder are sure to be filled in. All of it takes `find_job` three round trips."""
    name, _, job_id = reference.strip().rpartition(":")
    if name or len(workspace.clusters) == 1:
        cluster = workspace.cluster(name) if name else workspace.clusters[0]
        if job_id.isdecimal():
            await cluster.connect(meanwhile=partial(_load, cluster))
            scheduler = cluster.scheduler
            if isinstance(scheduler, FindsFolders) and (folder := await scheduler.find_folder(job_id)):
                return cluster, Job(
                    cluster=cluster.name, id=job_id, name="", state=State.UNKNOWN, workdir=folder
                )
    from slurmtui.services.jobs import find_job

    target = await find_job(workspace, reference)
    return target.cluster, target.summary


async def locate_sources(cluster: Cluster, job: Job, paths: Sequence[str]) -> list[str]:
    """Paths or globs in its working directory. With none, that folder itself."""
    from slurmtui.services.files import path_in_workdir
    from slurmtui.services.transfers.globs import expand_remote

    sources = []
    for path in paths or ["."]:
        sources += await expand_remote(cluster, path_in_workdir(cluster, job, path), job.workdir)
    return sources


def _load(cluster: Cluster) -> None:
    """This takes as long as a round trip, of which a small download has only twenty."""
    _ = cluster.scheduler
    for module in _NEEDED_NEXT:
        import_module(f"slurmtui.{module}")
