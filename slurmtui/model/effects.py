"""Judges a change from a job's records before and after it. Schedulers' exit codes say too little."""

from collections.abc import Sequence

from slurmtui.base.text import counted
from slurmtui.base.units import format_duration
from slurmtui.model.change import Change, Verb
from slurmtui.model.job import Job, State, combined_state
from slurmtui.model.job_id import count_tasks, in_array, records_under, short_id
from slurmtui.model.job_identity import same_job
from slurmtui.model.outcome import Effect

Finding = tuple[Effect, str]
Chosen = Sequence[tuple[Job, Sequence[Job]]]
"""Jobs as the person saw them, each with its records."""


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
    # One in an unknown state may still run, unless it was never seen at all.
    return job.active or (not job.has_ended and job.start is not None)


def runs_again(verb: Verb, shown: Job, records: Sequence[Job]) -> bool:
    """Whether it is a requeue of what has ended. That must be named itself, and be shown as ended."""
    is_a_whole_array = not shown.array_id and any(job.array_id for job in records)
    return verb is Verb.REQUEUE and not shown.active and not is_a_whole_array


def affected(verb: Verb, shown: Job, records: Sequence[Job]) -> list[Job]:
    """Those of its records that the verb would change, for what the person saw as `shown`."""
    spares_the_ended = verb is Verb.REQUEUE and not runs_again(verb, shown, records)
    return [job for job in records if applies_to(verb, job) and (job.active or not spares_the_ended)]


def tasks_affected(verb: Verb, shown: Job, records: Sequence[Job]) -> int:
    count = sum(job.task_count for job in affected(verb, shown, records))
    return min(count, count_tasks(shown.id)) if in_array(shown.id) else count


def naming(job: Job, tasks: int) -> str:
    """A job, for a confirmation."""
    return f'{short_id(job.ref)} "{job.name}" ({counted(tasks, "task") if tasks > 1 else job.state.lower()})'


def cost_of(verb: Verb, chosen: Chosen) -> str | None:
    """What is lost by a change, beyond what its name says."""
    jobs = [job for shown, records in chosen for job in affected(verb, shown, records)]
    if verb is Verb.HOLD and any(job.stops_if_held for job in jobs):
        return "What runs is stopped, and starts from the beginning when released. Its log is saved."
    if verb is Verb.REQUEUE and (ended := [job for job in jobs if not job.active]):
        what = counted(len(ended), "finished task" if all(job.array_id for job in ended) else "finished job")
        return f"This runs {what} again, and overwrites {'their logs' if len(ended) > 1 else 'its log'}."
    return None


def why_not(verb: Verb, records: Sequence[Job]) -> Finding:
    """For records that the verb applies to none of."""
    state = combined_state(records)
    if all(job.has_ended for job in records):
        can_be_named = verb is Verb.REQUEUE and any(job.array_id and job.start for job in records)
        cure = ": to run tasks again, name them or mark their own rows" if can_be_named else ""
        return (
            Effect.NOT_NEEDED if verb is Verb.CANCEL else Effect.FAILED,
            f"had already finished ({state}){cure}",
        )
    if verb is Verb.CANCEL:
        return Effect.NOT_NEEDED, "had left the queue"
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
    return None if affected(change.verb, shown, records) else why_not(change.verb, records)


def result(change: Change, shown: Job, before: Sequence[Job], after: Sequence[Job]) -> Finding:
    if change.verb is Verb.REQUEUE:
        return _requeued(affected(change.verb, shown, before), after)
    if change.verb is Verb.CANCEL:
        return _cancelled(before, after)
    if change.verb is Verb.SIGNAL:
        return Effect.DONE, f"was sent SIG{change.signal}"
    if change.verb is Verb.DROP_DEPENDENCY and not any(job.doomed for job in after):
        return Effect.DONE, "no longer waits for it"
    return _updated(change, before, after)


def _updated(change: Change, before: Sequence[Job], after: Sequence[Job]) -> Finding:
    """The result of a change that leaves the job in the queue, such as a hold or a new time limit."""
    live = [job for job in after if job.active]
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


def _requeued(sent: Sequence[Job], after: Sequence[Job]) -> Finding:
    runs = {job.id: (job.submit, job.start) for job in sent}
    # An array's other tasks may have been waiting all along.
    places = records_under(list(runs), [job.id for job in after])
    own = [after[place] for place in set().union(*places.values())]
    if any(job.state is State.PENDING or (job.submit, job.start) != runs.get(job.id) for job in own):
        return Effect.DONE, "requeued"
    if own and all(job.has_ended for job in own) and all(job.active for job in sent):
        return why_not(Verb.REQUEUE, own)
    return Effect.UNDER_WAY, "was told to requeue, and is still stopping"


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
