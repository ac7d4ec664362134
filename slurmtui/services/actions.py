"""Changing jobs, and finding out what that did. However many they are, it takes a few scheduler calls."""

import asyncio
from collections.abc import Sequence

from slurmtui.errors import ActionFailed, SlurmtuiError, Unreachable
from slurmtui.model.change import Change, Verb
from slurmtui.model.effects import obstacle, result
from slurmtui.model.job import Job
from slurmtui.model.job_id import records_under
from slurmtui.model.outcome import Effect, Outcome
from slurmtui.services.cluster import Cluster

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
    if sent := [job.id for job in shown if job.id not in verdicts]:
        try:
            refusals = await cluster.scheduler.change(change, sent)
        except Unreachable as error:
            verdicts |= dict.fromkeys(sent, (Effect.FAILED, f"may or may not have changed: {error.title}"))
        else:
            verdicts |= {job_id: (Effect.FAILED, f"was refused: {why}") for job_id, why in refusals.items()}
            accepted = {job_id: before[job_id] for job_id in sent if job_id not in refusals}
            verdicts |= await _confirm(cluster, change, accepted)
    return [Outcome(job.ref, *verdicts[job.id]) for job in shown]


async def _confirm(
    cluster: Cluster, change: Change, before: dict[str, list[Job]]
) -> dict[str, tuple[Effect, str]]:
    verdicts: dict[str, tuple[Effect, str]] = {}
    open_ids = list(before)
    for pause in _PAUSES_BEFORE_LOOKING:
        if not open_ids:
            break
        await asyncio.sleep(pause)
        try:
            after = await _look(cluster, open_ids)
        except SlurmtuiError as error:
            unconfirmed = (Effect.UNDER_WAY, f"was sent the change, but it is not confirmed: {error.title}")
            return verdicts | dict.fromkeys(open_ids, unconfirmed)
        verdicts |= {job_id: result(change, before[job_id], after[job_id]) for job_id in open_ids}
        open_ids = [job_id for job_id in open_ids if verdicts[job_id][0] is Effect.UNDER_WAY]
    return verdicts


async def _look(cluster: Cluster, job_ids: Sequence[str]) -> dict[str, list[Job]]:
    jobs = (await cluster.scheduler.describe(*job_ids)).jobs
    return {
        job_id: [jobs[index] for index in found]
        for job_id, found in records_under(job_ids, [job.id for job in jobs]).items()
    }
