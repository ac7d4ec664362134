"""Finds a job for the sake of its working directory alone."""

from slurmtui.errors import ActionFailed, LinkLost, TimedOut, Unreachable
from slurmtui.model.job import Job
from slurmtui.schedulers.scheduler import History, Listing
from slurmtui.services.cluster import Cluster
from slurmtui.services.jobs import find_job
from slurmtui.services.workspace import Workspace


async def locate_job(workspace: Workspace, reference: str) -> tuple[Cluster, Job]:
    """Its state may be out of date. To get that right, `find_job` always waits for accounting too."""
    name, _, job_id = reference.strip().rpartition(":")
    if job_id.isdecimal() and (name or len(workspace.clusters) == 1):
        cluster = workspace.cluster(name) if name else workspace.clusters[0]
        await cluster.connect()
        if job := await _first_to_know(cluster, job_id):
            return cluster, job
    target = await find_job(workspace, reference)
    return target.cluster, target.summary


async def _first_to_know(cluster: Cluster, job_id: str) -> Job | None:
    def pick(listing: Listing) -> Job | None:
        return next((job for job in listing.jobs if job_id in (job.id, job.array_id) and job.workdir), None)

    if not isinstance(scheduler := cluster.scheduler, History):
        return None
    try:
        return pick(await cluster.scheduler.list_jobs()) or pick(await scheduler.look_up_history([job_id]))
    except (LinkLost, TimedOut):
        raise
    except (Unreachable, ActionFailed):
        return None
