"""What jobs use of what they asked for: asked once for a command, or kept fresh while someone looks."""

import time
from collections.abc import Callable, Iterable, Sequence
from itertools import islice

from msgspec import Struct
from msgspec.structs import asdict

from slurmtui.base.text import counted
from slurmtui.base.units import format_duration, format_size, format_span
from slurmtui.errors import SlurmtuiError
from slurmtui.model.job import Job, State
from slurmtui.model.usage import LONG_ENOUGH, Measured, Suggestion, Usage, sample, smaller_request, started
from slurmtui.schedulers.capabilities import Measures
from slurmtui.services.cluster import Cluster
from slurmtui.services.jobs.schedule import PollSchedule

# Usage as people and scripts read it. The app and the CLI both show these.

UNKNOWN = "unknown"


class Gauge(Struct, frozen=True):
    label: str
    parts: tuple[float, float] | None
    """The lowest and highest part of the request that was used. For one job they are equal."""
    text: str
    is_limit: bool = False
    """A job that uses it all is ended."""

    @property
    def percent(self) -> str:
        if self.parts is None:
            return ""
        low, high = ("<1" if 0 < part < 0.01 else f"{part * 100:.0f}" for part in self.parts)
        return f"{high}%" if low == high else f"{low} to {high}%"


class UsageReport(Struct, frozen=True):
    job: Job
    usages: Sequence[Usage]
    """The job's own, or those of the tasks that were picked."""
    started: int
    suggestion: Suggestion

    @property
    def has_parts(self) -> bool:
        return any(each.job.id != self.job.id for each in self.usages)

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
        gpu = [_gpu(usages)] if any(each.job.gpus for each in usages) else []
        energy = _span((each.energy for each in usages), _format_energy)
        return [_time(usages), _cpu(usages), _memory(usages), *gpu, Gauge("Energy", None, energy or UNKNOWN)]

    @property
    def advice(self) -> str:
        wanted = self.suggestion
        parts = [
            *([counted(wanted.cpus, "CPU")] if wanted.cpus else []),
            *([f"{format_size(wanted.memory)} of memory"] if wanted.memory else []),
            *([f"a time limit of {format_span(wanted.time)}"] if wanted.time else []),
        ]
        return f"Next time, try {', '.join(parts)}." if parts else ""

    @property
    def notes(self) -> list[str]:
        notes = (note for each in self.usages for note in (*each.measured.notes, *_caveats(each)))
        return list(dict.fromkeys(notes))

    def as_json(self) -> dict[str, object]:
        figures = [_figures(each) for each in self.usages]
        tasks = [
            {"id": each.job.id, "state": each.job.state.value, **own}
            for each, own in zip(self.usages, figures, strict=True)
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
    "elapsed": lambda each: each.elapsed,
    "time_limit": lambda each: each.job.time_limit,
    "time_fraction": lambda each: each.time_part,
    "cpus": lambda each: each.job.cpus,
    "cpu_used": lambda each: each.measured.cpu_used,
    "cpu_fraction": lambda each: each.cpu_part,
    "memory": lambda each: each.memory_asked,
    "memory_peak": lambda each: each.measured.memory_peak,
    "memory_now": lambda each: each.measured.memory_now,
    "memory_fraction": lambda each: each.memory_part,
    "gpus": lambda each: each.job.gpus,
    "gpu_fraction": lambda each: each.gpu_part,
    "gpu_memory": lambda each: each.measured.gpu_memory,
    "consumed_energy": lambda each: each.energy,
}


def _figures(usage: Usage) -> dict[str, float | None]:
    return {name: (value := read(usage)) and round(value, 6) for name, read in _FIGURES.items()}


def _range(values: Iterable[float | None]) -> tuple[float, float] | None:
    known = [value for value in values if value is not None]
    return (min(known), max(known)) if known else None


def _span(values: Iterable[float | None], show: Callable[[float], str]) -> str | None:
    ends = _range(values)
    return " to ".join(dict.fromkeys(map(show, ends))) if ends else None


def _against(used: str | None, asked: str | None, ending: str = "") -> str:
    if used is None:
        return f"{UNKNOWN}; asked for {asked}" if asked else UNKNOWN
    return (f"{used} of {asked}" if asked else used) + ending


def _time(usages: Sequence[Usage]) -> Gauge:
    used = _span((each.elapsed for each in usages), format_duration)
    limit = _span((each.job.time_limit for each in usages), format_duration)
    text = _against(used, limit, "" if limit else ", with no limit")
    return Gauge("Time", _range(each.time_part for each in usages), text, is_limit=True)


def _cpu(usages: Sequence[Usage]) -> Gauge:
    used = _span((each.cpus_busy for each in usages), _format_count)
    asked = _span((each.job.cpus for each in usages), lambda count: counted(int(count), "CPU"))
    text = _against(used, asked, " busy on average" if asked else " CPUs busy on average")
    return Gauge("CPU", _range(each.cpu_part for each in usages), text)


def _memory(usages: Sequence[Usage]) -> Gauge:
    peak = _span((each.measured.memory_peak for each in usages), format_size)
    now = _span((each.measured.memory_now for each in usages), format_size)
    asked = _span((each.memory_asked for each in usages), format_size)
    if now and not peak:
        return Gauge("Memory", None, _against(now, asked, " now"))
    text = _against(peak, asked, " at peak" + (f", {now} now" if now and len(usages) == 1 else ""))
    return Gauge("Memory", _range(each.memory_part for each in usages), text, is_limit=True)


def _gpu(usages: Sequence[Usage]) -> Gauge:
    used = _span((each.measured.gpus_busy for each in usages), _format_count)
    asked = _span((each.job.gpus for each in usages), lambda count: counted(int(count), "GPU"))
    memory = _span((each.measured.gpu_memory for each in usages), format_size)
    when = " or ".join(sorted({"now" if each.job.active else "at peak" for each in usages}))
    text = _against(used, asked, f" busy {when}" + (f", holding {memory}" if memory else ""))
    return Gauge("GPU", _range(each.gpu_part for each in usages), text)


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
        yield "It ran out of memory: ask for more. Samples miss the last rise."
    elif peak and not job.active and (usage.elapsed or 0) < LONG_ENOUGH:
        yield "Memory is sampled, so the peak of a run this short may be missed."
    if peak and (job.node_count or 1) > 1:
        yield "Memory is summed over the nodes. One of them may be fuller than this."
    if usage.energy:
        yield "Energy is that of whole nodes, with any other jobs on them."


_SOONEST = 10
_MOST_METERS = 500
_MOST_FIGURES = 10_000
_NOT_MEASURED = Measured(final=True, notes=("Its scheduler records only the time.",))

_Stage = tuple[str, int | None, State]


def _stage_of(job: Job) -> _Stage:
    """Live figures never stand in for final ones, nor one run's for a requeued job's next."""
    return job.id, job.start, job.state


class UsagePoller:
    """The figures of one job or array."""

    def __init__(
        self, cluster: Cluster, job: Job, records: Sequence[Job], known: dict[_Stage, Measured]
    ) -> None:
        self.cluster = cluster
        self.schedule = PollSchedule(max(_SOONEST, cluster.config.min_poll_interval))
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
        usages = [Usage(job, self._known.get(_stage_of(job), Measured())) for job in self._picked]
        return UsageReport(self.job, usages, self._started, smaller_request(self._records, usages))

    @property
    def has_figures(self) -> bool:
        return not self._picked or any(_stage_of(job) in self._known for job in self._picked)

    @property
    def unsettled(self) -> list[Job]:
        return [job for job in self._picked if not self._known.get(_stage_of(job), Measured()).final]

    @property
    def is_due(self) -> bool:
        return bool(self.unsettled) and (self._hurried or self.schedule.delay() == 0)

    def hurry(self) -> None:
        """The person asked."""
        self._hurried = bool(self.unsettled)
        self.schedule.note_activity()

    async def read(self) -> None:
        """A failure keeps the last figures, and sets `error`."""
        jobs, scheduler, self._hurried = self.unsettled, self.cluster.scheduler, False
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
    meter = UsagePoller(cluster, job, records, {})
    await meter.read()
    return meter


class UsagePollers:
    """Remembers each job's figures and pace, so that coming back to one asks nothing anew."""

    def __init__(self) -> None:
        self._meters: dict[object, UsagePoller] = {}
        self._known: dict[str, dict[_Stage, Measured]] = {}
        self._busy: set[str] = set()

    def of(self, cluster: Cluster, job: Job, records: Sequence[Job]) -> UsagePoller:
        # An array and its tasks share their figures.
        known = self._known.setdefault(cluster.name, {})
        for oldest in list(islice(known, max(0, len(known) - _MOST_FIGURES))):
            del known[oldest]
        meter = self._meters.pop(job.key, None) or UsagePoller(cluster, job, records, known)
        meter.update(job, records)
        self._meters[job.key] = meter
        if len(self._meters) > _MOST_METERS:
            del self._meters[next(iter(self._meters))]
        return meter

    def is_due(self, meter: UsagePoller) -> bool:
        """One question at a time for each cluster. Logging in is left to its poller."""
        return meter.cluster.name not in self._busy and meter.cluster.host.connected and meter.is_due

    async def read_if_due(self, meter: UsagePoller) -> None:
        if self.is_due(meter):
            self._busy.add(meter.cluster.name)
            try:
                await meter.read()
            finally:
                self._busy.remove(meter.cluster.name)
