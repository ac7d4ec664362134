"""Judges a change from a job's records before and after it. Schedulers' exit codes say too little."""

from collections.abc import Sequence

from slurmtui.model.change import Change, Verb
from slurmtui.model.job import Job, State, combined_state
from slurmtui.model.job_id import count_tasks
from slurmtui.model.job_identity import same_job
from slurmtui.model.outcome import Effect
from slurmtui.model.text import counted
from slurmtui.model.units import format_duration

Finding = tuple[Effect, str]


def applies_to(verb: Verb, job: Job) -> bool:
    match verb:
        case Verb.HOLD:
            return (job.state is State.PENDING or job.stops_if_held) and not job.held
        case Verb.RELEASE:
            return job.held
        case Verb.REQUEUE:
            return job.state is not State.PENDING and job.start is not None
        case Verb.DROP_DEPENDENCY:
            return job.doomed
        case Verb.SIGNAL:
            return job.state in (State.RUNNING, State.SUSPENDED)
    return not job.has_ended


def tasks_affected(verb: Verb, job_id: str, records: Sequence[Job]) -> int:
    count = sum(job.task_count for job in records if applies_to(verb, job))
    return min(count, count_tasks(job_id)) if "_" in job_id else count


def naming(job: Job, tasks: int) -> str:
    """A job, for a confirmation."""
    return f'{job.ref} "{job.name}" ({counted(tasks, "task") if tasks > 1 else job.state.lower()})'


def cost_of(verb: Verb, records: Sequence[Job]) -> str | None:
    """What is lost by a change that usually loses nothing."""
    if verb is Verb.HOLD and any(job.stops_if_held for job in records):
        return "What runs is stopped, and starts from the beginning when released. Its log is saved."
    return None


def why_not(verb: Verb, records: Sequence[Job]) -> Finding:
    """For records that the verb applies to none of."""
    state = combined_state(records)
    if all(job.has_ended for job in records):
        return (
            Effect.NOT_NEEDED if verb is Verb.CANCEL else Effect.FAILED
        ), f"had already finished ({state})"
    if verb is Verb.HOLD and any(job.held for job in records):
        return Effect.NOT_NEEDED, "was already held"
    if verb is Verb.RELEASE:
        return Effect.NOT_NEEDED, "was not held"
    if verb is Verb.DROP_DEPENDENCY:
        return Effect.NOT_NEEDED, "is not stuck"
    if verb is Verb.REQUEUE:
        return Effect.NOT_NEEDED, "was already waiting"
    return Effect.FAILED, "is not waiting" if verb is Verb.HOLD else "is not running"


def obstacle(change: Change, shown: Job, records: Sequence[Job]) -> Finding | None:
    """Why the change is not to be sent for what the person saw as `shown`."""
    if not records:
        return (Effect.NOT_NEEDED if change.verb is Verb.CANCEL else Effect.FAILED), "had left the queue"
    is_array_now = shown.raw_id == shown.id and any(job.array_id for job in records)
    if is_array_now or not any(same_job(shown, job) for job in records):
        return Effect.FAILED, "was left alone: its id now means another job"
    return None if any(applies_to(change.verb, job) for job in records) else why_not(change.verb, records)


def result(change: Change, before: Sequence[Job], after: Sequence[Job]) -> Finding:
    if change.verb is Verb.CANCEL:
        return _cancelled(before, after)
    if change.verb is Verb.SIGNAL:
        return Effect.DONE, f"was sent SIG{change.signal}"
    if change.verb is Verb.DROP_DEPENDENCY and not any(job.doomed for job in after):
        return Effect.DONE, "no longer waits for it"
    live = [job for job in after if job.active]
    if change.verb is Verb.REQUEUE:
        submitted = {job.id: (job.submit, job.start) for job in before}
        if any(
            job.state is State.PENDING or (job.submit, job.start) != submitted.get(job.id) for job in live
        ):
            return Effect.DONE, "requeued"
        return Effect.UNDER_WAY, "was told to requeue, and is still stopping"
    if change.time_limit:
        # The new limit may have let it run to its end already.
        limits = {job.time_limit or 0 for job in live or after}
        # A scheduler may round up to whole minutes.
        if limits and all(0 <= limit - change.time_limit < 60 for limit in limits):
            return Effect.DONE, f"now has a time limit of {format_duration(max(limits))}"
    if not live:
        return (
            (Effect.DONE, "released")
            if change.verb is Verb.RELEASE
            else why_not(change.verb, after or before)
        )
    if not change.time_limit and not any(applies_to(change.verb, job) for job in live):
        if change.verb is Verb.RELEASE:
            return Effect.DONE, "released"
        return (Effect.DONE, "held") if any(job.held for job in live) else (Effect.FAILED, "started first")
    return Effect.UNDER_WAY, "was sent the change, which does not show yet"


def _cancelled(before: Sequence[Job], after: Sequence[Job]) -> Finding:
    if any(job.active for job in after):
        return Effect.UNDER_WAY, "was told to end, and is still stopping"
    was_over = {job.id for job in before if job.has_ended}
    ends = {job.state for job in after if job.id not in was_over} - {State.UNKNOWN}
    if not ends and not any(job.active for job in before):
        return Effect.UNDER_WAY, "was told to end, but its state is not known"
    if ends and State.CANCELLED not in ends:
        return Effect.NOT_NEEDED, f"had already finished ({combined_state(after)})"
    # Also with no record left: Slurm keeps none of array tasks that are cancelled in the queue.
    return Effect.DONE, "cancelled"
