"""Finds the attempts at a run's tasks, which can be in several jobs on several clusters.

A task is known by its number in the run. A job that is no array is one task, whose number is None.
"""

import asyncio
from collections.abc import Collection, Sequence
from contextlib import suppress

from msgspec import Struct
from msgspec.structs import replace

from slurmtui.base.text import counted
from slurmtui.errors import ActionFailed, NotFound, SlurmtuiError
from slurmtui.model.completeness import as_index_list
from slurmtui.model.job import Job, State, combined_state
from slurmtui.model.job_id import group_id, in_array, parent_id_of, task_id, task_ranges
from slurmtui.model.job_report import count_states, format_state_counts
from slurmtui.model.run import UNTAGGED, Part, Run, SubmitState, latest_attempts
from slurmtui.model.run_record import ANOTHER_CLUSTER
from slurmtui.services.cluster import Cluster, cluster_of
from slurmtui.services.jobs.arrays import part_in
from slurmtui.services.jobs.lookup import ResolvedJob, describe
from slurmtui.services.jobs.requeues import earlier_attempts
from slurmtui.services.run_progress import describe_parts
from slurmtui.services.workspace import Workspace


class LatestAttempts(Struct, frozen=True):
    """The latest attempt at each of some tasks."""

    jobs: list[ResolvedJob]
    """The jobs that hold them, oldest first. Each has only the records of those attempts."""
    unknown: list[ActionFailed] = []
    """Why the latest attempt at the other tasks is not known."""

    def complete(self) -> list[ResolvedJob]:
        """Returns the jobs, or raises unless every task is accounted for."""
        if self.unknown:
            raise self.unknown[0]
        return self.jobs


async def find_latest(workspace: Workspace, named: ResolvedJob, *, whole_run: bool = True) -> LatestAttempts:
    """Returns the latest attempt at each task that is named. A job of no run is its own latest attempt.

    With `whole_run`, the id of a whole job or array stands for every task of its run.
    """
    if not (found := await _parts_beside(named)):
        return LatestAttempts([named])
    own, parts = found
    if parts == [own]:
        return LatestAttempts([named])
    numbers = _numbers_named(named, own, whole_run)
    wanted = _latest_by_part(parts, numbers)
    answers = await asyncio.gather(
        *(_look_up(workspace, part, named if part == own else None) for part in wanted)
    )
    latest = LatestAttempts([], _unsent(named, own, parts, numbers))
    for (part, indexes), answer in zip(wanted.items(), answers, strict=True):
        if isinstance(answer, SlurmtuiError):
            title = f"The run of {named.summary.ref} also has {counted(len(indexes), 'task')} in {part.ref}"
            hint = f"Try again once that can be read, or name the tasks to take, as in {_tasks_ref(own)}."
            latest.unknown.append(ActionFailed(title, answer.title, hint))
        elif records := _records_at(answer, part, indexes, parts):
            some = group_id(part.job_id, sorted(index or 0 for index in indexes))
            job_id = some if in_array(named.job_id) and part.array else answer.job_id
            latest.jobs.append(replace(answer, job_id=job_id, records=records))
    return latest


async def find_attempts(workspace: Workspace, named: ResolvedJob, *, is_whole: bool = True) -> list[Job]:
    """Returns a record of each job that was an attempt at the named task, oldest first.

    For a whole array these are the arrays that have any of its tasks. What cannot be read is UNKNOWN, and
    its `note` says why. Requeues are attempts within one of these jobs. Unless `named` `is_whole`, with all
    its records, it is looked up too.
    """
    if not (found := await _parts_beside(named)):
        return [named.summary]
    own, parts = found
    numbers = _numbers_named(named, own, whole_run=False)
    asks_again = not is_whole and any(part.is_rerun for part in parts)

    async def attempt(part: Part, indexes: Collection[int | None]) -> Job:
        some = sorted(index for index in indexes if index is not None) if in_array(named.job_id) else []
        job_id = task_id(part.job_id, some[0]) if len(some) == 1 else group_id(part.job_id, some)
        job_id = job_id if some else part.job_id
        answer = await _look_up(workspace, part, None, job_id) if part != own or asks_again else named
        if isinstance(answer, ResolvedJob):
            return answer.summary
        name = named.records[0].name
        return Job(cluster=part.cluster, id=job_id, name=name, state=State.UNKNOWN, note=answer.title)

    shared = ((part, _latest_by_part([part], numbers).get(part)) for part in parts)
    return await asyncio.gather(
        *(attempt(part, indexes or ()) for part, indexes in shared if indexes or part == own)
    )


async def attempt_history(
    workspace: Workspace, named: ResolvedJob, *, is_whole: bool = True
) -> tuple[list[Job], list[str]]:
    """Returns the attempts that `find_attempts` does and their requeues, with notes on what is not known."""
    try:
        jobs, notes = await find_attempts(workspace, named, is_whole=is_whole), []
    except ActionFailed as error:
        jobs, notes = [named.summary], [error.title]
    earlier: dict[str, list[Job]] = {}
    # An array is not requeued as a whole.
    single = [] if named.tasks else [job for job in jobs if job.state is not State.UNKNOWN]
    for name in dict.fromkeys(job.cluster for job in single):
        try:
            found = await earlier_attempts(
                workspace.cluster(name), [job for job in single if job.cluster == name]
            )
            earlier |= {f"{name}:{job_id}": before for job_id, before in found.items()}
        except SlurmtuiError as error:
            notes.append(f"Attempts before a requeue may be missing: {error.title}")
    for job in jobs if not notes else ():
        if job in single and (lost := (job.restarts or 0) - len(earlier.get(job.ref, ()))) > 0:
            notes.append(f"{job.ref} has no record of {counted(lost, 'earlier attempt')}")
    return [attempt for job in jobs for attempt in (*earlier.get(job.ref, ()), job)], notes


async def find_whole_sweep(workspace: Workspace, named: ResolvedJob) -> list[ResolvedJob]:
    """Returns the named array, and the newest whole one for each other share of its sweep.

    It returns the named one alone if any of the others cannot be read.
    """
    found = None if in_array(named.job_id) else await _parts_beside(named)
    if not found or not found[0].share:
        return [named]
    own, parts = found
    sizes = {part.share: part.task_count for part in parts if not part.is_rerun}
    whole = {
        part.share: part
        for part in parts
        if part.sent is SubmitState.ACCEPTED and part.task_count == sizes.get(part.share)
    }
    others = [part for share, part in whole.items() if share != own.share]
    if own.task_count != sizes.get(own.share) or whole.keys() != sizes.keys():
        return [named]
    answers = await asyncio.gather(*(_look_up(workspace, part, None) for part in others))
    jobs = [answer for answer in answers if isinstance(answer, ResolvedJob)]
    return [named, *jobs] if len(jobs) == len(others) else [named]


async def run_outcome(workspace: Workspace, named: ResolvedJob) -> tuple[State, str]:
    """Returns the state of the job's run by each task's latest attempt, and a sentence on it.

    The sentence is empty if the job is all of its run. For a task, the run is only that task's attempts.
    """
    try:
        latest = await find_latest(workspace, named)
    except ActionFailed:
        return State.UNKNOWN, ""
    records = [record for job in latest.jobs for record in job.records]
    if not latest.unknown and [job.summary.ref for job in latest.jobs] == [named.summary.ref]:
        return named.summary.state, ""
    if latest.unknown or not records:
        why = f": {latest.unknown[0].title}" if latest.unknown else ""
        return State.UNKNOWN, f"The state of its whole run is not known{why}"
    state = combined_state(records)
    if len(records) == 1 and records[0].task_count == 1:
        return state, f"Its latest attempt, {records[0].ref}, is {state}"
    counts = format_state_counts(count_states(records))
    return state, f"Its run is {state}, by each task's latest attempt: {counts}"


async def later_attempt(cluster: Cluster, job: Job) -> list[str]:
    """Returns a sentence if this job or task has been rerun since. It asks the scheduler nothing."""
    (own,) = await cluster.runs.parts_of([job])
    if not own or (own.array and job.task is None):
        return []
    latest = latest_attempts(await cluster.runs.store.parts_of(own.run) or ())
    part, index = latest.get(job.task, (own, None))
    if part.tag == own.tag:
        return []
    job_id = part.job_id if index is None else task_id(part.job_id, index)
    return [f"{job.ref} has been rerun. Its latest attempt is {part.cluster}:{job_id}"]


async def adopt(cluster: Cluster, job: Job) -> tuple[Run, Part]:
    """Returns a run for a job that was submitted elsewhere, with that job as its first part."""
    job_id, records, array = parent_id_of(job.id), [job], None
    with suppress(SlurmtuiError):
        whole = await describe(cluster, job_id)
        if whole.is_still(ResolvedJob(cluster, job.id, [job])):
            records = list(whole.records)
            array = as_index_list(records) if all(each.task_count for each in records) else None
    first, last = min(each.key[2] or 0 for each in records), max(each.submit or 0 for each in records)
    address = cluster.runs.address
    # Not random, so that two reruns at once make one run.
    tag = f"{UNTAGGED}{address.place}-{job_id}-{first}"
    part = Part(
        tag=tag,
        run=tag,
        submit=tag,
        cluster=cluster.name,
        identity=address.identity,
        place=address.place,
        workdir=job.workdir or "",
        array=array or None,
        sent=SubmitState.ACCEPTED,
        sent_between=(first, last),
        job_id=job_id,
        uid=job.uid,
    )
    return Run(tag=tag, name=job.name, created_at=first), part


async def rest_of_sweeps(workspace: Workspace, jobs: Sequence[Job]) -> list[str]:
    """Returns a sentence for each sweep of which these whole arrays leave out a part."""
    named = await _parts_by_submit(workspace, jobs)
    sentences = []
    for (run, submit), parts in named.items():
        all_parts = [part for part in await workspace.runs.parts_of(run) or () if part.submit == submit]
        if rest := [part for part in all_parts if part.tag not in {own.tag for own in parts}]:
            count, total = (sum(part.task_count for part in group) for group in (parts, all_parts))
            refs, has = ", ".join(part.ref for part in parts), "has" if len(parts) == 1 else "have"
            sentences.append(
                f"{refs} {has} {count:,} of the {total:,} tasks of a sweep. The rest: {describe_parts(rest)}"
            )
    return sentences


async def _parts_by_submit(workspace: Workspace, jobs: Sequence[Job]) -> dict[tuple[str, str], list[Part]]:
    """Returns the parts of sweeps that these whole arrays are, by the tags of their run and their submit."""
    named: dict[tuple[str, str], list[Part]] = {}
    for name in dict.fromkeys(job.cluster for job in jobs):
        own = [job for job in jobs if job.cluster == name and job.id == parent_id_of(job.id)]
        for part in await workspace.cluster(name).runs.parts_of(own):
            if part and part.share:
                named.setdefault((part.run, part.submit), []).append(part)
    return named


async def _parts_beside(named: ResolvedJob) -> tuple[Part, list[Part]] | None:
    """Returns the job's part and all the parts of its run, or None if it has no run."""
    runs = named.cluster.runs
    if not (own := next(filter(None, await runs.parts_of(named.records)), None)):
        return None
    if (parts := await runs.store.parts_of(own.run)) is None:
        raise ActionFailed(
            f"The run of {named.summary.ref} cannot be read, so its attempts are not known",
            f"Its record in {runs.store.database.path} is damaged.",
        )
    return next((part for part in parts if part.tag == own.tag), own), parts


def _numbers_named(named: ResolvedJob, own: Part, whole_run: bool) -> set[int | None] | None:
    """Returns the numbers of the tasks that the id stands for, or None for all of its run's."""
    if in_array(named.job_id):
        return {own.number_of(index) for span in task_ranges(named.job_id) for index in span}
    return None if whole_run or not own.array else set(map(own.number_of, own.tasks))


def _latest_by_part(parts: Sequence[Part], numbers: set[int | None] | None) -> dict[Part, list[int | None]]:
    """Returns the indexes at which each part is the latest attempt at one of these tasks, oldest first."""
    indexes: dict[str, list[int | None]] = {}
    for number, (part, index) in latest_attempts(parts).items():
        # An array whose tasks are not known may have any of them.
        if numbers is None or number in numbers or number is None:
            indexes.setdefault(part.tag, []).append(index)
    return {part: indexes[part.tag] for part in parts if part.tag in indexes}


def _records_at(
    job: ResolvedJob, part: Part, indexes: Collection[int | None], parts: Sequence[Part]
) -> list[Job]:
    if part.array:
        wanted = group_id(part.job_id, sorted(index or 0 for index in indexes))
        return [record for each in job.records if (record := part_in(each, wanted))]
    rerun = group_id(part.job_id, sorted(number for number in latest_attempts(parts) if number is not None))
    return [record for each in job.records if (record := part_in(each, rerun, inverse=True))]


def _unsent(
    named: ResolvedJob, own: Part, parts: Sequence[Part], numbers: set[int | None] | None
) -> list[ActionFailed]:
    """Returns an error for tasks that were never submitted, and one for a rerun that may have been."""
    unsent = [
        part
        for part in parts
        if part.sent is not SubmitState.ACCEPTED
        and (numbers is None or not numbers.isdisjoint(map(part.number_of, part.tasks)))
    ]
    errors = []
    if first := [part for part in unsent if not part.is_rerun]:
        hint = f"Submit it again, or name its tasks to take only those, as in {_tasks_ref(own)}."
        title = f"The sweep of {named.summary.ref} is incomplete: {describe_parts(first)}"
        errors.append(ActionFailed(title, hint=hint))
    if reruns := [part for part in unsent if part.is_rerun and part.sent is SubmitState.UNCERTAIN]:
        title = f"A rerun of {named.summary.ref} has {describe_parts(reruns)}"
        errors.append(RerunInDoubt(title, hint=f"Try again once {reruns[0].cluster} can say whether it was."))
    return errors


class RerunInDoubt(ActionFailed):
    """A rerun's submit was interrupted, and it is not yet known whether it made a job."""


async def _look_up(
    workspace: Workspace, part: Part, known: ResolvedJob | None, job_id: str = ""
) -> ResolvedJob | SlurmtuiError:
    """Returns the part's job, or some tasks of it, or else why that cannot be read."""
    if known:
        return known
    cluster = cluster_of(part, [*map(workspace.cluster, workspace.config.clusters), *workspace.clusters])
    if part.place == ANOTHER_CLUSTER:
        return NotFound("Another machine sent it to a cluster whose jobs have not been listed on this one")
    if cluster is None:
        return NotFound(f"{part.cluster} is not in the config, or points elsewhere now")
    try:
        found = await describe(cluster, job_id or part.job_id)
    except SlurmtuiError as error:
        return error
    is_ours = any(map(part.made, found.records))
    return found if is_ours else NotFound(f"The id of {part.ref} now belongs to another job")


def _tasks_ref(part: Part) -> str:
    return f"'{part.cluster}:{group_id(part.job_id, part.indexes or [0])}'"
