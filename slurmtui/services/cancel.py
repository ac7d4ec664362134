"""Cancelling a job, and finding out what that did."""

import asyncio

from slurmtui.errors import ActionFailed, NotFound, Unreachable
from slurmtui.model.job import Job, State
from slurmtui.model.job_id import count_tasks
from slurmtui.model.outcome import Effect, Outcome
from slurmtui.model.text import counted
from slurmtui.services.cluster import Cluster
from slurmtui.services.jobs import Target, describe

_PAUSES_BEFORE_LOOKING = (0.3, 0.7, 1.5, 3)


def what_cancel_ends(job: Job, tasks: int | None = None) -> str:
    """Names the job for a confirmation."""
    tasks = job.task_count if tasks is None else tasks
    extent = counted(tasks, "task") if tasks > 1 else job.state.lower()
    return f'{job.ref} "{job.name}" ({extent})'


def active_tasks(target: Target) -> int:
    count = sum(job.task_count for job in target.records if not job.has_ended)
    return min(count, count_tasks(target.job_id)) if "_" in target.job_id else count


async def cancel(cluster: Cluster, job_id: str) -> Outcome:
    cluster.refuse_if_read_only()
    return await cancel_target(await describe(cluster, job_id))


async def cancel_target(target: Target) -> Outcome:
    cluster, ref = target.cluster, target.summary.ref
    cluster.refuse_if_read_only()
    if all(job.has_ended for job in target.records):
        return Outcome(ref, Effect.NOT_NEEDED, f"had already finished ({target.summary.state})")
    try:
        await cluster.scheduler.cancel(target.job_id)
    except ActionFailed as error:
        return Outcome(ref, Effect.FAILED, f"was not cancelled: {error.title}")
    except Unreachable as error:
        return Outcome(ref, Effect.FAILED, f"may not have been cancelled: {error.title}")
    was_over = {job.id for job in target.records if job.has_ended}
    for pause in _PAUSES_BEFORE_LOOKING:
        await asyncio.sleep(pause)
        try:
            now = await describe(cluster, target.job_id)
        except NotFound:
            # Slurm keeps no record of array tasks that are cancelled in the queue.
            return Outcome(ref, Effect.DONE, "cancelled")
        except Unreachable as error:
            return Outcome(
                ref, Effect.UNDER_WAY, f"was told to end, but that is not confirmed: {error.title}"
            )
        if not now.active:
            ends = {job.state for job in now.records if job.id not in was_over} - {State.UNKNOWN}
            if not ends and not target.active:
                return Outcome(ref, Effect.UNDER_WAY, "was told to end, but its state is not known")
            if ends and State.CANCELLED not in ends:
                return Outcome(ref, Effect.NOT_NEEDED, f"had already finished ({now.summary.state})")
            return Outcome(ref, Effect.DONE, "cancelled")
    return Outcome(ref, Effect.UNDER_WAY, "was told to end, and is still stopping")
