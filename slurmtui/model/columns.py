"""The grid's columns, and how each sorts. Their names are stored in the user's preferences."""

from collections.abc import Callable
from operator import attrgetter
from typing import Any

from msgspec import Struct

from slurmtui.model.job import Job, State
from slurmtui.model.job_id import id_number
from slurmtui.model.job_report import where_or_why

_LIVE_THEN_WORST_FIRST = (
    *(State.RUNNING, State.SUSPENDED, State.PENDING, State.FAILED, State.OUT_OF_MEMORY, State.TIMEOUT),
    *(State.UNKNOWN, State.CANCELLED, State.COMPLETED),
)
_STATE_ORDER = {state: rank for rank, state in enumerate(_LIVE_THEN_WORST_FIRST)}


class JobColumn(Struct, frozen=True):
    """A column of the jobs grid."""

    title: str
    sort_key: Callable[[Job], Any]
    """What it sorts by. None goes last."""
    shown_by_default: bool = True
    """Whether it is shown by default."""
    largest_first: bool = False


def job_number(job: Job) -> int:
    return id_number(job.id)


def _fraction_of_limit(job: Job) -> float | None:
    return (job.elapsed or 0) / job.time_limit if job.time_limit and job.state is State.RUNNING else None


COLUMNS = {
    "cluster": JobColumn("Cluster", attrgetter("cluster")),
    "id": JobColumn("Job", job_number, largest_first=True),
    "name": JobColumn("Name", lambda job: job.name.lower()),
    "state": JobColumn("State", lambda job: _STATE_ORDER[job.state]),
    "elapsed": JobColumn("Elapsed", lambda job: job.start and job.elapsed, largest_first=True),
    "limit": JobColumn("Limit", _fraction_of_limit, largest_first=True),
    "gpus": JobColumn("GPUs", attrgetter("gpus"), largest_first=True),
    "cpus": JobColumn("CPUs", attrgetter("cpus"), shown_by_default=False, largest_first=True),
    "nodes": JobColumn("Nodes", attrgetter("node_count"), shown_by_default=False, largest_first=True),
    "partition": JobColumn("Partition", attrgetter("partition")),
    "submitted": JobColumn("Submitted", attrgetter("submit"), largest_first=True),
    "started": JobColumn("Started", attrgetter("start"), shown_by_default=False, largest_first=True),
    "ended": JobColumn("Ended", attrgetter("end"), shown_by_default=False, largest_first=True),
    "exit": JobColumn("Exit", attrgetter("exit_code"), shown_by_default=False, largest_first=True),
    "folder": JobColumn("Folder", attrgetter("workdir"), shown_by_default=False),
    "why": JobColumn("Where / why", lambda job: where_or_why(job) or None),
}


class Sort(Struct, frozen=True):
    """The grid's sort order. No column means live jobs first, then the newest."""

    column: str | None = None
    descending: bool = False

    def by(self, column: str | None) -> "Sort":
        """Returns the order by this column. Choosing the same column again reverses it."""
        if column is None:
            return Sort()
        return Sort(column, not self.descending if column == self.column else COLUMNS[column].largest_first)

    def apply(self, jobs: list[Job]) -> list[Job]:
        """Returns the jobs sorted. Equal ones keep their order."""
        if self.column not in COLUMNS:
            return jobs
        values = list(map(COLUMNS[self.column].sort_key, jobs))
        known = [index for index, value in enumerate(values) if value is not None]
        known.sort(key=values.__getitem__, reverse=self.descending)
        return [jobs[index] for index in known] + [
            job for job, value in zip(jobs, values, strict=True) if value is None
        ]
