"""When a pool's worker has crashed, and how long the pool then waits before it adds another."""

from msgspec import Struct

from slurmtui.base.backoff import backoff
from slurmtui.model.job import Job, State
from slurmtui.timings import timings

ALARM_AT = 3
"""From so many setbacks in a row, the person is told and workers are added one at a time."""
PROVEN_AFTER = 300
_SHORTEST_USEFUL_LIFE = 10


def crashed(job: Job, *, needed: bool) -> bool:
    """For one that ended unasked. A time limit or a cancel is no fault of the worker's."""
    if job.state in (State.COMPLETED, State.UNKNOWN):
        # A script that hides its program's exit code would otherwise be submitted for ever.
        return needed and (job.elapsed or 0) < _SHORTEST_USEFUL_LIFE
    return job.state in (State.FAILED, State.OUT_OF_MEMORY)


class Setbacks(Struct, frozen=True):
    """Rounds in which a worker crashed or was refused. Many that crash together count once."""

    count: int = 0
    last_at: float = 0

    def one_more(self, now: float) -> "Setbacks":
        return Setbacks(self.count + 1, now)

    def pause(self, interval: float) -> float:
        return backoff(self.count, 2 * interval, timings().longest_pause_after_crashes)

    def allow(self, add: int, interval: float, now: float) -> int:
        # From zero, in case the clock was set back.
        if 0 <= now - self.last_at < self.pause(interval):
            return 0
        return min(add, 1) if self.count >= ALARM_AT else add

    def are_over(self, running: Job, now: float) -> bool:
        """Whether this worker began after the last one, and has lasted."""
        return PROVEN_AFTER <= (running.elapsed or 0) <= now - self.last_at
