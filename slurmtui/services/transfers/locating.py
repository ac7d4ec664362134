"""Finds a job for the sake of its working directory alone."""

from slurmtui.model.job import Job, State
from slurmtui.schedulers.scheduler import FindsFolders
from slurmtui.services.cluster import Cluster
from slurmtui.services.jobs import find_job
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
