"""What is remembered of a job that slurmtui submitted, and of the results that it is owed."""

from msgspec import Struct

from slurmtui.model.job import Job
from slurmtui.model.job_id import is_task_group, task_ranges
from slurmtui.model.sweep import Share, Sweep, Values

_CLOCKS_DIFFER_BY = 86400


class Results(Struct, frozen=True, kw_only=True):
    pull: tuple[str, ...]
    """Paths and patterns from the working directory, with placeholders."""
    destination: str
    out_stem: str
    """`{out}` is this, then the job's id, and then the task's number."""
    earlier_jobs: tuple[str, ...] = ()
    """The ids of the tries before a rerun. What was pulled from their `{out}` gives way to its own."""


class Run(Struct, frozen=True, kw_only=True):
    job_id: str
    submitted_at: int
    workdir: str
    sweep: Sweep | None = None
    share: Share | None = None
    results: Results | None = None
    split: str | None = None
    """A tag that the arrays of one sweep share, if it took several."""

    def is_of(self, job: Job) -> bool:
        """Not of a later job that has been given its id."""
        return job.workdir == self.workdir or abs((job.submit or 0) - self.submitted_at) < _CLOCKS_DIFFER_BY

    def task_of(self, job: Job) -> int | None:
        """Its number in the whole sweep."""
        indexes = task_ranges(job.id)
        if not indexes or (is_task_group(job.id) and job.task_count > 1):
            return None
        return self.share.number_of(indexes[0].start) if self.share else indexes[0].start

    def parameters_of(self, job: Job) -> Values | None:
        if not self.sweep or not self.share or (task := self.task_of(job)) is None:
            return None
        return self.sweep.values_of(task - self.share.counted_from)


class Harvest(Struct, frozen=True, kw_only=True):
    """The runs that one submit made on one cluster, whose results are to be pulled."""

    runs: tuple[Run, ...]
    clean_up_tag: str | None = None
    """Set if their working directory is to be removed. A file in it holds this tag as proof."""
