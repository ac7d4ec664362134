"""Looks jobs up once, as a command does: from the controller, and from accounting only where needed."""

import asyncio
import time
from collections.abc import Collection, Sequence
from enum import Enum

from msgspec import Struct
from msgspec.structs import replace

from slurmtui.errors import ConnectionLost, NotFound, SlurmtuiError, Unreachable, UsageError
from slurmtui.model.job import Job, State
from slurmtui.model.job_id import (
    array_of,
    count_tasks,
    is_task_group,
    natural_order,
    parent_id_of,
    records_under,
    split_cluster,
    task_index,
    task_ranges,
)
from slurmtui.model.job_identity import is_same_job
from slurmtui.model.job_report import summarise
from slurmtui.model.merge import outcome_unknown
from slurmtui.model.snapshot import Health, Snapshot
from slurmtui.schedulers.base import HistoryDown, Listing
from slurmtui.schedulers.capabilities import SlowHistory
from slurmtui.services.cluster import Cluster
from slurmtui.services.jobs.cache import JobCache
from slurmtui.services.jobs.expected_tasks import forgotten_tasks, with_every_task
from slurmtui.services.jobs.history import HistoryReader
from slurmtui.services.jobs.store_sync import QueueWriter, merge_with_store, stored_ends
from slurmtui.services.jobs.whole_arrays import WholeArrays
from slurmtui.services.workspace import Workspace


class Need(Enum):
    """How much is needed of a job. What the controller knows of that never waits for accounting."""

    QUEUE = "what of it is in the queue, as for a change"
    STATE = "its state, which for an array is known while any task is active"
    TASKS = "the state of each task"
    FIGURES = "also what accounting adds once it has ended, such as who cancelled it"


async def records_of(cluster: Cluster, job_ids: Sequence[str], need: Need) -> Listing:
    """Returns the records under these ids, with stored ones and one for each task of a whole array."""
    try:
        if isinstance(scheduler := cluster.scheduler, SlowHistory):
            return await _controller_first(cluster, scheduler, job_ids, need)
        began = time.time()
        return await _completed(cluster, job_ids, await scheduler.describe(*job_ids), began)
    except ConnectionLost:
        raise
    except Unreachable as error:
        if ended := await stored_ends(cluster, job_ids):
            notes = (error.title, "This is the job as it was last seen")
            return Listing(await cluster.runs.with_runs(ended, may_ask=False), notes)
        if isinstance(error, HistoryDown) and (tasks := await _arrays_without_accounting(cluster, job_ids)):
            return Listing(tasks, (error.title,), history_down=True)
        raise


async def _controller_first(
    cluster: Cluster, scheduler: SlowHistory, job_ids: Sequence[str], need: Need
) -> Listing:
    began = time.time()
    await cluster.runs.records.prefetch()
    queue = await scheduler.describe_queued(*job_ids)
    queued = _ids_in(queue, job_ids)
    known = await _completed(cluster, queued, queue, began, may_ask=False)
    asked = _to_ask_accounting(job_ids, queued, known.jobs, need)
    if not asked:
        return known
    parent_ids = set(map(parent_id_of, asked))
    again = [job_id for job_id in job_ids if parent_id_of(job_id) in parent_ids]
    # With nothing in the queue, there is nothing that the wait could hold up.
    needed = [job_id for job_id, must_wait in asked.items() if must_wait or not queued]
    is_needed = needed and not await stored_ends(cluster, needed)
    describe = cluster.scheduler.describe if is_needed else scheduler.describe_briefly
    began = time.time()
    try:
        listing = await describe(*again)
    except HistoryDown as error:
        if not queued:
            raise
        listing = Listing([], (error.title,), history_down=True)
    listing = await _completed(cluster, again, listing, began)
    return _with_others(listing, known, parent_ids)


def _ids_in(queue: Listing, job_ids: Sequence[str]) -> list[str]:
    """Returns those of the ids that have a record in the listing, under that id or their own number."""
    numbers = {job.raw_id for job in queue.jobs}
    positions = records_under(job_ids, [job.id for job in queue.jobs])
    return [job_id for job_id in job_ids if positions[job_id] or job_id in numbers]


def _to_ask_accounting(
    job_ids: Sequence[str], queued: Sequence[str], jobs: Sequence[Job], need: Need
) -> dict[str, bool]:
    """Returns the ids to ask accounting about, each with whether its answer must be waited for."""
    positions = records_under(queued, [job.id for job in jobs])
    waits = {
        job_id: _must_wait(need, job_id in positions, [jobs[at] for at in positions.get(job_id, ())])
        for job_id in job_ids
    }
    return {job_id: must_wait for job_id, must_wait in waits.items() if must_wait is not None}


def _with_others(newer: Listing, older: Listing, parent_ids: Collection[str]) -> Listing:
    """Returns the newer listing, which is of these parent ids, with the other jobs of the older one."""
    listed = {job.id for job in newer.jobs}
    others = [job for job in older.jobs if parent_id_of(job.id) not in parent_ids and job.id not in listed]
    return replace(newer, jobs=others + newer.jobs, notes=tuple(dict.fromkeys(older.notes + newer.notes)))


def _must_wait(need: Need, is_queued: bool, records: Sequence[Job]) -> bool | None:
    """Whether to wait for accounting: None if it is not needed, and False if it is worth only a moment."""
    if need is Need.QUEUE or not is_queued:
        return None if is_queued else need is not Need.QUEUE
    active = any(job.active for job in records)
    if any(job.state is State.UNKNOWN for job in records) and not (active and need is Need.STATE):
        return True
    if need is Need.TASKS and _may_hide_requeued_tasks(records):
        return False
    # Only an array's submit line tells of tasks that were cancelled before it was first seen.
    return False if not active and (need is Need.FIGURES or any(job.array_id for job in records)) else None


def _may_hide_requeued_tasks(records: Sequence[Job]) -> bool:
    """Whether a waiting range begins below a task that has started. Only accounting sets those apart."""
    last = max((task_index(job.id) or 0 for job in records if job.start), default=0)
    waiting = (job for job in records if job.state is State.PENDING and is_task_group(job.id))
    return any(tasks.start < last for job in waiting for tasks in task_ranges(job.id))


async def _completed(
    cluster: Cluster, job_ids: Sequence[str], listing: Listing, began: float, *, may_ask: bool = True
) -> Listing:
    """Returns the listing with what the runs and the store add, and a record for every task."""
    jobs = await cluster.runs.with_runs(listing.jobs, may_ask=may_ask)
    jobs = await merge_with_store(cluster, job_ids, jobs, began)
    # A scheduler that has nothing of an array says nothing of whether the store has all of it.
    partial = listing.partial | (set(job_ids) - {parent_id_of(job.id) for job in listing.jobs})
    return replace(listing, jobs=await with_every_task(cluster, job_ids, jobs, partial, may_ask=may_ask))


async def _arrays_without_accounting(cluster: Cluster, job_ids: Sequence[str]) -> list[Job]:
    """Returns what this machine knows of arrays that have left the queue, or nothing unless it knows each."""
    arrays = list(dict.fromkeys(map(parent_id_of, job_ids)))
    jobs = await merge_with_store(cluster, arrays, [], time.time())
    stored = {job.array_id for job in jobs}
    parts = await cluster.runs.parts_by_id(arrays)
    ours = {array: part for array in arrays if array in parts and (part := parts[array][-1]).array}
    if not all(array in stored or array in ours for array in arrays):
        return []
    jobs = await with_every_task(cluster, arrays, jobs, arrays, may_ask=True)
    return jobs + [
        job for array in ours.keys() - stored for job in await forgotten_tasks(cluster, ours[array])
    ]


class ResolvedJob(Struct, frozen=True):
    """What an id stands for just now: one job, or the records of an array."""

    cluster: Cluster
    job_id: str
    records: Sequence[Job]
    notes: tuple[str, ...] = ()
    history_down: bool = False

    @property
    def summary(self) -> Job:
        return summarise(self.job_id, self.records)

    @property
    def tasks(self) -> Sequence[Job]:
        """The records, unless it is one job alone."""
        return () if self.summary is self.records[0] else self.records

    @property
    def active(self) -> bool:
        return any(job.active for job in self.records)

    def is_still(self, earlier: "ResolvedJob") -> bool:
        """Whether its id means the job that it meant at an earlier look."""
        return any(is_same_job(job, earlier.records[0]) for job in self.records)

    def after_vanishing(self) -> "ResolvedJob":
        """Returns a copy in which the active records have an unknown outcome."""
        return replace(
            self,
            history_down=False,
            records=[outcome_unknown(job) if job.active else job for job in self.records],
        )


async def take_snapshot(cluster: Cluster, window: int, *, with_commands: bool = True) -> Snapshot:
    """Returns the cluster's jobs now. It never raises, so a cluster that fails costs the others nothing.

    Without `with_commands`, it does not ask accounting for the arguments that the queue leaves out.
    """
    cache = JobCache(awaits_commands=with_commands)
    history = HistoryReader(cluster, cache)
    arrays = WholeArrays(cluster, cache, history)
    try:
        await cluster.connect()
        if isinstance(scheduler := cluster.scheduler, SlowHistory):
            scheduler.expect_history()
        await history.load(window)
        # History first, so that the queue has the last word on every job in it.
        await history.catch_up_unless_it_hangs(window)
        began = time.time()
        live = await cluster.list_jobs()
        vanished = cache.enter_queue(live.jobs)
        await QueueWriter(cluster.store).write([*vanished, *live.jobs], began, cluster.host.clock_ahead)
        await arrays.account_for_tasks(window)
        if history.may_ask:
            await history.look_up_awaited()
        await arrays.learn()
        await arrays.account_for_tasks(window)
    except SlurmtuiError as error:
        return Snapshot(cluster.name, Health.RETRYING, error=error)
    jobs = _listed(cache, history.now() - window)
    return Snapshot(cluster.name, Health.LIVE, jobs, time.time(), notes=live.notes + history.notes)


async def load_snapshot(cluster: Cluster, window: int) -> Snapshot:
    """Returns a snapshot from the store alone, with no login."""
    cache = JobCache()
    history = HistoryReader(cluster, cache)
    await history.load(window)
    await WholeArrays(cluster, cache, history).account_for_tasks(window)
    jobs = _listed(cache, history.now() - window)
    return Snapshot(cluster.name, jobs=jobs, polled_at=history.polled_at, remembered=True)


def _listed(cache: JobCache, since: float) -> tuple[Job, ...]:
    return tuple(job for job in cache.jobs if (job.end is None or job.end >= since) and job.task_count)


async def describe(cluster: Cluster, job_id: str, need: Need = Need.TASKS) -> ResolvedJob:
    (answer,) = await describe_each(cluster, [job_id], need)
    if isinstance(answer, NotFound):
        raise answer
    return answer


async def describe_each(
    cluster: Cluster, job_ids: Sequence[str], need: Need = Need.TASKS
) -> list[ResolvedJob | NotFound]:
    """Looks up all the ids with one round of scheduler calls.

    Every task that an id stands for has a record.
    """
    await cluster.connect()
    return await describe_connected(cluster, job_ids, need)


async def describe_connected(
    cluster: Cluster, job_ids: Sequence[str], need: Need = Need.TASKS
) -> list[ResolvedJob | NotFound]:
    """Looks up the ids as `describe_each` does, but never logs in."""
    listing = await records_of(cluster, job_ids, need)
    answers = _resolve(cluster, job_ids, listing)
    # Only the whole array tells whether a task that has no record ever existed.
    if short := [
        job_id for job_id, answer in zip(job_ids, answers, strict=True) if _lacks_tasks(job_id, answer)
    ]:
        whole = await records_of(cluster, list(dict.fromkeys(map(parent_id_of, short))), need)
        better = dict(zip(short, _resolve(cluster, short, whole), strict=True))
        answers = [better.get(job_id, answer) for job_id, answer in zip(job_ids, answers, strict=True)]
    return answers


def _lacks_tasks(job_id: str, answer: ResolvedJob | NotFound) -> bool:
    if not array_of(job_id):
        return False
    return isinstance(answer, NotFound) or sum(job.task_count for job in answer.records) < count_tasks(job_id)


def _resolve(cluster: Cluster, job_ids: Sequence[str], listing: Listing) -> list[ResolvedJob | NotFound]:
    jobs = sorted(listing.jobs, key=lambda job: (not job.task_count, natural_order(job.id)))
    positions = records_under(job_ids, [job.id for job in jobs])
    others = {parent_id_of(job.id): job for job in jobs if not job.task_count}
    answers: list[ResolvedJob | NotFound] = []
    for job_id in job_ids:
        if records := [jobs[index] for index in positions[job_id]]:
            resolved = ResolvedJob(cluster, job_id, records, listing.notes, listing.history_down)
            if parent_id_of(job_id) in others and _lacks_tasks(job_id, resolved):
                resolved = replace(resolved, records=[*records, others[parent_id_of(job_id)]])
            answers.append(resolved)
        elif task := next((job for job in jobs if job.raw_id == job_id), None):
            # Known by its own number, as in a log's name.
            answers.append(ResolvedJob(cluster, task.id, [task], listing.notes, listing.history_down))
        else:
            hint = f"`slurmtui jobs -c {cluster.name}` lists the jobs there."
            answers.append(NotFound(f"{cluster.name} has no job {job_id}", "\n".join(listing.notes), hint))
    return answers


def all_found(answers: Sequence[ResolvedJob | SlurmtuiError]) -> list[ResolvedJob]:
    """Returns the jobs, or raises the first error among the answers."""
    if missing := next((answer for answer in answers if isinstance(answer, SlurmtuiError)), None):
        raise missing
    return [answer for answer in answers if isinstance(answer, ResolvedJob)]


async def find_job(workspace: Workspace, reference: str, need: Need = Need.TASKS) -> ResolvedJob:
    (answer,) = await find_jobs(workspace, [reference], need)
    if isinstance(answer, SlurmtuiError):
        raise answer
    return answer


async def find_jobs(
    workspace: Workspace, references: Sequence[str], need: Need = Need.TASKS
) -> list[ResolvedJob | SlurmtuiError]:
    """Returns a job or an error for each reference: `cluster:id`, or a bare id that only one cluster has."""
    wanted = [
        ([workspace.cluster(name)] if name else workspace.require_clusters(), job_id)
        for name, job_id in map(split_reference, references)
    ]
    answers: dict[tuple[Cluster, str], ResolvedJob | SlurmtuiError] = {}

    async def ask(cluster: Cluster) -> None:
        keys = [(cluster, job_id) for clusters, job_id in wanted if cluster in clusters]
        try:
            answers.update(
                zip(keys, await describe_each(cluster, [job_id for _, job_id in keys], need), strict=True)
            )
        except SlurmtuiError as error:
            answers.update(dict.fromkeys(keys, error))

    await asyncio.gather(*map(ask, {cluster for clusters, _ in wanted for cluster in clusters}))
    return [
        _only_one(job_id, [answers[cluster, job_id] for cluster in clusters]) for clusters, job_id in wanted
    ]


def _only_one(job_id: str, answers: Sequence[ResolvedJob | SlurmtuiError]) -> ResolvedJob | SlurmtuiError:
    if len(answers) == 1:
        return answers[0]
    found = [answer for answer in answers if isinstance(answer, ResolvedJob)]
    if len(found) > 1:
        choices = " or ".join(f"{resolved.cluster.name}:{job_id}" for resolved in found)
        return UsageError(f"More than one cluster has a job {job_id}", hint=f"Name one: {choices}")
    # A cluster that could not be asked may have the job too, and it may be the one that is meant.
    for error in answers:
        if isinstance(error, SlurmtuiError) and not isinstance(error, NotFound):
            instead = (
                f"\nIf you mean the job on {found[0].cluster.name}, say {found[0].summary.ref}"
                if found
                else ""
            )
            return type(error)(error.title, error.detail, error.hint + instead)
    return (
        found[0]
        if found
        else NotFound(f"There is no job {job_id} on any cluster", hint="`slurmtui jobs` lists yours.")
    )


def split_reference(reference: str) -> tuple[str, str]:
    """Returns the cluster's name, which may be empty, and the job's id."""
    name, job_id = split_cluster(reference)
    if not job_id:
        raise UsageError(f"{reference!r} is not a job id", hint="Give cluster:id, such as alpha:48213.")
    return name, job_id
