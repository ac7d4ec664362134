"""The text of each kind of notification, and the causes of failure that it gives."""

import asyncio
import time
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress

from msgspec.structs import replace

from slurmtui.base.text import counted, first_few, printable
from slurmtui.base.units import format_duration
from slurmtui.errors import SlurmtuiError
from slurmtui.model.completeness import NEVER_SUBMITTED
from slurmtui.model.job import FAILED_STATES, Job, State
from slurmtui.model.job_report import as_json, count_states, explain, format_state_counts
from slurmtui.model.notification import Event, Notification, shortened
from slurmtui.services.cluster import Cluster
from slurmtui.services.explain import Explainer, sample_evenly

_LONGEST_NAME = 60
_LONGEST_LINE = 160
_ENDINGS = {State.COMPLETED: "completed", State.CANCELLED: "was cancelled"}
# The worst first, each with the mark that starts its lines.
_KINDS = {
    "failed": "✗",
    "from pools": "!",
    "near the time limit": "!",
    "cancelled": "⊘",
    "completed": "✓",
    "ended": "?",
    "made progress": "●",
    "started": "●",
}
_KIND_OF_EVENT = {
    "fail": "failed",
    "pool": "from pools",
    "limit": "near the time limit",
    "progress": "made progress",
    "start": "started",
}
# Few logs are read, and briefly, since a notification waits for them.
MOST_LOGS = 20
_LOG_READ_TIMEOUT = 20
Failed = Sequence[tuple[Cluster, Job]]


def started(job: Job, *, late: bool = False) -> Notification:
    again = " again" if job.first_submit else ""
    return _about(job, "start", f"started{again}", f"on {job.node_list}" if job.node_list else "", late=late)


def is_at_work(job: Job) -> bool:
    """Whether the job is really running. Slurm also says so while it cleans up after an end or a requeue."""
    return job.state is State.RUNNING and job.native_state != "COMPLETING"


def seconds_left(job: Job) -> int | None:
    if not is_at_work(job) or not job.time_limit or job.elapsed is None:
        return None
    return max(0, job.time_limit - job.elapsed)


def is_near_its_limit(job: Job, warning: int) -> bool:
    """Whether at most `warning` seconds of the job's time limit are left.

    Never in its first half, or every short job would be near its limit as it starts.
    """
    left = seconds_left(job)
    return left is not None and left <= min(warning, (job.time_limit or 0) / 2)


def near_its_limit(job: Job) -> Notification:
    text = f"{format_duration(seconds_left(job) or 0)} left of {format_duration(job.time_limit or 0)}"
    return _about(job, "limit", "is near its time limit", text)


def ended(job: Job, cause: str | None, *, late: bool) -> Notification:
    after = f" after {format_duration(job.elapsed)}" if job.start and job.elapsed is not None else ""
    after += " in its last attempt" if after and job.was_requeued else ""
    if job.state in FAILED_STATES:
        notification = _about(job, "fail", f"failed{after}", cause or explain(job) or "", late=late)
        return replace(notification, text_without_log=explain(job))
    return _about(job, "end", _ENDINGS[job.state] + after, job.note or "", late=late)


def array_ended(
    summary: Job, counts: Counter[State], causes: Sequence[str], unwatched: Sequence[Job], *, late: bool
) -> Notification:
    """Returns the notification of an array's end.

    `counts` include `unwatched`, the tasks of its sweep that have no job or are not watched.
    """
    total, failed = counts.total(), sum(counts[state] for state in FAILED_STATES)
    by_note = Counter[str]()
    for job in unwatched:
        by_note[job.note or ""] += job.task_count
    if failed:
        what = f"ended: {failed:,} of {counted(total, 'task')} failed"
    elif summary.state is State.COMPLETED:
        return _about(summary, "end", f"completed: {counted(total, 'task')}", "", counts, late=late)
    elif by_note[NEVER_SUBMITTED]:
        what = f"ended: {by_note[NEVER_SUBMITTED]:,} of {counted(total, 'task')} were {NEVER_SUBMITTED}"
    else:
        what = "was cancelled" if counts[State.CANCELLED] == total else "ended"
    figures = [
        format_state_counts(counts - count_states(unwatched)),
        *(f"{count:,} {why}" for why, count in by_note.items()),
    ]
    if summary.state is State.UNKNOWN and not counts[State.UNKNOWN]:
        figures.append("maybe more tasks")
    lines = [*first_few(list(causes), 3), ", ".join(figures)]
    event: Event = "fail" if failed or by_note[NEVER_SUBMITTED] else "end"
    return _about(summary, event, what, "\n".join(lines), counts, late=late)


def quarters_done(counts: Counter[State]) -> int:
    done = sum(counts[state] for state in (*FAILED_STATES, *_ENDINGS))
    return 4 * done // (counts.total() or 1)


def progressed(summary: Job, counts: Counter[State]) -> Notification:
    return _about(
        summary, "progress", f"is {25 * quarters_done(counts)}% done", format_state_counts(counts), counts
    )


def digest(notifications: Sequence[Notification], most_lines: int, heading: str = "") -> Notification:
    """Returns one notification that sums up many, the worst first."""
    by_kind: dict[str, list[Notification]] = {kind: [] for kind in _KINDS}
    for notification in notifications:
        by_kind[_kind_of(notification)].append(notification)
    listed = [(kind, notification) for kind, own in by_kind.items() for notification in own[:most_lines]][
        :most_lines
    ]
    figures = ", ".join(f"{len(own):,} {kind}" for kind, own in by_kind.items() if own)
    lines = [f"{_KINDS[kind]} {_one_line(notification)}" for kind, notification in listed]
    return Notification(
        event=listed[0][1].event,
        title=f"{heading or 'Jobs'}: {figures}",
        text="\n".join(first_few(lines, most_lines, len(notifications))),
        time=notifications[-1].time,
    )


def _kind_of(notification: Notification) -> str:
    state = str((notification.job or {}).get("state")).lower()
    return _KIND_OF_EVENT.get(notification.event) or (
        state if state in ("completed", "cancelled") else "ended"
    )


def _one_line(notification: Notification) -> str:
    first = notification.shown_text.partition("\n")[0]
    return shortened(notification.shown_title + (f": {first}" if first else ""), _LONGEST_LINE)


def _about(
    job: Job, event: Event, what: str, text: str, counts: Counter[State] | None = None, *, late: bool = False
) -> Notification:
    return Notification(
        event=event,
        title=f"{shortened(printable(job.name), _LONGEST_NAME)} ({shortened(job.ref, 120)}) {what}".lstrip(),
        text=text,
        time=time.time(),
        job=as_json(job),
        tasks={state.value: count for state, count in counts.items() if count} if counts else None,
        late=late,
    )


async def scheduler_causes(failed: Failed) -> list[str]:
    """Returns each job's cause of failure as the scheduler gives it, with no log read."""
    return [explain(job) or "failed" for _, job in failed]


async def causes_of(failed: Failed) -> list[str]:
    """Returns each job's cause of failure. Where no log was read, it is what the scheduler says."""
    explainer = Explainer()
    with suppress(TimeoutError):
        async with asyncio.timeout(_LOG_READ_TIMEOUT):
            for cluster, job in sample_evenly(failed, MOST_LOGS):
                if cluster.host.connected:
                    with suppress(SlurmtuiError):
                        await explainer.cause(cluster, job)
    return [explainer.best_cause(job) for _, job in failed]
