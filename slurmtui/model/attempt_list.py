"""How a task's attempts are listed, in Info and in `info --json`."""

from collections.abc import Sequence

from slurmtui.base.text import counted
from slurmtui.base.units import format_duration, format_time
from slurmtui.model.job import Job, State
from slurmtui.model.job_id import short_id
from slurmtui.model.job_info import Section
from slurmtui.model.job_report import iso_time


def attempts_json(attempts: Sequence[Job]) -> list[dict[str, object]]:
    return [
        {
            "cluster": job.cluster,
            "id": job.id,
            "state": job.state,
            "native_state": job.native_state,
            "start": iso_time(job.start),
            "end": iso_time(job.end),
        }
        for job in attempts
    ]


def attempts_sections(attempts: Sequence[Job], notes: Sequence[str] = ()) -> list[Section]:
    """Returns the section that lists the attempts, oldest first, or none if there is only one."""
    if len(attempts) < 2 and not notes:
        return []
    rows = [(str(number), _describe(job)) for number, job in enumerate(attempts, 1)]
    requeued = {job.ref: job for job in attempts if len(_requeues_of(job, attempts)) > 1}
    totals = [_total(job, attempts) for job in requeued.values()]
    return [Section("Attempts", [*rows, *(("", line) for line in (*totals, *notes))])]


def restarts_json(job: Job, attempts: Sequence[Job]) -> dict[str, object]:
    """Returns the job's count of restarts, and the time of all its attempts unless some are not known."""
    own = _requeues_of(job, attempts) or [job]
    is_whole = len(own) > (job.restarts or 0) and any(each.elapsed is not None for each in own)
    return {
        "restarts": max(job.restarts or 0, len(own) - 1) or job.restarts,
        "total_elapsed": sum(each.elapsed or 0 for each in own) if is_whole else None,
    }


def _requeues_of(job: Job, attempts: Sequence[Job]) -> list[Job]:
    return [each for each in attempts if each.ref == job.ref]


def _total(job: Job, attempts: Sequence[Job]) -> str:
    own = _requeues_of(job, attempts)
    restarts, seconds = max(job.restarts or 0, len(own) - 1), sum(each.elapsed or 0 for each in own)
    total = ("at least " if restarts >= len(own) else "") + format_duration(seconds)
    return f"{short_id(job.ref)}: {counted(restarts, 'restart')}, {total} in total"


def _describe(job: Job) -> str:
    was_cut_short = job.native_state in ("REQUEUED", "PREEMPTED") and not job.active
    state = ((was_cut_short and job.native_state) or job.state).capitalize()
    words = [f"{short_id(job.ref)}  {state.replace('_', ' ')}"]
    if job.start and job.state is not State.PENDING:
        words += [format_time(job.start), *([] if job.elapsed is None else [format_duration(job.elapsed)])]
    if job.state is State.UNKNOWN and job.note:
        words.append(job.note)
    return ", ".join(words)
