"""Changing jobs, and finding out what that did. However many they are, it takes a few scheduler calls."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress

from msgspec.structs import replace

from slurmtui.errors import ActionFailed, SlurmtuiError, Unreachable
from slurmtui.model.change import Change, Verb
from slurmtui.model.effects import Finding, obstacle, result, runs_again
from slurmtui.model.job import Job
from slurmtui.model.job_id import records_under
from slurmtui.model.outcome import Effect, Outcome
from slurmtui.schedulers.base import HistoryDown, Scheduler
from slurmtui.schedulers.capabilities import SlowHistory
from slurmtui.services.cluster import Cluster
from slurmtui.services.runs.expected_tasks import note_cancelled

_PAUSES_BEFORE_LOOKING = (0.3, 0.7, 1.5, 3)


def refuse_if_unable(cluster: Cluster, verb: Verb) -> None:
    cluster.refuse_if_read_only()
    if verb not in cluster.scheduler.verbs:
        able = ", ".join(each for each in Verb if each in cluster.scheduler.verbs)
        raise ActionFailed(f"{cluster.name} cannot {verb} a job", hint=f"Its jobs take only: {able}.")


async def act(cluster: Cluster, change: Change, shown: Sequence[Job]) -> list[Outcome]:
    """`shown` are the jobs as the person saw them. Raises only if nothing was sent."""
    refuse_if_unable(cluster, change.verb)
    await cluster.connect()
    before = await _look(cluster, [job.id for job in shown])
    verdicts = {job.id: verdict for job in shown if (verdict := obstacle(change, job, before[job.id]))}
    batches: dict[Change, list[Job]] = {}
    for job in shown:
        if job.id not in verdicts:
            own = replace(change, even_if_ended=runs_again(change.verb, job, before[job.id]))
            batches.setdefault(own, []).append(job)
    for own, jobs in batches.items():
        verdicts |= await _send(cluster, own, [job.id for job in jobs])
    accepted = {job.id: job for job in shown if job.id not in verdicts}
    verdicts |= await _confirm(cluster, change, accepted, before)
    if change.verb is Verb.REQUEUE:
        await cluster.runs.pull_again(list(accepted.values()))
    return [Outcome(job.ref, *verdicts[job.id]) for job in shown]


async def _send(cluster: Cluster, change: Change, job_ids: Sequence[str]) -> dict[str, Finding]:
    """Returns the verdict on each that was not accepted."""
    try:
        refusals = await cluster.scheduler.change(change, job_ids)
    except Unreachable as error:
        return dict.fromkeys(job_ids, (Effect.FAILED, f"may or may not have changed: {error.title}"))
    return {job_id: (Effect.FAILED, f"was refused: {why}") for job_id, why in refusals.items()}


async def _confirm(
    cluster: Cluster, change: Change, shown: dict[str, Job], before: dict[str, list[Job]]
) -> dict[str, Finding]:
    verdicts: dict[str, Finding] = {}
    open_ids = list(shown)
    for pause in _PAUSES_BEFORE_LOOKING:
        if not open_ids:
            break
        await asyncio.sleep(pause)
        try:
            after = await _look(cluster, open_ids)
        except SlurmtuiError as error:
            unconfirmed = (Effect.UNDER_WAY, f"was sent the change, but it is not confirmed: {error.title}")
            return verdicts | dict.fromkeys(open_ids, unconfirmed)
        if change.verb is Verb.CANCEL:
            await note_cancelled(cluster, {each: (before[each], after[each]) for each in open_ids})
        verdicts |= {each: result(change, shown[each], before[each], after[each]) for each in open_ids}
        open_ids = [job_id for job_id in open_ids if verdicts[job_id][0] is Effect.UNDER_WAY]
    return verdicts


async def _look(cluster: Cluster, job_ids: Sequence[str]) -> dict[str, list[Job]]:
    jobs = await _queued(cluster.scheduler, job_ids)
    return {
        job_id: [jobs[index] for index in found]
        for job_id, found in records_under(job_ids, [job.id for job in jobs]).items()
    }


async def _queued(scheduler: Scheduler, job_ids: Sequence[str]) -> list[Job]:
    """A change is for what is in the queue, so accounting gets only a moment to tell of what is not."""
    if not isinstance(scheduler, SlowHistory):
        return (await scheduler.describe(*job_ids)).jobs
    jobs = (await scheduler.describe_queued(*job_ids)).jobs
    places = records_under(job_ids, [job.id for job in jobs])
    with suppress(HistoryDown):
        if others := [job_id for job_id in job_ids if not places[job_id]]:
            jobs += (await scheduler.describe_briefly(*others)).jobs
    return jobs
