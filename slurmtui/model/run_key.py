"""Recognises the run of a job from its record alone. Another tool's runs need only a recogniser here."""

from slurmtui.model.job import Job
from slurmtui.model.job_id import in_array, parent_id_of, split_id
from slurmtui.model.pool import is_worker

RunKey = tuple[str, str, str | None]
"""A cluster, what the run is called there, and what tells it from an earlier one that was called so."""


def array_key(job: Job) -> RunKey:
    """Returns the key that the records of one job or array share."""
    return (job.cluster, split_id(job.id)[0], job.uid or job.workdir)


def inferred_run(job: Job) -> RunKey | None:
    """Returns the run of several jobs that the record shows it to be in: an array or a pool."""
    if in_array(job.id):
        return array_key(job)
    return (job.cluster, job.name, None) if is_worker(job) else None


def run_name(job: Job) -> str:
    """Returns the text that the jobs of one run share. A job that is on its own is a run too."""
    if is_worker(job):
        return f"{job.cluster}:{job.name}"
    return job.run or f"{job.cluster}:{parent_id_of(job.id)}"
