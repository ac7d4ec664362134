"""Turns what the services found into the API's records, and their warnings into log records."""

import logging
from collections.abc import Sequence
from datetime import datetime
from pathlib import Path
from typing import Any

from slurmtui.api.records import Downloaded, JobInfo
from slurmtui.base.text import first_few, printable
from slurmtui.errors import ActionFailed
from slurmtui.model.explanation import Explanation
from slurmtui.model.job import Job
from slurmtui.model.job_report import as_json, cause_or_explanation
from slurmtui.model.launch import Launch
from slurmtui.model.transfer import TransferReport

_TIMES = ("submit", "start", "end", "estimated_start")


def warn(text: str) -> None:
    logging.getLogger("slurmtui").warning("%s", printable(text))


def job_info(
    job: Job, tasks: Sequence[Job] = (), why: Explanation | None = None, launch: Launch | None = None
) -> JobInfo:
    why = why or Explanation(headline=cause_or_explanation(job))
    fields: dict[str, Any] = as_json(job) | why.as_json()
    fields |= launch.as_json() if launch else Launch(command=job.command).as_json() | {"resources": None}
    fields |= {name: fields[name] and datetime.fromisoformat(fields[name]) for name in _TIMES}
    fields |= {
        "state": job.state,
        "facts": why.facts,
        "events": why.events,
        "causes": {cause.text: cause.tasks for cause in why.causes},
        "tasks": tuple(map(job_info, tasks)),
    }
    return JobInfo(**{name: fields[name] for name in JobInfo.__dataclass_fields__})


def downloaded(report: TransferReport, paths: Sequence[Path], overwrite_hint: str) -> Downloaded:
    """Returns the record of a download. Raises if it is incomplete, as a program would not check."""
    for note in first_few(report.notes, 10):
        warn(note)
    if not report.complete:
        kept = [f"{path}: not overwritten, as it was edited or came from elsewhere" for path in report.kept]
        raise ActionFailed(
            f"Not everything was copied to {report.destination}: {report.summary}",
            "\n".join(map(printable, first_few([*kept, *report.problems], 20))),
            overwrite_hint if kept else "Fix that, and call it again. It copies only what is missing.",
        )
    return Downloaded(folder=Path(report.destination), paths=tuple(paths), copied=report.copied)
