"""Whether a ranking would cover every task, and what is said of the tasks that have no value in it."""

import math
import shlex
from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import chain

from slurmtui.base.text import counted, first_few
from slurmtui.errors import ActionFailed, NotFound
from slurmtui.model.job import Job, State
from slurmtui.model.job_id import group_id, in_array, natural_order, parent_id_of, short_id, task_ranges
from slurmtui.services.jobs.arrays import is_shared, joined_id, part_in
from slurmtui.services.jobs.lookup import ResolvedJob
from slurmtui.services.logs.locate import NoLogFolder, NoOutputYet
from slurmtui.services.metrics.collector import MetricsCollector
from slurmtui.services.metrics.reader import MetricsReader
from slurmtui.services.metrics.series import MOST_NAMES
from slurmtui.services.runs.attempts import LatestAttempts, find_latest
from slurmtui.services.workspace import Workspace

_MOST_NAMED = 5
_LONGEST_HINT = 200


async def latest_of_each_task(
    workspace: Workspace, named: Sequence[ResolvedJob], *, whole_runs: bool = True, as_named: bool = False
) -> tuple[list[list[Job]], list[str]]:
    """Returns the latest attempt at each named task, once, by job. Also a note on jobs that this added.

    With `whole_runs`, a whole job stands for its whole run. With `as_named`, only the named attempts count.
    Raises unless every task is accounted for.
    """
    found: dict[str, list[Job]] = {}
    covered: set[str] = set()
    for resolved in (each for each in named if _array_ref(each.records[0]) not in covered):
        latest = (
            LatestAttempts([resolved])
            if as_named
            else await find_latest(workspace, resolved, whole_run=whole_runs)
        )
        for each in latest.complete():
            # A record of pending tasks can hold more than were named.
            own = [part_in(job, each.job_id) if in_array(each.job_id) else job for job in each.records]
            ref = _array_ref(each.records[0])
            found[ref] = _with_the_others(found.get(ref, []), [job for job in own if job])
            covered |= {ref} if whole_runs and not in_array(resolved.job_id) else set()
    asked = {_array_ref(resolved.records[0]) for resolved in named}
    others = ", ".join(first_few([ref for ref in found if ref not in asked], _MOST_NAMED))
    notes = [f"Each task counts by its latest attempt in the run. Included {others}"] if others else []
    jobs = list(chain.from_iterable(found.values()))
    if not as_named:
        await _refuse_a_rerun_that_never_ran(workspace, jobs)
    return _by_job(without_earlier_attempts(jobs) if as_named else jobs), notes


def _by_job(jobs: Sequence[Job]) -> list[list[Job]]:
    by_ref: dict[str, list[Job]] = {}
    for job in jobs:
        by_ref.setdefault(_array_ref(job), []).append(job)
    return list(by_ref.values())


async def _refuse_a_rerun_that_never_ran(workspace: Workspace, jobs: Sequence[Job]) -> None:
    """Raises with the way to the earlier attempts, if these are a rerun that was cancelled in the queue."""
    if not jobs or any(job.start or job.state is not State.CANCELLED for job in jobs):
        return
    (own,) = await workspace.cluster(jobs[0].cluster).runs.parts_of(jobs[:1])
    if own and own.is_rerun:
        parts = await workspace.runs.parts_of(own.run) or ()
        refs = " ".join(part.ref for part in parts if part.job_id and part.submit != own.submit)
        raise NotFound(
            f"The latest attempt, {own.ref}, was cancelled before it started",
            hint=f"For the attempts before it: slurmtui metrics {refs} --as-named",
        )


def without_earlier_attempts(jobs: Sequence[Job]) -> Sequence[Job]:
    """Returns the records without those of tasks that a later job among them, of the same run, has too."""
    by_job: dict[tuple[str, object], dict[str, list[Job]]] = {}
    for job in jobs:
        if job.run:
            tasks = (job.run, job.sweep and job.sweep.share)
            by_job.setdefault(tasks, {}).setdefault(_array_ref(job), []).append(job)
    if all(len(attempts) == 1 for attempts in by_job.values()):
        return jobs
    kept = [job for job in jobs if not job.run]
    for attempts in by_job.values():
        newest, *earlier = sorted(attempts.values(), key=_submit_order, reverse=True)
        for records in earlier if in_array(newest[0].id) else ():
            newest = _with_the_others(newest, records)
        kept += newest
    return kept


def _submit_order(records: Sequence[Job]) -> tuple[int, tuple[int, ...]]:
    return min(job.key[2] or 0 for job in records), natural_order(records[0].id)


def as_listed_now(records: Sequence[Job], listed: Sequence[Job]) -> list[Job]:
    """Returns one job's records, with a task's own from `listed` where it has one."""
    ref, wanted = _array_ref(records[0]), joined_id("0", (job.id for job in records))
    same = [job for job in listed if _array_ref(job) == ref]
    newer = [part for job in same if (part := part_in(job, wanted) if in_array(job.id) else job)]
    return _with_the_others(newer, records)


def _with_the_others(first: Sequence[Job], second: Sequence[Job]) -> list[Job]:
    """Returns the first records, and those tasks of the second whose indexes they lack."""
    have, ids = joined_id("0", (job.id for job in first)), {job.id for job in first}
    rest = (part_in(job, have, inverse=True) for job in second if job.id not in ids)
    return [*first, *filter(None, rest)]


def why_not_ranked(collector: MetricsCollector, metric: str) -> ActionFailed | None:
    """Returns why the jobs cannot be ranked, or None if each task's last value, or lack of one, is known."""
    if collector.progress < 1 or collector.is_cut_short:
        return ActionFailed(f"Reading every task to rank them: {collector.progress:.0%}")
    files = Counter((reader.job.cluster, reader.file.path) for reader in collector.readers if reader.file)
    gaps = [
        (job, f"The state of {short_id(job.ref)} is not known")
        if is_shared(job)
        else (job, f"{job.cluster}:{parent_id_of(job.id)} may have had more tasks")
        for job in collector.unknown
    ]
    for reader in collector.readers:
        if why := _why_unknown(reader, metric, has_own_log=collector.source.file is None):
            gaps.append((reader.job, why))
        elif reader.file and files[reader.job.cluster, reader.file.path] > 1:
            gaps.append((reader.job, f"{reader.job.ref} shares {reader.file.path} with another task"))
    if not gaps:
        return None
    count = sum(job.task_count for job, _ in gaps)
    return ActionFailed(
        f"Not ranked: {metric} is not known for {counted(count, 'task') if count else 'every task'}",
        "\n".join(first_few([why for _, why in gaps], _MOST_NAMED)),
        "Try again once that is fixed, or choose another file to read." + _hint_for_others(collector, gaps),
    )


def why_only_a_part(
    jobs: Sequence[Job], listed_since: Mapping[str, float], task_count: int | None = None
) -> ActionFailed | None:
    """Returns why the listed arrays may lack tasks of theirs or of their sweep, if they may.

    `task_count` is the count before any filter.
    """
    found: dict[object, tuple[Job, Counter[int]]] = {}
    for job in jobs:
        if tasks := job.sweep:
            _, counts = found.setdefault((job.name, tasks.sweep.task_count), (job, Counter()))
            first = tasks.share.first
            counts[first] = min(tasks.share.count, task_count or counts[first] + job.task_count)
        elif in_array(job.id) and job.cluster not in listed_since:
            return ActionFailed(
                f"Not ranked until the history of {job.cluster} has loaded", hint=f"Wait, or {_command(job)}."
            )
        elif in_array(job.id) and (job.key[2] or math.inf) < listed_since[job.cluster]:
            return ActionFailed(
                "Not ranked: tasks may have ended before the time window",
                hint=f"Widen the window, or {_command(job)}.",
            )
    for job, counts in found.values():
        if job.sweep and counts.total() < (total := job.sweep.sweep.task_count):
            return ActionFailed(
                f"Not ranked: only {counts.total():,} of the sweep's {total:,} tasks are here",
                hint=f"Clear the filter, or {_command(job)}.",
            )
    return None


def tasks_without(collector: MetricsCollector, metric: str) -> list[str]:
    """Returns a note on the tasks that are known to have no value, if there are any."""
    counts: Counter[str] = Counter()
    for job in collector.not_started:
        counts["not started yet" if job.state is State.PENDING else "never ran"] += job.task_count
    counts[f"without {metric}"] = sum(metric not in reader.metrics.series for reader in collector.readers)
    total = len(collector.readers) + sum(job.task_count for job in collector.not_started)
    parts = ", ".join(f"{count:,} {what}" for what, count in counts.items() if count)
    return [f"Ranked {total - counts.total():,} of {total:,} tasks: {parts}"] if parts else []


def _array_ref(job: Job) -> str:
    return f"{job.cluster}:{parent_id_of(job.id)}"


def _command(job: Job) -> str:
    return f"run `slurmtui metrics {job.cluster}:{parent_id_of(job.id)} --rank METRIC`"


def _why_unknown(reader: MetricsReader, metric: str, *, has_own_log: bool) -> str | None:
    job, problem, series = reader.job, reader.problem, reader.metrics.series
    if reader.file and reader.file.changed_since:
        return f"The log of {job.ref} was written to after it ended, perhaps by another job"
    if reader.metrics.is_last_unclear(metric):
        return f"{job.ref}: {reader.metrics.unclear[metric]}"
    if problem is None:
        is_lost = metric not in series and metric not in reader.metrics.wanted and len(series) >= MOST_NAMES
        return f"{job.ref} has more metrics than the app keeps: use `slurmtui metrics`" if is_lost else None
    # Whatever ran has a log, but a file of its own only if it got that far.
    stopped_early = job.has_ended and job.state is not State.COMPLETED and not has_own_log
    never_written = stopped_early and isinstance(problem, NotFound) and reader.file and not series
    if never_written or job.state is State.PENDING or isinstance(problem, NoOutputYet | NoLogFolder):
        return None
    return problem.title if job.ref in problem.title else f"{job.ref}: {problem.title}"


def _hint_for_others(collector: MetricsCollector, gaps: Sequence[tuple[Job, str]]) -> str:
    """Returns a hint on how to rank only the tasks that could be read."""
    lacking = {job.ref for job, _ in gaps}
    refs: list[str] = []
    arrays: dict[str, list[int]] = {}
    for job in (reader.job for reader in collector.readers if reader.job.ref not in lacking):
        if job.array_id:
            arrays.setdefault(f"{job.cluster}:{job.array_id}", []).append(task_ranges(job.id)[0].start)
        else:
            refs.append(job.ref)
    arguments = shlex.join([*refs, *(group_id(array, sorted(indexes)) for array, indexes in arrays.items())])
    ending = f": {arguments}" if len(arguments) < _LONGEST_HINT else "."
    return f"\nTo rank only the others, name or mark them{ending}" if arguments else ""
