"""What jobs use of what they asked for: asked once for a command, or kept fresh while someone looks."""

import time
from collections.abc import Sequence
from itertools import islice

from slurmtui.errors import SlurmtuiError
from slurmtui.model.job import Job, State
from slurmtui.model.usage import Measured, Usage, sample, smaller_request, started
from slurmtui.model.usage_report import Report
from slurmtui.schedulers.capabilities import Measures
from slurmtui.services.cluster import Cluster
from slurmtui.services.pace import Pace

_SOONEST = 10
_MOST_METERS = 500
_MOST_FIGURES = 10_000
_NOT_MEASURED = Measured(final=True, notes=("Its scheduler records only the time.",))

_Stage = tuple[str, int | None, State]


def _stage_of(job: Job) -> _Stage:
    """Live figures never stand in for final ones, nor one run's for a requeued job's next."""
    return job.id, job.start, job.state


class Meter:
    """The figures of one job or array."""

    def __init__(
        self, cluster: Cluster, job: Job, records: Sequence[Job], known: dict[_Stage, Measured]
    ) -> None:
        self.cluster = cluster
        self.pace = Pace(max(_SOONEST, cluster.config.min_poll_interval))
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
    def report(self) -> Report:
        usages = [Usage(job, self._known.get(_stage_of(job), Measured())) for job in self._picked]
        return Report(self.job, usages, self._started, smaller_request(self._records, usages))

    @property
    def has_figures(self) -> bool:
        return not self._picked or any(_stage_of(job) in self._known for job in self._picked)

    @property
    def unsettled(self) -> list[Job]:
        return [job for job in self._picked if not self._known.get(_stage_of(job), Measured()).final]

    @property
    def is_due(self) -> bool:
        return bool(self.unsettled) and (self._hurried or self.pace.delay() == 0)

    def hurry(self) -> None:
        """The person asked."""
        self._hurried = bool(self.unsettled)
        self.pace.notice_activity()

    async def read(self) -> None:
        """A failure keeps the last figures, and sets `error`."""
        jobs, scheduler, self._hurried = self.unsettled, self.cluster.scheduler, False
        self.pace.polling()
        try:
            found = await scheduler.measure(jobs) if jobs and isinstance(scheduler, Measures) else {}
        except SlurmtuiError as error:
            self.error = error
            self.pace.failed(connected=True)
        else:
            self._known.update({_stage_of(job): found.get(job.id, _NOT_MEASURED) for job in jobs})
            self.error, self.taken_at = None, time.time()
            self.pace.succeeded()


async def measure(cluster: Cluster, job: Job, records: Sequence[Job]) -> Meter:
    meter = Meter(cluster, job, records, {})
    await meter.read()
    return meter


class Meters:
    """Remembers each job's figures and pace, so that coming back to one asks nothing anew."""

    def __init__(self) -> None:
        self._meters: dict[object, Meter] = {}
        self._known: dict[str, dict[_Stage, Measured]] = {}
        self._busy: set[str] = set()

    def of(self, cluster: Cluster, job: Job, records: Sequence[Job]) -> Meter:
        # An array and its tasks share their figures.
        known = self._known.setdefault(cluster.name, {})
        for oldest in list(islice(known, max(0, len(known) - _MOST_FIGURES))):
            del known[oldest]
        meter = self._meters.pop(job.key, None) or Meter(cluster, job, records, known)
        meter.update(job, records)
        self._meters[job.key] = meter
        if len(self._meters) > _MOST_METERS:
            del self._meters[next(iter(self._meters))]
        return meter

    def is_due(self, meter: Meter) -> bool:
        """One question at a time for each cluster. Logging in is left to its poller."""
        return meter.cluster.name not in self._busy and meter.cluster.host.connected and meter.is_due

    async def read_if_due(self, meter: Meter) -> None:
        if self.is_due(meter):
            self._busy.add(meter.cluster.name)
            try:
                await meter.read()
            finally:
                self._busy.remove(meter.cluster.name)
