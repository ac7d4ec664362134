"""Finds out which tasks an array has: from its run, its submit line or script, or from seeing it whole."""

import asyncio
import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager

from msgspec.structs import replace

from slurmtui.errors import ConnectionLost, Unreachable
from slurmtui.model import completeness
from slurmtui.model.completeness import as_index_list, indexes_in, indexes_of
from slurmtui.model.job import Job, State
from slurmtui.model.job_id import common_tasks, index_list, parent_id_of, task_ranges
from slurmtui.model.merge import last_moment, outcome_unknown
from slurmtui.model.run import ArrayRecord, Part
from slurmtui.schedulers.base import SubmittedTasks
from slurmtui.schedulers.capabilities import ForgetsTasks
from slurmtui.services.cluster import Cluster

# By then accounting has the submit line of a new array, if it keeps any.
_ACCOUNTED_AFTER = 120

Arrays = Mapping[str, Sequence[Job]]
"""Each array's records, by its id. Each has at least one."""


async def with_every_task(
    cluster: Cluster, job_ids: Sequence[str], jobs: Sequence[Job], partial: Collection[str], *, may_ask: bool
) -> list[Job]:
    """Returns the records, plus those that the whole arrays among `job_ids` lack.

    `may_ask` says whether accounting may be queried.
    """
    by_parent: dict[str, list[Job]] = {}
    for job in jobs:
        by_parent.setdefault(parent_id_of(job.id), []).append(job)
    # An array that was cancelled before any task started can be one record, under its bare id.
    arrays = {
        job_id: (await asyncio.to_thread(completeness.split_by_array, records))[0]
        for job_id in job_ids
        if (records := by_parent.get(job_id)) and any(job.array_id or _never_ran(job) for job in records)
    }
    with_tasks = {array: records for array, records in arrays.items() if any(job.array_id for job in records)}
    partial = {*partial, *await learn_tasks(cluster, with_tasks, partial, may_ask=may_ask)}
    for array, missing in (await missing_tasks(cluster, arrays, with_tasks.keys() & partial)).items():
        by_parent[array] = [job for job in arrays[array] if job.array_id or not missing] + missing
    return [job for records in by_parent.values() for job in records]


def _never_ran(job: Job) -> bool:
    return job.state is State.CANCELLED and job.start is None


async def missing_tasks(
    cluster: Cluster, arrays: Arrays, partial: Collection[str], hints: Mapping[str, str] = {}
) -> dict[str, list[Job]]:
    """Returns, for each array, records for the tasks that it lacks. Asks the cluster nothing.

    `partial` are the arrays whose records are not known to be all that the scheduler ever had. `hints`
    are lists of indexes that an array has at least.
    """
    if not arrays:
        return {}
    parts, known = await _load_stored(cluster, arrays)

    def work() -> dict[str, list[Job]]:
        return {
            array: completeness.missing_tasks(
                records,
                (
                    part.array if (part := parts[array]) else None,
                    record.tasks if (record := known[array]) else None,
                ),
                known[array],
                may_lack_some=array in partial,
                at_least=hints.get(array),
            )
            for array, records in arrays.items()
        }

    # In a thread, as 100,000 tasks would hold up the keyboard.
    missing = await asyncio.to_thread(work)
    with_runs = await cluster.runs.with_runs(
        [job for jobs in missing.values() for job in jobs], may_ask=False
    )
    remaining = iter(with_runs)
    return {array: [next(remaining) for _ in jobs] for array, jobs in missing.items()}


async def yet_to_learn(cluster: Cluster, arrays: Arrays) -> dict[str, ArrayRecord]:
    """Returns the stored or a new record of each array whose tasks no run or earlier lookup has given."""
    parts, known = await _load_stored(cluster, arrays) if arrays else ({}, {})
    return {
        array: known[array] or _new_record(array, records)
        for array, records in arrays.items()
        if not ((part := parts[array]) and part.array) and not ((record := known[array]) and record.is_final)
    }


async def learn_tasks(
    cluster: Cluster, arrays: Arrays, partial: Collection[str], *, may_ask: bool = True
) -> set[str]:
    """Stores which tasks these arrays have, where no run says so and the scheduler may forget.

    Returns the arrays that were asked about, and are to be asked about again.
    """
    if not arrays or not isinstance(scheduler := cluster.scheduler, ForgetsTasks):
        return set()
    known = await yet_to_learn(cluster, arrays)
    # What was seen is enough while it runs, but lacks tasks that were cancelled before the first look.
    asked = {array for array in known if may_ask and not any(job.active for job in arrays[array])}
    submitted = SubmittedTasks(unanswered=asked)
    with _unless_unreachable():
        submitted = await scheduler.submitted_tasks(
            [max(arrays[array], key=_how_recent) for array in sorted(asked)]
        )
    unanswered = submitted.unanswered | {
        array
        for array in submitted.indexes.keys() - submitted.with_line
        if known[array].submit > cluster.host.now() - _ACCOUNTED_AFTER
    }
    whole = known.keys() - partial - unanswered
    forgets_before = math.inf
    if any(
        record.tasks is None and array not in submitted.indexes
        for array, record in known.items()
        if array not in whole
    ):
        with _unless_unreachable():
            forgets_before = cluster.host.now() - await scheduler.keeps_ended_for()

    def learnt(array: str, record: ArrayRecord) -> ArrayRecord:
        tasks = submitted.indexes.get(array)
        # What was learnt before may be from a script that the submit line overrode.
        before = None if array in submitted.with_line else record.tasks
        if not (tasks and indexes_of(arrays[array]) | indexes_in(before) <= indexes_in(tasks)):
            tasks = record.tasks
        if tasks is None and (array in whole or record.submit > forgets_before):
            tasks = as_index_list(arrays[array])
        return replace(record, tasks=tasks, is_final=array in whole and array in asked)

    updates = await asyncio.to_thread(
        lambda: [new for array, record in known.items() if (new := learnt(array, record)) != record]
    )
    if updates:
        await cluster.runs.store.save(arrays={cluster.runs.address.place: updates})
    return unanswered


def _how_recent(job: Job) -> tuple[bool, int]:
    """Returns a sort key in which a task beats a cancelled remainder under the array's bare id."""
    return bool(job.array_id), last_moment(job)


@contextmanager
def _unless_unreachable() -> Iterator[None]:
    try:
        yield
    except ConnectionLost:
        raise
    except Unreachable:
        return


async def note_cancelled(
    cluster: Cluster, records_by_id: Mapping[str, tuple[Sequence[Job], Sequence[Job]]]
) -> None:
    """Stores the waiting tasks that a cancel has made vanish, as Slurm may keep no record of them.

    `records_by_id` has the records of each cancelled id, before and after.
    """
    if not isinstance(cluster.scheduler, ForgetsTasks):
        return
    waiting: dict[str, list[Job]] = {}
    vanished: dict[str, set[int]] = {}
    for job_id, (before, after) in records_by_id.items():
        pending = [job for job in before if job.state is State.PENDING and job.array_id]
        if gone := _tasks_under(job_id, pending) - _tasks_under(job_id, after):
            waiting[parent_id_of(job_id)] = pending
            vanished.setdefault(parent_id_of(job_id), set()).update(gone)
    updates = []
    for array, known in (await _load_stored(cluster, waiting))[1].items():
        record = known or _new_record(array, waiting[array])
        cancelled = index_list(sorted(vanished[array] | indexes_in(record.cancelled)))
        updates.append(replace(record, cancelled=cancelled, cancelled_at=int(cluster.host.now())))
    if updates:
        await cluster.runs.store.save(arrays={cluster.runs.address.place: updates})


async def forgotten_tasks(cluster: Cluster, part: Part) -> list[Job]:
    """Returns placeholder records for a job or an array that is known only from its run."""
    run = (await cluster.runs.store.runs([part.run])).get(part.run)
    sample = Job(
        cluster=cluster.name,
        id=part.job_id,
        name=run.name if run else "",
        state=State.UNKNOWN,
        submit=part.sent_between[0],
        workdir=part.workdir,
        tag=part.job_tag,
    )
    if not part.array:
        return [outcome_unknown(sample)]
    stand_in = completeness.placeholder_record(sample, (), State.UNKNOWN, "")
    return (await missing_tasks(cluster, {part.job_id: [stand_in]}, ()))[part.job_id]


async def _load_stored(
    cluster: Cluster, arrays: Arrays
) -> tuple[dict[str, Part | None], dict[str, ArrayRecord | None]]:
    parts = dict(zip(arrays, await cluster.runs.parts_of([jobs[0] for jobs in arrays.values()]), strict=True))
    known: dict[str, ArrayRecord | None] = dict.fromkeys(arrays)
    for record in await cluster.runs.store.arrays(cluster.runs.address.place, arrays.keys()):
        records, part = arrays[record.job_id], parts[record.job_id]
        is_same_array = (
            record.tag == part.tag
            if part and record.tag
            else record.submit in {job.key[2] for job in records}
        )
        if is_same_array:
            known[record.job_id] = record
    return parts, known


def _tasks_under(job_id: str, records: Sequence[Job]) -> set[int]:
    """Returns only the id's own task indexes, from records that it may share with thousands of others."""
    if not (own := task_ranges(job_id)):
        return indexes_of(records)
    return {
        index
        for job in records
        for indexes in own
        for both in common_tasks(job.id, indexes)
        for index in both
    }


def _new_record(array: str, records: Sequence[Job]) -> ArrayRecord:
    return ArrayRecord(job_id=array, submit=min(job.key[2] or 0 for job in records), tag=records[0].tag)
