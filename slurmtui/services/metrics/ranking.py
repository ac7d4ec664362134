"""Whether a ranking would cover every task, and what is said of the tasks that have no value in it."""

import math
import shlex
from collections import Counter
from collections.abc import Mapping, Sequence

from slurmtui.base.text import counted, first_few
from slurmtui.errors import ActionFailed, NotFound
from slurmtui.model.job import Job, State
from slurmtui.model.job_id import group_id, in_array, parent_id_of, short_id, task_ranges
from slurmtui.services.jobs.arrays import is_shared, joined_id, part_in
from slurmtui.services.jobs.lookup import ResolvedJob
from slurmtui.services.logs.locate import NoLogFolder, NoOutputYet
from slurmtui.services.metrics.collector import MetricsCollector
from slurmtui.services.metrics.reader import MetricsReader
from slurmtui.services.metrics.series import MOST_NAMES
from slurmtui.services.runs.attempts import find_latest
from slurmtui.services.workspace import Workspace

_MOST_NAMED = 5
_LONGEST_HINT = 200


async def with_whole_sweeps(
    workspace: Workspace, named: Sequence[ResolvedJob]
) -> tuple[list[ResolvedJob], list[str]]:
    """Expands each job array of a sweep to the whole sweep. Also returns a note if that added others."""
    found: dict[str, ResolvedJob] = {}
    for resolved in named:
        if _ref(resolved) not in found:
            found |= {_ref(array): array for array in (await find_latest(workspace, resolved)).complete()}
    others = [ref for ref in found if ref not in set(map(_ref, named))]
    notes = [f"Included the rest of the sweep: {', '.join(first_few(others, _MOST_NAMED))}"] if others else []
    return list(found.values()), notes


def as_listed_now(resolved: ResolvedJob, listed: Sequence[Job]) -> list[Job]:
    """Returns the job's tasks, each with its record from `listed` where it has one."""
    wanted = joined_id(resolved.job_id, (job.id for job in resolved.records))
    newer = [part for job in listed if (part := part_in(job, wanted))]
    have = joined_id(resolved.job_id, (job.id for job in newer))
    return newer + [part for job in resolved.records if (part := part_in(job, have, inverse=True))]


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


def _ref(resolved: ResolvedJob) -> str:
    return f"{resolved.cluster.name}:{resolved.job_id}"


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
