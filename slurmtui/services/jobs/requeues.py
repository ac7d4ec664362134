"""Finds the earlier attempts of jobs that were requeued, which only accounting remembers."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from slurmtui.model.job import Job, State
from slurmtui.model.job_id import is_task_group
from slurmtui.model.job_identity import fits_closely, is_earlier_run, is_same_job_later
from slurmtui.schedulers.base import NoHistory
from slurmtui.schedulers.capabilities import Requeues
from slurmtui.services.cluster import Cluster


async def earlier_attempts(cluster: Cluster, jobs: Sequence[Job]) -> dict[str, list[Job]]:
    """Returns the attempts before each job's present one, oldest first, by id, for those that had any.

    One query serves all. Raises Unreachable if accounting is down. Where there is none, it finds none.
    """
    asked = [job for job in jobs if job.restarts != 0 and not is_task_group(job.id)]
    if not asked or not isinstance(scheduler := cluster.scheduler, Requeues):
        return {}
    by_id: dict[str, list[Job]] = defaultdict(list)
    try:
        for record in await scheduler.list_attempts([job.id for job in asked]):
            by_id[record.id].append(record)
    except NoHistory:
        return {}
    return {job.id: found for job in asked if (found := attempts_before(job, by_id[job.id]))}


async def was_requeued(cluster: Cluster, job: Job) -> bool:
    """Whether the job is known to have been requeued. It asks the scheduler nothing."""
    if job.was_requeued or job.restarts is not None or not isinstance(cluster.scheduler, Requeues):
        return job.was_requeued
    # Before 24.11 accounting has no count, but a requeue resets the submit time.
    (part,) = await cluster.runs.parts_of([job])
    return part is not None and not fits_closely(job, part.sent_between)


async def will_restart(cluster: Cluster, job: Job) -> bool:
    """Whether the job is known to have a restart left for when it reaches its time limit."""
    if not isinstance(scheduler := cluster.scheduler, Requeues):
        return False
    (part,) = await cluster.runs.parts_of([job])
    submission = part and await cluster.runs.store.submission(part.tag)
    return bool(submission and (job.restarts or 0) < scheduler.max_restarts(submission))


def attempts_before(job: Job, records: Iterable[Job]) -> list[Job]:
    """Returns those of the records with the job's id that are its own earlier attempts, oldest first."""
    found: list[Job] = []
    earlier = (record for record in records if record.start and is_earlier_run(record, job))
    for record in sorted(earlier, key=lambda record: record.submit or 0, reverse=True):
        if len(found) == job.restarts or not is_same_job_later(record, found[-1] if found else job):
            break
        # Accounting starts a new record for a job that changes size, too.
        if record.native_state != "RESIZING":
            found.append(record)
    return [_as_ended(record) for record in reversed(found)]


def _as_ended(attempt: Job) -> Job:
    """Returns the attempt as one that is over. Slurm's REQUEUED reads as pending, but it was cut short."""
    return replace(attempt, state=State.CANCELLED, note="requeued") if attempt.active else attempt
