"""What a job used of what it asked for. None means not known, and never stands for zero."""

import heapq
import math
import zlib
from collections.abc import Sequence

from msgspec import Struct

from slurmtui.base.text import encode
from slurmtui.model.job import Job, State

MOST_ENDED, MOST_LIVE = 200, 8
"""How many of an array's tasks are measured. Each live one costs a request to its nodes."""

LONG_ENOUGH = 60
"""Seconds in which a job is sampled twice at the usual rate."""

_MARGIN, _TIME_MARGIN = 1.25, 1.5
_SUGGEST_BELOW = 0.7
_MIN_TIME_LIMIT = 600
_MEMORY_STEP = 256 << 20


class MeasuredUsage(Struct, frozen=True, kw_only=True):
    """What a scheduler recorded of one job, over all its nodes. Seconds, bytes and joules."""

    elapsed: int | None = None
    """The job's elapsed time when it was measured, which can be later than its last poll."""
    cpu_used: float | None = None
    memory_peak: int | None = None
    memory_now: int | None = None
    gpus_busy: float | None = None
    """How many GPUs were busy, such as 1.5: at the last sample while it runs, and at the peak afterwards."""
    gpu_memory: int | None = None
    energy: int | None = None
    final: bool = False
    """Whether asking again would tell no more."""
    notes: tuple[str, ...] = ()


class Usage(Struct, frozen=True):
    """A job's measured usage, beside what it asked for. Each `*_part` is a fraction of the request."""

    job: Job
    measured: MeasuredUsage

    @property
    def elapsed(self) -> int | None:
        known = [seconds for seconds in (self.job.elapsed, self.measured.elapsed) if seconds is not None]
        return max(known, default=None)

    @property
    def cpus_busy(self) -> float | None:
        """How many CPUs were busy, on average."""
        return _fraction(self.measured.cpu_used, self.measured.elapsed)

    @property
    def memory_asked(self) -> int | None:
        return self.job.memory * (self.job.node_count or 1) if self.job.memory else None

    @property
    def energy(self) -> int | None:
        return self.job.consumed_energy or self.measured.energy

    @property
    def time_part(self) -> float | None:
        return _fraction(self.elapsed, self.job.time_limit)

    @property
    def cpu_part(self) -> float | None:
        return _fraction(self.cpus_busy, self.job.cpus)

    @property
    def memory_part(self) -> float | None:
        return _fraction(self.measured.memory_peak, self.memory_asked)

    @property
    def gpu_part(self) -> float | None:
        return _fraction(self.measured.gpus_busy, self.job.gpus)


class Suggestion(Struct, frozen=True):
    """Smaller requests that would have sufficed."""

    cpus: int | None = None
    memory: int | None = None
    time: int | None = None


def _fraction(used: float | None, asked: float | None) -> float | None:
    return used / asked if used is not None and asked else None


def started(records: Sequence[Job]) -> list[Job]:
    return [job for job in records if job.start is not None and job.state is not State.PENDING]


def sample(jobs: Sequence[Job]) -> list[Job]:
    """Returns the tasks to measure. A hash spreads them over a sweep, and changes little as more end."""

    def some(count: int, *, active: bool) -> list[str]:
        job_ids = (job.id for job in jobs if job.active is active)
        return heapq.nsmallest(count, job_ids, key=lambda job_id: zlib.crc32(encode(job_id)))

    picked = {*some(MOST_ENDED, active=False), *some(MOST_LIVE, active=True)}
    return [job for job in jobs if job.id in picked]


def smaller_request(records: Sequence[Job], usages: Sequence[Usage]) -> Suggestion:
    """Returns a request that would have done for all. A job that did not complete may have needed more."""
    if not usages or any(job.state is not State.COMPLETED for job in records):
        return Suggestion()
    if len({(job.cpus, job.memory, job.time_limit, job.node_count) for job in records}) > 1:
        return Suggestion()
    asked = records[0]
    longest = _highest([job.elapsed for job in records])
    time = None if longest is None else _round_time(max(_MIN_TIME_LIMIT, longest * _TIME_MARGIN))
    cpus = memory = None
    # Totals over several nodes do not tell what the fullest one needed, nor some tasks what the others did.
    whole = len(usages) == len(records) and asked.node_count == 1
    if whole and all(usage.measured.final and (usage.elapsed or 0) >= LONG_ENOUGH for usage in usages):
        if (busy := _highest([usage.cpus_busy for usage in usages])) is not None:
            # One busy thread needs no second CPU as a margin.
            cpus = max(1, math.ceil(busy * _MARGIN - (_MARGIN - 1) - 0.05))
        if peak := _highest([usage.measured.memory_peak for usage in usages]):
            step = _MEMORY_STEP if peak < 4 << 30 else 1 << 30
            memory = math.ceil(peak * _MARGIN / step) * step
    return Suggestion(_less(cpus, asked.cpus), _less(memory, asked.memory), _less(time, asked.time_limit))


def _highest(values: Sequence[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return max(known) if len(known) == len(values) else None


def _round_time(seconds: float) -> int:
    step = 300 if seconds <= 3600 else 3600
    return math.ceil(seconds / step) * step


def _less(enough: int | None, asked: int | None) -> int | None:
    return enough if enough and asked and enough <= asked * _SUGGEST_BELOW else None
