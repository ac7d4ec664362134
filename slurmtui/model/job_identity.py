"""Decides whether two records with one id, or a record and a submit, are of the same job.

Schedulers reuse ids, and a requeue resets Slurm's submit time. Our own tag decides, where a record has it.
"""

from slurmtui.model.job import Job

# A finished job can be requeued only while the controller holds it, which is minutes on most sites.
_LATEST_REQUEUE = 86400
# Our reading of the cluster's clock is in whole seconds.
_CLOCK_ERROR = 2
# Munge refuses a login node whose clock is further from the controller's.
_CLOCKS_DIFFER_BY = 300


def is_same_job_later(earlier: Job, later: Job) -> bool:
    """Whether the later record is of the same job, perhaps requeued, and not of a new one with its id."""
    if earlier.uid and later.uid:
        return earlier.uid == later.uid
    if earlier.tag and later.tag:
        return earlier.tag == later.tag
    if earlier.submit == later.submit:
        return True
    if is_earlier_run(earlier, later) and (later.restarts == 0 or (earlier.tag and later.tag == "")):
        return False
    soon = earlier.end is None or later.submit is None or later.submit - earlier.end < _LATEST_REQUEUE
    # One task can be requeued however long after another has ended.
    soon = soon or bool(earlier.array_id and later.array_id and earlier.id != later.id)
    return soon and earlier.workdir == later.workdir and (earlier.name == later.name or bool(later.restarts))


def is_same_job(first: Job, second: Job) -> bool:
    """Whether two records are of the same job: `is_same_job_later`, for records in either order."""
    earlier, later = (second, first) if is_earlier_run(second, first) else (first, second)
    followed_since = later.first_submit is not None and later.first_submit <= (earlier.submit or 0)
    return followed_since or is_same_job_later(earlier, later)


def is_earlier_run(job: Job, other: Job) -> bool:
    return job.submit is not None and other.submit is not None and job.submit < other.submit


def was_submitted(job: Job, tag: str | None, between: tuple[int, int]) -> bool:
    """Whether a job with the right id is the one sent with this tag, in this span of the cluster's clock."""
    if job.tag and tag:
        return job.tag == tag
    # A site's wrapper can drop the tag, and a number, unlike a name, cannot be reused within seconds.
    if job.tag == "" and not job.restarts:
        return not job.uid and fits_closely(job, between)
    return between[0] - _CLOCKS_DIFFER_BY <= (job.key[2] or 0) <= between[1] + _CLOCKS_DIFFER_BY


def fits_closely(job: Job, between: tuple[int, int]) -> bool:
    """Whether it was submitted in this span. If not, only its tag tells a requeue from a reused id."""
    return between[0] - _CLOCK_ERROR <= (job.submit or 0) <= between[1] + _CLOCK_ERROR
