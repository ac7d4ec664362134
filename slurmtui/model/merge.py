"""How a scheduler's live record of a job and its history of it become one."""

from collections.abc import Collection

from msgspec.structs import replace

from slurmtui.model.job import Job, State

# A finished job can be requeued only while the controller holds it, which is minutes on most sites.
_LATEST_REQUEUE = 86400


def same_job(earlier: Job, later: Job) -> bool:
    """For two records with one id. A requeue changes the submit time, and so does reusing the id."""
    if earlier.submit == later.submit:
        return True
    soon = earlier.end is None or later.submit is None or later.submit - earlier.end < _LATEST_REQUEUE
    return soon and (earlier.name, earlier.workdir) == (later.name, later.workdir)


def merge_record(live: Job, past: Job | None) -> Job:
    """The live record wins, as history trails it. History adds the final figures once both agree."""
    if past is None or live.active or past.state is not live.state:
        return live
    return replace(
        live,
        native_state=past.native_state,
        cpu_time=past.cpu_time,
        consumed_energy=past.consumed_energy,
    )


def settle(known: Job, past: Job) -> Job:
    """History's word on a job that has left the queue, with what only the queue knew."""
    if known.submit != past.submit:
        return past
    if known.state is past.state:
        return merge_record(known, past)
    return replace(past, stdout=past.stdout or known.stdout, stderr=past.stderr or known.stderr)


def outcome_unknown(job: Job) -> Job:
    """A job that left the queue unseen did not necessarily complete."""
    return replace(
        job, state=State.UNKNOWN, native_state=None, reason=None, note="left the queue; outcome not known yet"
    )


def without_doubles(jobs: Collection[Job]) -> list[Job]:
    """An array's cancelled remainder can be `52` or `52_[2-4]` in the queue, and `52_[2-5]` in history."""
    remainders: dict[str | None, Job] = {}
    for job in jobs:
        if job.start is None and job.has_ended and job.raw_id and job.array_id:
            rival = remainders.setdefault(job.raw_id, job)
            remainders[job.raw_id] = min(rival, job, key=lambda each: each.task_count)
    return [job for job in jobs if job.start or job.active or remainders.get(job.raw_id, job) is job]
