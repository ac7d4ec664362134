"""Finds a job's working directory, and paths in it."""

from collections.abc import Sequence

from slurmtui.model.job import Job, State
from slurmtui.schedulers.scheduler import FindsFolders
from slurmtui.services.cluster import Cluster
from slurmtui.services.files import path_in_workdir
from slurmtui.services.jobs import find_job
from slurmtui.services.transfers.globs import expand_remote
from slurmtui.services.workspace import Workspace


async def locate_job(workspace: Workspace, reference: str) -> tuple[Cluster, Job]:
    """Only its id and its folder are sure to be filled in. All of it takes `find_job` three round trips."""
    name, _, job_id = reference.strip().rpartition(":")
    if name or len(workspace.clusters) == 1:
        cluster = workspace.cluster(name) if name else workspace.clusters[0]
        if job_id.isdecimal() and isinstance(cluster.scheduler, FindsFolders):
            await cluster.connect()
            if folder := await cluster.scheduler.find_folder(job_id):
                return cluster, Job(
                    cluster=cluster.name, id=job_id, name="", state=State.UNKNOWN, workdir=folder
                )
    target = await find_job(workspace, reference)
    return target.cluster, target.summary


async def locate_sources(cluster: Cluster, job: Job, paths: Sequence[str]) -> list[str]:
    """Paths or globs in its working directory. With none, that folder itself."""
    sources = []
    for path in paths or ["."]:
        sources += await expand_remote(cluster, path_in_workdir(cluster, job, path), job.workdir)
    return sources
