"""Turns what the services found into the API's records, and their warnings into log records."""

import logging
from collections.abc import Sequence
from datetime import datetime
from typing import Any

from slurmtui.api.records import Attempt, JobInfo
from slurmtui.base.text import first_few, printable
from slurmtui.base.units import local_time
from slurmtui.errors import ActionFailed
from slurmtui.model.attempt_list import restarts_json
from slurmtui.model.explanation import Explanation
from slurmtui.model.job import Job
from slurmtui.model.job_report import as_json, cause_or_explanation
from slurmtui.model.launch import Launch
from slurmtui.model.transfer import TransferReport

_TIMES = ("submit", "start", "end", "estimated_start")


def warn(text: str) -> None:
    logging.getLogger("slurmtui").warning("%s", printable(text))


def moment(epoch: float | None) -> datetime | None:
    return None if epoch is None else local_time(epoch)


def job_info(
    job: Job,
    tasks: Sequence[Job] = (),
    why: Explanation | None = None,
    launch: Launch | None = None,
    attempts: Sequence[Job] = (),
) -> JobInfo:
    why = why or Explanation(headline=cause_or_explanation(job))
    fields: dict[str, Any] = as_json(job) | why.as_json()
    fields |= launch.as_json() if launch else Launch(command=job.command).as_json() | {"resources": None}
    fields |= {name: fields[name] and datetime.fromisoformat(fields[name]) for name in _TIMES}
    fields |= restarts_json(job, attempts) if attempts else {"total_elapsed": None}
    fields |= {
        "attempts": tuple(map(_attempt, attempts)),
        "state": job.state,
        "facts": why.facts,
        "events": why.events,
        "causes": {cause.text: cause.tasks for cause in why.causes},
        "tasks": tuple(map(job_info, tasks)),
    }
    return JobInfo(**{name: fields[name] for name in JobInfo.__dataclass_fields__})


def _attempt(job: Job) -> Attempt:
    return Attempt(
        cluster=job.cluster,
        id=job.id,
        state=job.state,
        native_state=job.native_state,
        start=moment(job.start),
        end=moment(job.end),
    )


def require_complete(report: TransferReport, overwrite_hint: str) -> None:
    """Logs a transfer's notes. Raises if it is incomplete, as a program would not check."""
    for note in first_few(report.notes, 10):
        warn(note)
    if not report.complete:
        kept = [f"{path}: not overwritten, as it was edited or came from elsewhere" for path in report.kept]
        raise ActionFailed(
            f"Not everything was copied to {report.destination}: {report.summary}",
            "\n".join(map(printable, first_few([*kept, *report.problems], 20))),
            overwrite_hint if kept else "Fix that, and call it again. It copies only what is missing.",
        )
