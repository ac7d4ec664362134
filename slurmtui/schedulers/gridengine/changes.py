"""qdel, qhold and qrls, and what a deletion is noted as."""

import re
from collections.abc import Sequence

from slurmtui.model.change import Verb
from slurmtui.model.job import Job, State
from slurmtui.model.job_id import group_id, parent_id_of, records_under, task_ranges
from slurmtui.remote.command import Command, Result
from slurmtui.schedulers.gridengine import values
from slurmtui.schedulers.gridengine.metadata import Deletion

PROGRAMS = {Verb.CANCEL: "qdel", Verb.HOLD: "qhold", Verb.RELEASE: "qrls"}

_NO_REFUSAL = re.compile(
    r"has deleted|has registered|modified hold|do(es)? not exist|already in deletion|forced the deletion"
)


def is_job_id(job_id: str) -> bool:
    """Any other word would be taken for a job's name, a pattern or an option."""
    number, mark, _ = job_id.partition("_")
    return bool(re.fullmatch(r"[1-9][0-9]{0,9}", number)) and (not mark or any(task_ranges(job_id)))


def command(verb: Verb, job_ids: Sequence[str]) -> Command:
    words = []
    for job_id in job_ids:
        number = parent_id_of(job_id)
        parts = [f"{number}.{each[0]}-{each[-1]}:{each.step}" for each in task_ranges(job_id) if each]
        words += parts if "_" in job_id else [number]
    return Command((PROGRAMS[verb], *words), env=values.IN_UTC)


def stderr_lines(result: Result) -> list[str]:
    """The status is not 0 either where a job has just ended, which is no refusal."""
    lines = f"{result.output}\n{result.stderr_text}".splitlines() if result.status else []
    return [line.strip() for line in lines if line.strip() and not _NO_REFUSAL.search(line)]


def refusals(job_ids: Sequence[str], lines: Sequence[str]) -> dict[str, str]:
    """A line that names none of the jobs is about them all."""
    numbers = set(map(parent_id_of, job_ids))
    found: dict[str, str] = {}
    for line in lines:
        named = numbers.intersection(re.findall(r"(?<![\w.-])[0-9]+", line)) or numbers
        found |= {job_id: line for job_id in job_ids if parent_id_of(job_id) in named}
    return found


def deletions(job_ids: Sequence[str], before: Sequence[Job], at: int) -> list[Deletion]:
    """What deleting these ids took of the records that were in the queue."""
    found = []
    for job_id, places in records_under(job_ids, [job.id for job in before]).items():
        for job in (before[place] for place in places):
            taken = job.id
            if "_" in job_id:
                taken = group_id(
                    parent_id_of(job_id), sorted(values.indexes(job_id) & values.indexes(job.id))
                )
            error = job.note if job.state is State.FAILED else None
            found.append(
                Deletion(
                    id=taken, submit=job.submit or 0, at=at, start=job.start, node=job.node_list, error=error
                )
            )
    return found
