"""What jobs use of what they requested: read once for a command or polled for the app, and formatted."""

import time
from collections.abc import Callable, Iterable, Sequence
from itertools import islice

from msgspec import Struct
from msgspec.structs import asdict

from slurmtui.base.text import counted
from slurmtui.base.units import format_duration, format_size, format_span
from slurmtui.errors import SlurmtuiError
from slurmtui.model.job import Job, State
from slurmtui.model.usage import (
    LONG_ENOUGH,
    MeasuredUsage,
    Suggestion,
    Usage,
    sample,
    smaller_request,
    started,
)
from slurmtui.schedulers.capabilities import Measures
from slurmtui.services.cluster import Cluster
from slurmtui.services.jobs.schedule import PollSchedule

UNKNOWN = "unknown"
_MIN_INTERVAL = 10
_MAX_POLLERS = 500
_MAX_MEASUREMENTS = 10_000
_NOT_MEASURED = MeasuredUsage(final=True, notes=("Its scheduler records only the time.",))


class Gauge(Struct, frozen=True):
    """One resource's use, as a bar and a text."""

    label: str
    parts: tuple[float, float] | None
    """The lowest and highest fraction of the request that was used. For one job they are equal."""
    text: str
    is_limit: bool = False
    """Whether a job that uses it all is killed."""

    @property
    def percent(self) -> str:
        if self.parts is None:
            return ""
        low, high = ("<1" if 0 < part < 0.01 else f"{part * 100:.0f}" for part in self.parts)
        return f"{high}%" if low == high else f"{low} to {high}%"


class UsageReport(Struct, frozen=True):
    """The resource use of a job or an array, with a suggested smaller request."""

    job: Job
    usages: Sequence[Usage]
    """The job's own usage, or that of a sample of its tasks."""
    started: int
    suggestion: Suggestion

    @property
    def has_parts(self) -> bool:
        return any(usage.job.id != self.job.id for usage in self.usages)

    @property
    def heading(self) -> str:
        if not self.usages:
            waits = self.job.state is State.PENDING
            return "It has not started yet." if waits else "It never started, so it used nothing."
        if not self.has_parts:
            return ""
        whole = counted(self.started, "task" if self.usages[0].job.array_id else "part")
        some = f"{len(self.usages):,} of " if len(self.usages) < self.started else ""
        return f"Lowest to highest of {some}{whole} that started"

    @property
    def gauges(self) -> list[Gauge]:
        if not (usages := self.usages):
            return []
        gpu = [_gpu(usages)] if any(usage.job.gpus for usage in usages) else []
        energy = _span((usage.energy for usage in usages), _format_energy)
        return [_time(usages), _cpu(usages), _memory(usages), *gpu, Gauge("Energy", None, energy or UNKNOWN)]

    @property
    def advice(self) -> str:
        wanted = self.suggestion
        parts = [
            *([counted(wanted.cpus, "CPU")] if wanted.cpus else []),
            *([f"{format_size(wanted.memory)} of memory"] if wanted.memory else []),
            *([f"a time limit of {format_span(wanted.time)}"] if wanted.time else []),
        ]
        return f"Next time, request {', '.join(parts)}." if parts else ""

    @property
    def notes(self) -> list[str]:
        notes = (note for usage in self.usages for note in (*usage.measured.notes, *_caveats(usage)))
        return list(dict.fromkeys(notes))

    def as_json(self) -> dict[str, object]:
        figures = [_figures(usage) for usage in self.usages]
        tasks = [
            {"id": usage.job.id, "state": usage.job.state.value, **own}
            for usage, own in zip(self.usages, figures, strict=True)
        ]
        return {
            "cluster": self.job.cluster,
            "id": self.job.id,
            "state": self.job.state.value,
            **{
                name: max((value for own in figures if (value := own[name]) is not None), default=None)
                for name in _FIGURES
            },
            "suggested": asdict(self.suggestion),
            "notes": self.notes,
            "tasks_started": self.started if self.has_parts else None,
            "tasks": tasks if self.has_parts else None,
        }


_FIGURES: dict[str, Callable[[Usage], float | None]] = {
    "elapsed": lambda usage: usage.elapsed,
    "time_limit": lambda usage: usage.job.time_limit,
    "time_fraction": lambda usage: usage.time_part,
    "cpus": lambda usage: usage.job.cpus,
    "cpu_used": lambda usage: usage.measured.cpu_used,
    "cpu_fraction": lambda usage: usage.cpu_part,
    "memory": lambda usage: usage.memory_asked,
    "memory_peak": lambda usage: usage.measured.memory_peak,
    "memory_now": lambda usage: usage.measured.memory_now,
    "memory_fraction": lambda usage: usage.memory_part,
    "gpus": lambda usage: usage.job.gpus,
    "gpu_fraction": lambda usage: usage.gpu_part,
    "gpu_memory": lambda usage: usage.measured.gpu_memory,
    "consumed_energy": lambda usage: usage.energy,
}


def _figures(usage: Usage) -> dict[str, float | None]:
    return {name: (value := read(usage)) and round(value, 6) for name, read in _FIGURES.items()}


def _range(values: Iterable[float | None]) -> tuple[float, float] | None:
    known = [value for value in values if value is not None]
    return (min(known), max(known)) if known else None


def _span(values: Iterable[float | None], show: Callable[[float], str]) -> str | None:
    ends = _range(values)
    return " to ".join(dict.fromkeys(map(show, ends))) if ends else None


def _used_of_requested(used: str | None, requested: str | None, ending: str = "") -> str:
    if used is None:
        return f"{UNKNOWN}; asked for {requested}" if requested else UNKNOWN
    return (f"{used} of {requested}" if requested else used) + ending


def _time(usages: Sequence[Usage]) -> Gauge:
    used = _span((usage.elapsed for usage in usages), format_duration)
    limit = _span((usage.job.time_limit for usage in usages), format_duration)
    text = _used_of_requested(used, limit, "" if limit else ", with no limit")
    return Gauge("Time", _range(usage.time_part for usage in usages), text, is_limit=True)


def _cpu(usages: Sequence[Usage]) -> Gauge:
    used = _span((usage.cpus_busy for usage in usages), _format_count)
    requested = _span((usage.job.cpus for usage in usages), lambda count: counted(int(count), "CPU"))
    text = _used_of_requested(used, requested, " busy on average" if requested else " CPUs busy on average")
    return Gauge("CPU", _range(usage.cpu_part for usage in usages), text)


def _memory(usages: Sequence[Usage]) -> Gauge:
    peak = _span((usage.measured.memory_peak for usage in usages), format_size)
    now = _span((usage.measured.memory_now for usage in usages), format_size)
    requested = _span((usage.memory_asked for usage in usages), format_size)
    if now and not peak:
        return Gauge("Memory", None, _used_of_requested(now, requested, " now"))
    text = _used_of_requested(
        peak, requested, " at peak" + (f", {now} now" if now and len(usages) == 1 else "")
    )
    return Gauge("Memory", _range(usage.memory_part for usage in usages), text, is_limit=True)


def _gpu(usages: Sequence[Usage]) -> Gauge:
    used = _span((usage.measured.gpus_busy for usage in usages), _format_count)
    requested = _span((usage.job.gpus for usage in usages), lambda count: counted(int(count), "GPU"))
    memory = _span((usage.measured.gpu_memory for usage in usages), format_size)
    when = " or ".join(sorted({"now" if usage.job.active else "at peak" for usage in usages}))
    text = _used_of_requested(used, requested, f" busy {when}" + (f", holding {memory}" if memory else ""))
    return Gauge("GPU", _range(usage.gpu_part for usage in usages), text)


def _format_count(count: float) -> str:
    return "<0.01" if 0 < count < 0.005 else f"{count:.2f}" if count < 10 else f"{count:,.0f}"


def _format_energy(joules: float) -> str:
    hours = joules / 3600
    return (
        f"{hours / 1000:,.1f} kWh"
        if hours >= 1000
        else f"{hours:.1f} Wh"
        if hours >= 1
        else f"{joules:,.0f} J"
    )


def _caveats(usage: Usage) -> Iterable[str]:
    job, peak = usage.job, usage.measured.memory_peak
    if job.state is State.OUT_OF_MEMORY:
        yield "It ran out of memory: ask for more. Memory is sampled, so the real peak was higher."
    elif peak and not job.active and (usage.elapsed or 0) < LONG_ENOUGH:
        yield "Memory is sampled, so the peak of a run this short may be missed."
    if peak and (job.node_count or 1) > 1:
        yield "Memory is summed over the nodes. One node may be closer to its limit."
    if usage.energy:
        yield "Energy is that of whole nodes, with any other jobs on them."


_Stage = tuple[str, int | None, State]


def _stage_of(job: Job) -> _Stage:
    """Returns the cache key of a job's figures.

    Live figures never stand in for final ones, nor one run's for a requeued job's next.
    """
    return job.id, job.start, job.state


class UsagePoller:
    """Polls the usage of one job or array."""

    def __init__(
        self, cluster: Cluster, job: Job, records: Sequence[Job], known: dict[_Stage, MeasuredUsage]
    ) -> None:
        self.cluster = cluster
        self.schedule = PollSchedule(max(_MIN_INTERVAL, cluster.config.min_poll_interval))
        self.error: SlurmtuiError | None = None
        self.taken_at: float | None = None
        self._known = known
        self._hurried = False
        self._records: Sequence[Job] = ()
        self.update(job, records)

    def update(self, job: Job, records: Sequence[Job]) -> None:
        self.job = job
        if records is not self._records:
            self._records, ran = records, started(records)
            self._started, self._picked = len(ran), sample(ran)

    @property
    def report(self) -> UsageReport:
        usages = [Usage(job, self._known.get(_stage_of(job), MeasuredUsage())) for job in self._picked]
        return UsageReport(self.job, usages, self._started, smaller_request(self._records, usages))

    @property
    def has_figures(self) -> bool:
        return not self._picked or any(_stage_of(job) in self._known for job in self._picked)

    @property
    def not_final(self) -> list[Job]:
        """The sampled jobs whose figures are not final."""
        return [job for job in self._picked if not self._known.get(_stage_of(job), MeasuredUsage()).final]

    @property
    def is_due(self) -> bool:
        return bool(self.not_final) and (self._hurried or self.schedule.delay() == 0)

    def hurry(self) -> None:
        """Makes a read due now, as the user asked."""
        self._hurried = bool(self.not_final)
        self.schedule.note_activity()

    async def read(self) -> None:
        """Reads the figures that are not final. A failure keeps the last figures, and sets `error`."""
        jobs, scheduler, self._hurried = self.not_final, self.cluster.scheduler, False
        self.schedule.polling()
        try:
            found = await scheduler.measure(jobs) if jobs and isinstance(scheduler, Measures) else {}
        except SlurmtuiError as error:
            self.error = error
            self.schedule.failed(connected=True)
        else:
            self._known.update({_stage_of(job): found.get(job.id, _NOT_MEASURED) for job in jobs})
            self.error, self.taken_at = None, time.time()
            self.schedule.succeeded()


async def measure(cluster: Cluster, job: Job, records: Sequence[Job]) -> UsagePoller:
    poller = UsagePoller(cluster, job, records, {})
    await poller.read()
    return poller


class UsagePollers:
    """A cache of each job's figures and poll schedule, so that coming back to a job needs no new query."""

    def __init__(self) -> None:
        self._pollers: dict[object, UsagePoller] = {}
        self._known: dict[str, dict[_Stage, MeasuredUsage]] = {}
        self._busy: set[str] = set()

    def of(self, cluster: Cluster, job: Job, records: Sequence[Job]) -> UsagePoller:
        # An array and its tasks share their figures.
        known = self._known.setdefault(cluster.name, {})
        for oldest in list(islice(known, max(0, len(known) - _MAX_MEASUREMENTS))):
            del known[oldest]
        poller = self._pollers.pop(job.key, None) or UsagePoller(cluster, job, records, known)
        poller.update(job, records)
        self._pollers[job.key] = poller
        if len(self._pollers) > _MAX_POLLERS:
            del self._pollers[next(iter(self._pollers))]
        return poller

    def is_due(self, poller: UsagePoller) -> bool:
        """Whether to read now.

        Each cluster gets one query at a time, and logging in is left to its poller.
        """
        return poller.cluster.name not in self._busy and poller.cluster.host.connected and poller.is_due

    async def read_if_due(self, poller: UsagePoller) -> None:
        if self.is_due(poller):
            self._busy.add(poller.cluster.name)
            try:
                await poller.read()
            finally:
                self._busy.remove(poller.cluster.name)
