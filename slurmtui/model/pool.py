"""A pool of workers: how many to add or retire, and how long to back off after crashes."""

import re
from collections.abc import Sequence
from typing import Literal

from msgspec import Struct

from slurmtui.base.backoff import backoff
from slurmtui.model.job import Job, State
from slurmtui.model.job_id import in_array, natural_order
from slurmtui.model.spec import JobSpec
from slurmtui.timings import timings

PREFIX = "pool."
# A job is named after its script unless it says otherwise, and `pool.sh` is no pool.
_SCRIPT_ENDINGS = ("sh", "bash", "py", "sbatch", "slurm", "sl", "job", "batch", "pbs", "sub", "run", "cmd")
_NAME = re.compile(rf"pool\.(?!(?:{'|'.join(_SCRIPT_ENDINGS)})$)[A-Za-z0-9][A-Za-z0-9_-]{{0,39}}")

CommandLocation = Literal["here", "cluster"]

WARN_AFTER_CRASHES = 3
"""From so many crashes in a row, the user is notified and workers are added one at a time."""
PROVEN_AFTER = 300
_SHORTEST_USEFUL_LIFE = 10


def names_a_pool(job_name: str) -> bool:
    return job_name.startswith(PREFIX) and _NAME.fullmatch(job_name) is not None


def is_worker(job: Job) -> bool:
    return job.name.startswith(PREFIX) and not in_array(job.id) and names_a_pool(job.name)


class ScalingRules(Struct, frozen=True, kw_only=True):
    """The rules for a pool's size. Times are in seconds."""

    min: int = 0
    max: int
    tasks_per_worker: int = 1
    grow_after: float = 30
    shrink_after: float = 300
    warm_up: float = 30
    leave_before: float | None = None
    """How long before its time limit a worker leaves. None is a quarter of that limit, up to 15 minutes."""

    def is_near_its_limit(self, job: Job) -> bool:
        if not job.time_limit or self.leave_before == 0:
            return False
        return job.time_limit - (job.elapsed or 0) <= (self.leave_before or min(job.time_limit / 4, 900))

    def wanted(self, backlog: int) -> int:
        """Returns how many workers this backlog needs."""
        return max(self.min, min(self.max, -(-backlog // self.tasks_per_worker)))


class Pool(Struct, frozen=True, kw_only=True):
    """A pool, as its file describes it. It has a `signal` or a `drain`."""

    name: str
    cluster: str | None
    folder: str
    """Where its commands run on this machine."""
    worker: JobSpec
    rules: ScalingRules
    interval: float
    timeout: float
    backlog: str
    backlog_on: CommandLocation
    signal: str | None
    drain: str | None
    drain_on: CommandLocation

    @property
    def job_name(self) -> str:
        return PREFIX + self.name


class BacklogReading(Struct, frozen=True):
    """The number of waiting tasks at one moment."""

    at: float
    backlog: int


class ScalingDecision(Struct, frozen=True):
    """How many workers to add, which to cancel, and which to ask to leave."""

    add: int = 0
    cancel: tuple[Job, ...] = ()
    """The workers to cancel, only if they are still pending."""
    ask: tuple[Job, ...] = ()


def with_reading(
    rules: ScalingRules, readings: Sequence[BacklogReading], new: BacklogReading
) -> list[BacklogReading]:
    """Returns the readings with the new one, and without those that are too old to matter."""
    readings = [*readings, new]
    return _spanning(readings, max(rules.grow_after, rules.shrink_after)) or readings


def decide(
    rules: ScalingRules, readings: Sequence[BacklogReading], staying: Sequence[Job], leaving: int
) -> ScalingDecision:
    """Returns what to do to bring the pool to the right size.

    `readings` are an unbroken series, oldest first. `leaving` workers take no tasks, but count towards `max`.
    """
    if not readings:
        return ScalingDecision()
    grow_window = _spanning(readings, rules.grow_after)
    shrink_window = _spanning(readings, rules.shrink_after)
    least = rules.wanted(min(reading.backlog for reading in grow_window)) if grow_window else rules.min
    most = rules.wanted(max(reading.backlog for reading in shrink_window)) if shrink_window else rules.max
    newest_first = sorted(staying, key=lambda job: natural_order(job.id), reverse=True)
    ready = [
        job for job in newest_first if job.state is State.RUNNING and (job.elapsed or 0) >= rules.warm_up
    ]
    expiring = tuple(filter(rules.is_near_its_limit, ready))
    ready = [job for job in ready if not rules.is_near_its_limit(job)]
    lasting = len(staying) - len(expiring)
    if lasting < least:
        return ScalingDecision(
            add=max(0, min(least - lasting, rules.max - leaving - len(staying))), ask=expiring
        )
    surplus = max(0, lasting - most)
    pending = [job for job in newest_first if job.state is State.PENDING]
    pending.sort(key=lambda job: not (job.held or job.never_starts))
    spare = ready[: max(0, surplus - len(pending))]
    return ScalingDecision(cancel=tuple(pending[:surplus]), ask=(*expiring, *spare))


def _spanning(readings: Sequence[BacklogReading], seconds: float) -> list[BacklogReading]:
    """Returns the last readings that cover so long a time, or none if all of them do not."""
    for index in reversed(range(len(readings))):
        if readings[-1].at - readings[index].at >= seconds:
            return list(readings[index:])
    return []


def crashed(job: Job, *, needed: bool) -> bool:
    """Whether a worker that ended unasked has crashed. A time limit or a cancel is not its fault."""
    if job.state in (State.COMPLETED, State.UNKNOWN):
        # A script that hides its program's exit code would otherwise be submitted for ever.
        return needed and (job.elapsed or 0) < _SHORTEST_USEFUL_LIFE
    return job.state in (State.FAILED, State.OUT_OF_MEMORY)


class CrashBackoff(Struct, frozen=True):
    """The count of rounds in which a worker crashed or was refused. Crashes in one round count once."""

    count: int = 0
    last_at: float = 0

    def one_more(self, now: float) -> "CrashBackoff":
        return CrashBackoff(self.count + 1, now)

    def pause(self, interval: float) -> float:
        return backoff(self.count, 2 * interval, timings().longest_pause_after_crashes)

    def allow(self, add: int, interval: float, now: float) -> int:
        """Returns how many of the `add` workers may be added now."""
        # From zero, in case the clock was set back.
        if 0 <= now - self.last_at < self.pause(interval):
            return 0
        return min(add, 1) if self.count >= WARN_AFTER_CRASHES else add

    def are_over(self, running: Job, now: float) -> bool:
        """Whether the crashes are over: this worker began after the last one, and has lasted."""
        return PROVEN_AFTER <= (running.elapsed or 0) <= now - self.last_at
