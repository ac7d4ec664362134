"""How a scheduler's live record of a job and its history of it become one."""

from collections.abc import Collection

from msgspec.structs import replace

from slurmtui.model.job import Job, State
from slurmtui.model.job_identity import is_earlier_run, one_job


def merge_record(live: Job, past: Job | None) -> Job:
    """The live record wins, as history trails it. History adds the final figures once both agree."""
    if past is None or live.active or past.state is not live.state:
        return live
    return replace(
        live,
        native_state=past.native_state,
        cpu_time=past.cpu_time,
        consumed_energy=past.consumed_energy or live.consumed_energy,
    )


def succeed(known: Job, newer: Job) -> Job:
    """The newer record under the known one's key, with the logs that only the known one names."""
    first = known.first_submit or known.submit
    first_submit = None if first == newer.submit else first
    if newer.first_submit != first_submit:
        newer = replace(newer, first_submit=first_submit)
    return with_logs_of(known, newer)


def settle(known: Job, past: Job) -> Job:
    """History's word on a job that has left the queue, with what only the queue knew."""
    if is_earlier_run(past, known):
        return with_logs_of(past, known)
    if known.submit == past.submit and known.state is past.state:
        return with_logs_of(past, merge_record(known, past))
    return succeed(known, past)


def with_logs_of(source: Job, job: Job) -> Job:
    """The record, with the logs, tag and sweep that only `source`, of the same job, has."""
    job = with_patterns_of(source, job)
    if (source.tag and not job.tag) or (job.tag is None and source.tag is not None):
        job = replace(job, tag=source.tag)
    if source.sweep and not job.sweep:
        job = replace(job, sweep=source.sweep)
    if job.stdout or not source.stdout:
        return job
    # A pattern can name the node, which a job does not have while it waits, and may change in another run.
    if source.stdout_pattern and (source.submit != job.submit or not source.start):
        return job
    return replace(job, stdout=source.stdout, stderr=source.stderr)


def with_patterns_of(source: Job, job: Job) -> Job:
    if job.stdout_pattern or not source.stdout_pattern:
        return job
    return replace(job, stdout_pattern=source.stdout_pattern, stderr_pattern=source.stderr_pattern)


def inherit(array: Job | None, task: Job) -> Job:
    """`array` is any record that had the task's array id, which may since have been reused."""
    return with_patterns_of(array, task) if array and one_job(array, task) else task


def last_moment(job: Job) -> int:
    """When it ended, or else the latest that is known of it."""
    return job.end or (job.start and job.start + (job.elapsed or 0)) or job.submit or 0


def outcome_unknown(job: Job) -> Job:
    """A job that left the queue unseen did not necessarily complete."""
    return replace(
        job,
        state=State.UNKNOWN,
        native_state=None,
        reason=None,
        stops_if_held=False,
        note="left the queue; outcome not known yet",
    )


def without_doubles(jobs: Collection[Job]) -> list[Job]:
    """An array's cancelled remainder can be `52` or `52_[2-4]` in the queue, and `52_[2-5]` in history."""
    remainders: dict[str | None, Job] = {}
    for job in jobs:
        if job.start is None and job.has_ended and job.raw_id and job.array_id:
            rival = remainders.setdefault(job.raw_id, job)
            remainders[job.raw_id] = min(rival, job, key=lambda each: each.task_count)
    return [job for job in jobs if job.start or job.active or remainders.get(job.raw_id, job) is job]
