"""Changes jobs (cancel, hold, requeue, signal, remove), and finds out what that did to each.

A change is judged from a job's records before and after it, as schedulers' exit codes say too little. However
many the jobs are, it takes a few scheduler calls.
"""

import asyncio
import math
import re
import time
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress
from enum import Enum

from msgspec import Struct
from msgspec.structs import replace

from slurmtui.base.text import counted, first_few
from slurmtui.base.units import format_duration
from slurmtui.errors import ActionFailed, SlurmtuiError, Unreachable
from slurmtui.model.change import Change, Verb
from slurmtui.model.job import Job, State, combined_state
from slurmtui.model.job_id import count_tasks, in_array, records_under, short_id
from slurmtui.model.job_identity import is_same_job_later
from slurmtui.model.notification import Notification
from slurmtui.model.run import PullState
from slurmtui.schedulers.base import HistoryDown, Scheduler
from slurmtui.schedulers.capabilities import RelaysLogs, SlowHistory
from slurmtui.services.cluster import Cluster
from slurmtui.services.jobs.expected_tasks import note_cancelled

_CONFIRM_DELAYS = (0.3, 0.7, 1.5, 3)
# Ids come round again, and a cancelled job can be requeued.
_CANCEL_EXPIRES_AFTER = 600


class Effect(Enum):
    """Whether a change took effect."""

    DONE = "done"
    UNDER_WAY = "under way"
    NOT_NEEDED = "not needed"
    FAILED = "failed"


class Outcome(Struct, frozen=True):
    """What an action did to one job, which is not always what was asked."""

    ref: str
    effect: Effect
    message: str

    def __str__(self) -> str:
        return f"{short_id(self.ref)} {self.message}"


def summarise_outcomes(outcomes: Sequence[Outcome]) -> str:
    """Returns a summary such as "2 cancelled, 1 had already finished"."""
    if len(outcomes) == 1:
        return str(outcomes[0])
    counts = Counter(re.split(r" \(|: ", outcome.message)[0] for outcome in outcomes)
    return ", ".join(
        f"{count:,} {_plural(message) if count > 1 else message}" for message, count in counts.most_common()
    )


def _plural(message: str) -> str:
    return re.sub(
        r"\b(?:was|is|has)\b", lambda verb: {"was": "were", "is": "are", "has": "have"}[verb[0]], message
    )


Verdict = tuple[Effect, str]
Chosen = Sequence[tuple[Job, Sequence[Job]]]
"""Jobs as the user saw them, each with its records."""


def applies_to(verb: Verb, job: Job) -> bool:
    match verb:
        case Verb.HOLD:
            return (job.state is State.PENDING or job.stops_if_held) and not job.held
        case Verb.RELEASE:
            return job.held
        case Verb.REQUEUE:
            return job.state is not State.PENDING and job.start is not None
        case Verb.DROP_DEPENDENCY:
            return job.never_starts
        case Verb.REMOVE:
            return not job.active and not job.details.is_deleted
        case Verb.SIGNAL:
            return job.state in (State.RUNNING, State.SUSPENDED)
    # One in an unknown state may still run, unless it was never seen at all.
    return job.active or (not job.has_ended and job.start is not None)


def runs_again(verb: Verb, shown: Job, records: Sequence[Job]) -> bool:
    """Whether this requeues a job that has ended. That job must be named itself, and be shown as ended."""
    is_a_whole_array = not shown.array_id and any(job.array_id for job in records)
    return verb is Verb.REQUEUE and not shown.active and not is_a_whole_array


def affected(verb: Verb, shown: Job, records: Sequence[Job]) -> list[Job]:
    """Returns the records that the verb would change, of the job that the user saw as `shown`."""
    if verb is Verb.REMOVE and (in_array(shown.id) or any(job.active for job in records)):
        return []
    spares_the_ended = verb is Verb.REQUEUE and not runs_again(verb, shown, records)
    return [job for job in records if applies_to(verb, job) and (job.active or not spares_the_ended)]


def tasks_affected(verb: Verb, shown: Job, records: Sequence[Job]) -> int:
    count = sum(job.task_count for job in affected(verb, shown, records))
    return min(count, count_tasks(shown.id)) if in_array(shown.id) else count


def job_label(job: Job, tasks: int) -> str:
    """Returns a job's id, name, and state or task count, for a confirmation."""
    return f'{short_id(job.ref)} "{job.name}" ({counted(tasks, "task") if tasks > 1 else job.state.lower()})'


def cost_of(verb: Verb, chosen: Chosen) -> str | None:
    """Returns a warning about what a change loses, beyond what its name says."""
    jobs = [job for shown, records in chosen for job in affected(verb, shown, records)]
    if verb is Verb.HOLD and any(job.stops_if_held for job in jobs):
        return "Running pods are stopped, and start from the beginning when released. Logs are saved."
    if verb is Verb.REQUEUE and (ended := [job for job in jobs if not job.active]):
        what = counted(len(ended), "finished task" if all(job.array_id for job in ended) else "finished job")
        return f"This runs {what} again, and overwrites {'their logs' if len(ended) > 1 else 'its log'}."
    if verb is Verb.REMOVE and jobs:
        return "Logs and other files are kept."
    return None


def why_not(verb: Verb, records: Sequence[Job]) -> Verdict:
    """Returns why the verb applies to none of the records."""
    if verb is Verb.REMOVE:
        return _why_not_removed(records)
    state = combined_state(records)
    if all(job.has_ended for job in records):
        can_be_named = verb is Verb.REQUEUE and any(job.array_id and job.start for job in records)
        fix = ": to run tasks again, name them or mark their own rows" if can_be_named else ""
        return (
            Effect.NOT_NEEDED if verb is Verb.CANCEL else Effect.FAILED,
            f"had already finished ({state}){fix}",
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
        return Effect.NOT_NEEDED, "was already pending"
    return Effect.FAILED, "is not pending" if verb is Verb.HOLD else "is not running"


def _why_not_removed(records: Sequence[Job]) -> Verdict:
    if any(job.active for job in records):
        return Effect.FAILED, "has not finished: cancel it first"
    if all(job.details.is_deleted for job in records):
        return Effect.NOT_NEEDED, "was already gone from the cluster"
    return Effect.FAILED, "is part of an array: only all of it can be removed"


def obstacle(change: Change, shown: Job, records: Sequence[Job]) -> Verdict | None:
    """Returns why the change must not be sent for the job that the user saw as `shown`, or None."""
    if not records and change.verb is Verb.REMOVE:
        return _why_not_removed(records)
    if not records:
        return (Effect.NOT_NEEDED if change.verb is Verb.CANCEL else Effect.FAILED), "had left the queue"
    is_array_now = shown.raw_id == shown.id and any(job.array_id for job in records)
    if is_array_now or not any(is_same_job_later(shown, job) for job in records):
        return Effect.FAILED, "was skipped: its id now belongs to another job"
    return None if affected(change.verb, shown, records) else why_not(change.verb, records)


def result(change: Change, shown: Job, before: Sequence[Job], after: Sequence[Job]) -> Verdict:
    """Returns what the change did, from the job's records before and after it."""
    if change.verb is Verb.REQUEUE:
        return _requeued(affected(change.verb, shown, before), after)
    if change.verb is Verb.CANCEL:
        return _cancelled(before, after)
    if change.verb is Verb.REMOVE and all(
        job.details.is_deleted or not is_same_job_later(shown, job) for job in after
    ):
        return Effect.DONE, "removed"
    if change.verb is Verb.REMOVE:
        return Effect.UNDER_WAY, "is being removed"
    if change.verb is Verb.SIGNAL:
        return Effect.DONE, f"was sent SIG{change.signal}"
    if change.verb is Verb.DROP_DEPENDENCY and not any(job.never_starts for job in after):
        return Effect.DONE, "no longer has that dependency"
    return _updated(change, before, after)


def _updated(change: Change, before: Sequence[Job], after: Sequence[Job]) -> Verdict:
    """Returns the result of a change that leaves the job in the queue, such as a hold or a new time limit."""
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
        return (
            (Effect.DONE, "held") if any(job.held for job in live) else (Effect.FAILED, "had already started")
        )
    return Effect.UNDER_WAY, "was sent the change, but does not show it yet"


def _requeued(sent: Sequence[Job], after: Sequence[Job]) -> Verdict:
    runs = {job.id: (job.submit, job.start) for job in sent}
    # An array's other tasks may have been waiting all along.
    positions = records_under(list(runs), [job.id for job in after])
    own = [after[position] for position in set().union(*positions.values())]
    if any(job.state is State.PENDING or (job.submit, job.start) != runs.get(job.id) for job in own):
        return Effect.DONE, "requeued"
    if own and all(job.has_ended for job in own) and all(job.active for job in sent):
        return why_not(Verb.REQUEUE, own)
    return Effect.UNDER_WAY, "was requeued, and is still stopping"


def _cancelled(before: Sequence[Job], after: Sequence[Job]) -> Verdict:
    if any(job.active for job in after):
        return Effect.UNDER_WAY, "was cancelled, and is still stopping"
    was_over = {job.id for job in before if job.has_ended}
    ends = {job.state for job in after if job.id not in was_over} - {State.UNKNOWN}
    if not ends and not any(job.active for job in before):
        return Effect.UNDER_WAY, "was sent a cancel, but its state is not known"
    if ends and State.CANCELLED not in ends:
        return Effect.NOT_NEEDED, f"had already finished ({combined_state(after)})"
    # Also with no record left: Slurm keeps none of array tasks that are cancelled in the queue.
    return Effect.DONE, "cancelled"


def refuse_if_unable(cluster: Cluster, verb: Verb) -> None:
    cluster.refuse_if_read_only()
    if verb not in cluster.scheduler.verbs:
        supported = ", ".join(known for known in Verb if known in cluster.scheduler.verbs)
        raise ActionFailed(f"{cluster.name} cannot {verb} a job", hint=f"It supports only: {supported}.")


async def act(cluster: Cluster, change: Change, shown: Sequence[Job]) -> list[Outcome]:
    """Changes the jobs, which are `shown` as the user saw them. Raises only if nothing was sent."""
    refuse_if_unable(cluster, change.verb)
    await cluster.connect()
    before = await _records_by_id(cluster, [job.id for job in shown])
    verdicts = {job.id: verdict for job in shown if (verdict := obstacle(change, job, before[job.id]))}
    if forgets(cluster, change.verb):
        verdicts = await _awaiting_pulls(cluster, shown) | verdicts
    batches: dict[Change, list[Job]] = {}
    for job in shown:
        if job.id not in verdicts:
            own = replace(change, even_if_ended=runs_again(change.verb, job, before[job.id]))
            batches.setdefault(own, []).append(job)
    for own, jobs in batches.items():
        verdicts |= await _send(cluster, own, [job.id for job in jobs])
    accepted = {job.id: job for job in shown if job.id not in verdicts}
    verdicts |= await _confirm(cluster, change, accepted, before)
    if change.verb is Verb.REQUEUE:
        await cluster.runs.pull_again(list(accepted.values()))
    outcomes = [Outcome(job.ref, *verdicts[job.id]) for job in shown]
    if forgets(cluster, change.verb):
        await cluster.store.forget(removed(shown, outcomes))
        return [await _with_rest_of_run(cluster, *pair) for pair in zip(shown, outcomes, strict=True)]
    return outcomes


def forgets(cluster: Cluster, verb: Verb) -> bool:
    """Whether the verb also drops a job from this machine. Not where its record is the way to its log."""
    return verb is Verb.REMOVE and not isinstance(cluster.scheduler, RelaysLogs)


def removed(shown: Sequence[Job], outcomes: Sequence[Outcome]) -> list[Job]:
    """Returns the whole jobs that the cluster no longer has, after a removal with these outcomes."""
    gone = {outcome.ref for outcome in outcomes if outcome.effect in (Effect.DONE, Effect.NOT_NEEDED)}
    return [job for job in shown if job.ref in gone and not in_array(job.id)]


async def _with_rest_of_run(cluster: Cluster, job: Job, outcome: Outcome) -> Outcome:
    """Returns the outcome of forgetting a job, with the jobs of its run that are still listed."""
    (part,) = await cluster.runs.parts_of([job])
    if not part or outcome.effect is not Effect.DONE:
        return outcome
    ids = [other.job_id for other in await cluster.runs.store.parts_of(part.run) or () if other.job_id]
    others = await cluster.runs.parts_of(await cluster.store.load_by_parent(ids))
    if not (refs := sorted({other.ref for other in others if other and other.run == part.run})):
        return outcome
    rest = f"its run still has {', '.join(first_few(refs, 3))}, and may now show tasks as unknown"
    return replace(outcome, message=f"{outcome.message} ({rest})")


async def _awaiting_pulls(cluster: Cluster, jobs: Sequence[Job]) -> dict[str, Verdict]:
    """Returns a refusal for each job whose results could not be pulled once it is forgotten."""
    refusal = (Effect.FAILED, "still has results to pull: the app or `slurmtui watch` pulls them")
    parts = zip(jobs, await cluster.runs.parts_of(jobs), strict=True)
    return {job.id: refusal for job, part in parts if part and part.pull is PullState.TO_PULL}


async def _send(cluster: Cluster, change: Change, job_ids: Sequence[str]) -> dict[str, Verdict]:
    """Returns the verdict on each that was not accepted."""
    try:
        refusals = await cluster.scheduler.change(change, job_ids)
    except Unreachable as error:
        return dict.fromkeys(job_ids, (Effect.FAILED, f"may or may not have changed: {error.title}"))
    return {job_id: (Effect.FAILED, f"was refused: {why}") for job_id, why in refusals.items()}


async def _confirm(
    cluster: Cluster, change: Change, shown: dict[str, Job], before: dict[str, list[Job]]
) -> dict[str, Verdict]:
    verdicts: dict[str, Verdict] = {}
    open_ids = list(shown)
    for pause in _CONFIRM_DELAYS:
        if not open_ids:
            break
        await asyncio.sleep(pause)
        try:
            after = await _records_by_id(cluster, open_ids)
        except SlurmtuiError as error:
            unconfirmed = (Effect.UNDER_WAY, f"was sent the change, but it is not confirmed: {error.title}")
            return verdicts | dict.fromkeys(open_ids, unconfirmed)
        if change.verb is Verb.CANCEL:
            await note_cancelled(cluster, {job_id: (before[job_id], after[job_id]) for job_id in open_ids})
        verdicts |= {
            job_id: result(change, shown[job_id], before[job_id], after[job_id]) for job_id in open_ids
        }
        open_ids = [job_id for job_id in open_ids if verdicts[job_id][0] is Effect.UNDER_WAY]
    return verdicts


async def _records_by_id(cluster: Cluster, job_ids: Sequence[str]) -> dict[str, list[Job]]:
    jobs = await _queued(cluster.scheduler, job_ids)
    return {
        job_id: [jobs[index] for index in found]
        for job_id, found in records_under(job_ids, [job.id for job in jobs]).items()
    }


async def _queued(scheduler: Scheduler, job_ids: Sequence[str]) -> list[Job]:
    """Returns the jobs' records. A change is for queued jobs, so accounting gets only a moment for others."""
    if not isinstance(scheduler, SlowHistory):
        return (await scheduler.describe(*job_ids)).jobs
    jobs = (await scheduler.describe_queued(*job_ids)).jobs
    positions = records_under(job_ids, [job.id for job in jobs])
    with suppress(HistoryDown):
        if others := [job_id for job_id in job_ids if not positions[job_id]]:
            jobs += (await scheduler.describe_briefly(*others)).jobs
    return jobs


class OwnCancels:
    """The jobs that the user has just cancelled in this process, whose end needs no notification."""

    def __init__(self) -> None:
        self._expires_at: dict[str, float] = {}

    def add(self, refs: Iterable[str]) -> None:
        now = time.monotonic()
        self._expires_at = {ref: until for ref, until in self._expires_at.items() if until > now}
        self._expires_at |= dict.fromkeys(refs, now + _CANCEL_EXPIRES_AFTER)

    def discard(self, refs: Iterable[str]) -> None:
        for ref in refs:
            self._expires_at.pop(ref, None)

    def account_for(self, notification: Notification) -> bool:
        """Whether the notification only repeats the result of a cancel. Each cancel accounts for one."""
        job = notification.job
        if not job or notification.event != "end" or job["state"] != State.CANCELLED:
            return False
        return self._expires_at.pop(f"{job['cluster']}:{job['id']}", -math.inf) > time.monotonic()
