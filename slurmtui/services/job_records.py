"""The records under some ids: the controller's, and accounting's only where the caller needs more."""

import time
from collections.abc import Collection, Sequence
from enum import Enum

from msgspec.structs import replace

from slurmtui.errors import LinkLost, Unreachable
from slurmtui.model.job import Job, State
from slurmtui.model.job_id import family_of, records_under
from slurmtui.schedulers.base import HistoryDown, Listing
from slurmtui.schedulers.capabilities import SlowHistory
from slurmtui.services.cluster import Cluster
from slurmtui.services.remembering import remembered_ends, with_remembered
from slurmtui.services.runs.expected_tasks import forgotten_tasks, with_every_task


class Need(Enum):
    """How much is needed of a job. What the controller knows of that never waits for accounting."""

    QUEUE = "what of it is in the queue, as for a change"
    STATE = "its state, which for an array is known while any task is active"
    TASKS = "the state of each task"
    FIGURES = "also what accounting adds once it has ended, such as who cancelled it"


async def records_of(cluster: Cluster, job_ids: Sequence[str], need: Need) -> Listing:
    """With what this machine remembers, and a record for each task of the whole arrays among them."""
    try:
        if isinstance(scheduler := cluster.scheduler, SlowHistory):
            return await _controller_first(cluster, scheduler, job_ids, need)
        began = time.time()
        return await _completed(cluster, job_ids, await scheduler.describe(*job_ids), began)
    except LinkLost:
        raise
    except Unreachable as error:
        if ended := await remembered_ends(cluster, job_ids):
            notes = (error.title, "This is the job as it was last seen")
            return Listing(await cluster.runs.with_runs(ended, may_ask=False), notes)
        if isinstance(error, HistoryDown) and (tasks := await _arrays_without_accounting(cluster, job_ids)):
            return Listing(tasks, (error.title,), history_down=True)
        raise


async def _controller_first(
    cluster: Cluster, scheduler: SlowHistory, job_ids: Sequence[str], need: Need
) -> Listing:
    began = time.time()
    queue = await scheduler.describe_queued(*job_ids)
    queued = _ids_in(queue, job_ids)
    known = await _completed(cluster, queued, queue, began, may_ask=False)
    asked = _to_ask_accounting(job_ids, queued, known.jobs, need)
    if not asked:
        return known
    families = set(map(family_of, asked))
    again = [job_id for job_id in job_ids if family_of(job_id) in families]
    # With nothing in the queue, there is nothing that the wait could hold up.
    needed = [job_id for job_id, must_wait in asked.items() if must_wait or not queued]
    is_needed = needed and not await remembered_ends(cluster, needed)
    describe = cluster.scheduler.describe if is_needed else scheduler.describe_briefly
    began = time.time()
    try:
        listing = await describe(*again)
    except HistoryDown as error:
        if not queued:
            raise
        listing = Listing([], (error.title,), history_down=True)
    listing = await _completed(cluster, again, listing, began)
    return _with_others(listing, known, families)


def _ids_in(queue: Listing, job_ids: Sequence[str]) -> list[str]:
    """Returns those of the ids that have a record in the listing, under that id or their own number."""
    numbers = {job.raw_id for job in queue.jobs}
    places = records_under(job_ids, [job.id for job in queue.jobs])
    return [job_id for job_id in job_ids if places[job_id] or job_id in numbers]


def _to_ask_accounting(
    job_ids: Sequence[str], queued: Sequence[str], jobs: Sequence[Job], need: Need
) -> dict[str, bool]:
    """Returns the ids to ask accounting about, each with whether its answer must be waited for."""
    places = records_under(queued, [job.id for job in jobs])
    waits = {
        job_id: _must_wait(need, job_id in places, [jobs[at] for at in places.get(job_id, ())])
        for job_id in job_ids
    }
    return {job_id: must_wait for job_id, must_wait in waits.items() if must_wait is not None}


def _with_others(newer: Listing, older: Listing, families: Collection[str]) -> Listing:
    """Returns the newer listing, which is of these families, with the other jobs of the older one."""
    listed = {job.id for job in newer.jobs}
    others = [job for job in older.jobs if family_of(job.id) not in families and job.id not in listed]
    return replace(newer, jobs=others + newer.jobs, notes=tuple(dict.fromkeys(older.notes + newer.notes)))


def _must_wait(need: Need, is_queued: bool, records: Sequence[Job]) -> bool | None:
    """None if accounting is not needed, and False if it is worth only a moment."""
    if need is Need.QUEUE or not is_queued:
        return None if is_queued else need is not Need.QUEUE
    active = any(job.active for job in records)
    if any(job.state is State.UNKNOWN for job in records) and not (active and need is Need.STATE):
        return True
    # Only an array's submit line tells of tasks that were cancelled before it was first seen.
    return False if not active and (need is Need.FIGURES or any(job.array_id for job in records)) else None


async def _completed(
    cluster: Cluster, job_ids: Sequence[str], listing: Listing, began: float, *, may_ask: bool = True
) -> Listing:
    jobs = await cluster.runs.with_runs(listing.jobs, may_ask=may_ask)
    jobs = await with_remembered(cluster, job_ids, jobs, began)
    # A scheduler that has nothing of an array says nothing of whether the store has all of it.
    partial = listing.partial | (set(job_ids) - {family_of(job.id) for job in listing.jobs})
    return replace(listing, jobs=await with_every_task(cluster, job_ids, jobs, partial, may_ask=may_ask))


async def _arrays_without_accounting(cluster: Cluster, job_ids: Sequence[str]) -> list[Job]:
    """What this machine knows of arrays that have left the queue. Nothing unless it knows of each."""
    arrays = list(dict.fromkeys(map(family_of, job_ids)))
    jobs = await with_remembered(cluster, arrays, [], time.time())
    stored = {job.array_id for job in jobs}
    parts = await cluster.runs.parts_by_id(arrays)
    ours = {array: part for array in arrays if array in parts and (part := parts[array][-1]).array}
    if not all(array in stored or array in ours for array in arrays):
        return []
    jobs = await with_every_task(cluster, arrays, jobs, arrays, may_ask=True)
    return jobs + [
        job for array in ours.keys() - stored for job in await forgotten_tasks(cluster, ours[array])
    ]
