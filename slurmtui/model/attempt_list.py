"""How a task's attempts are listed, in Info and in `info --json`."""

from collections.abc import Sequence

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
    return [Section("Attempts", [*rows, *(("", note) for note in notes)])]


def _describe(job: Job) -> str:
    state = "Requeued" if job.native_state == "REQUEUED" and not job.active else job.state.capitalize()
    words = [f"{short_id(job.ref)}  {state.replace('_', ' ')}"]
    if job.start and job.state is not State.PENDING:
        words += [format_time(job.start), *([] if job.elapsed is None else [format_duration(job.elapsed)])]
    if job.state is State.UNKNOWN and job.note:
        words.append(job.note)
    return ", ".join(words)
