"""Asking about jobs once, as a command does."""

import asyncio
import time
from collections.abc import Sequence

from msgspec import Struct

from slurmtui.errors import LinkLost, NotFound, SlurmtuiError, Unreachable, UsageError
from slurmtui.model.job import Job
from slurmtui.model.job_id import natural_order
from slurmtui.model.job_report import summarise
from slurmtui.model.snapshot import Health, Snapshot
from slurmtui.schedulers.scheduler import History, Listing
from slurmtui.services.cluster import Cluster
from slurmtui.services.ledger import Ledger
from slurmtui.services.workspace import Workspace


class Target(Struct, frozen=True):
    """What an id stands for just now: one job, or the records of an array."""

    cluster: Cluster
    job_id: str
    records: Sequence[Job]
    notes: tuple[str, ...] = ()

    @property
    def summary(self) -> Job:
        return summarise(self.job_id, self.records)

    @property
    def active(self) -> bool:
        return any(job.active for job in self.records)


async def take_snapshot(cluster: Cluster, window: int) -> Snapshot:
    """Never raises: a cluster that fails must not cost the others their answer."""
    ledger = Ledger()
    try:
        await cluster.connect()
        # History first, so that the queue has the last word on every job in it.
        past = await _history(cluster, window)
        live = await cluster.scheduler.list_jobs()
    except SlurmtuiError as error:
        return Snapshot(cluster.name, Health.RETRYING, error=error)
    ledger.enter_history(past.jobs)
    ledger.enter_queue(live.jobs)
    now = time.time()
    jobs = tuple(job for job in ledger.jobs if job.end is None or job.end >= now - window)
    return Snapshot(cluster.name, Health.LIVE, jobs, now, notes=live.notes + past.notes)


async def _history(cluster: Cluster, window: int) -> Listing:
    if not isinstance(cluster.scheduler, History):
        return Listing([])
    try:
        return await cluster.scheduler.list_history(window)
    except LinkLost:
        raise
    except Unreachable as error:
        return Listing([], (error.title,))


async def describe(cluster: Cluster, job_id: str) -> Target:
    await cluster.connect()
    listing = await cluster.scheduler.describe(job_id)
    if not listing.jobs:
        hint = f"`slurmtui jobs -c {cluster.name}` lists the jobs there."
        raise NotFound(f"{cluster.name} has no job {job_id}", "\n".join(listing.notes), hint)
    return Target(cluster, job_id, sorted(listing.jobs, key=lambda job: natural_order(job.id)), listing.notes)


async def find_job(workspace: Workspace, reference: str) -> Target:
    """`cluster:id`, or a bare id that exactly one cluster has."""
    name, job_id = _split_reference(reference)
    if name:
        return await describe(workspace.cluster(name), job_id)
    clusters = workspace.require_clusters()
    answers = await asyncio.gather(
        *(describe(cluster, job_id) for cluster in clusters), return_exceptions=True
    )
    found = [answer for answer in answers if isinstance(answer, Target)]
    if len(found) > 1:
        choices = " or ".join(f"{target.cluster.name}:{job_id}" for target in found)
        raise UsageError(f"More than one cluster has a job {job_id}", hint=f"Say which: {choices}")
    for answer in answers:
        # A cluster that could not be asked may have the job too, and it may be the one that is meant.
        if isinstance(answer, BaseException) and (len(answers) == 1 or not isinstance(answer, NotFound)):
            if found and isinstance(answer, SlurmtuiError):
                answer.hint += f"\nIf you mean the job on {found[0].cluster.name}, say {found[0].summary.ref}"
            raise answer
    if not found:
        names = ", ".join(cluster.name for cluster in clusters)
        raise NotFound(f"There is no job {job_id} on {names}", hint="`slurmtui jobs` lists your jobs.")
    return found[0]


def _split_reference(reference: str) -> tuple[str, str]:
    """Both parts can hold colons: `host:2222` and `12_[1-9:2]`."""
    text = reference.strip()
    head, bracket, tasks = text.partition("_[")
    name, _, job_id = head.rpartition(":")
    if not job_id:
        raise UsageError(f"{reference!r} names no job", hint="Give cluster:id, such as alpha:48213.")
    return name, job_id + bracket + tasks
