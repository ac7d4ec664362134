"""The qdel, qhold and qrls commands, their errors, and the records of what was deleted."""

import re
from collections.abc import Sequence

from slurmtui.model.change import Verb
from slurmtui.model.job import Job, State
from slurmtui.model.job_id import group_id, parent_id_of, records_under, task_ranges
from slurmtui.remote.command import Command, Result
from slurmtui.schedulers.gridengine import values
from slurmtui.schedulers.gridengine.metadata import Deletion

PROGRAMS = {Verb.CANCEL: "qdel", Verb.HOLD: "qhold", Verb.RELEASE: "qrls"}

_HARMLESS = re.compile(
    r"has deleted|has registered|modified hold|do(es)? not exist|already in deletion|forced the deletion"
)


def is_job_id(job_id: str) -> bool:
    """Whether this is a job's id. Any other argument would be taken for a name, a pattern or an option."""
    number, mark, _ = job_id.partition("_")
    return bool(re.fullmatch(r"[1-9][0-9]{0,9}", number)) and (not mark or any(task_ranges(job_id)))


def command(verb: Verb, job_ids: Sequence[str]) -> Command:
    arguments = []
    for job_id in job_ids:
        number = parent_id_of(job_id)
        parts = [f"{number}.{tasks[0]}-{tasks[-1]}:{tasks.step}" for tasks in task_ranges(job_id) if tasks]
        arguments += parts if "_" in job_id else [number]
    return Command((PROGRAMS[verb], *arguments), env=values.IN_UTC)


def stderr_lines(result: Result) -> list[str]:
    """Returns the error lines of a command that failed.

    It also fails for a job that has just ended, which is no refusal and is left out.
    """
    lines = f"{result.output}\n{result.stderr_text}".splitlines() if result.status else []
    return [line.strip() for line in lines if line.strip() and not _HARMLESS.search(line)]


def refusals(job_ids: Sequence[str], lines: Sequence[str]) -> dict[str, str]:
    """Returns the error line for each refused job. A line that names no job is about them all."""
    numbers = set(map(parent_id_of, job_ids))
    found: dict[str, str] = {}
    for line in lines:
        named = numbers.intersection(re.findall(r"(?<![\w.-])[0-9]+", line)) or numbers
        found |= {job_id: line for job_id in job_ids if parent_id_of(job_id) in named}
    return found


def deletions(job_ids: Sequence[str], before: Sequence[Job], at: int) -> list[Deletion]:
    """Returns what deleting these ids removed from `before`, the records that were in the queue."""
    found = []
    for job_id, positions in records_under(job_ids, [job.id for job in before]).items():
        for job in (before[position] for position in positions):
            deleted_id = job.id
            if "_" in job_id:
                deleted_id = group_id(
                    parent_id_of(job_id), sorted(values.indexes(job_id) & values.indexes(job.id))
                )
            error = job.note if job.state is State.FAILED else None
            found.append(
                Deletion(
                    id=deleted_id,
                    submit=job.submit or 0,
                    at=at,
                    start=job.start,
                    node=job.node_list,
                    error=error,
                )
            )
    return found
