"""The metrics of the jobs that are compared, read within bounds and kept up to date."""

import asyncio
import time
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from itertools import accumulate

from slurmtui.base.text import counted, first_few
from slurmtui.base.units import format_size
from slurmtui.errors import NotFound, SlurmtuiError
from slurmtui.model.job import Job, State
from slurmtui.model.job_id import is_task_group
from slurmtui.services.jobs.arrays import each_task, is_shared
from slurmtui.services.jobs.schedule import wait_at_most
from slurmtui.services.metrics.bulk import catch_up_all
from slurmtui.services.metrics.compare import Group, Member, configuration_of, group_runs
from slurmtui.services.metrics.reader import MetricsReader, ReadBudget, Source
from slurmtui.services.metrics.series import MOST_NAMES, names_in_order
from slurmtui.services.workspace import Workspace
from slurmtui.timings import timings

MOST_JOBS = 256
BYTES_OF_ONE = 64 << 20
POINTS_TO_DRAW = 1024
POINTS_TO_PRINT = 100_000

_BYTES_OF_ALL = 256 << 20
_POINTS_OF_ALL = 400_000
_MOST_LISTED = 10_000
"""The most tasks that a shared record is expanded into."""
_MOST_REASONS = 3
_CONCURRENT_READS = 4
# Someone waits for these, and a small file costs round trips, not bandwidth.
_CONCURRENT_WHOLE_READS = 16
_READS_PER_SECOND = 10
_PAUSES = {False: 1, True: 5}


class MetricsCollector:
    """Reads the metrics of several jobs, sharing one budget of bytes and points among them."""

    def __init__(
        self,
        workspace: Workspace,
        jobs: Sequence[Job],
        source: Source,
        changed: Callable[[], None] = lambda: None,
        *,
        points: int = POINTS_TO_DRAW,
        whole: bool = False,
        wanted: Collection[str] = (),
    ) -> None:
        """With `whole`, every job and every byte is read. The `wanted` metrics are never crowded out."""
        self.source = source
        self.readers: list[MetricsReader] = []
        self.not_started: list[Job] = []
        self.unknown: list[Job] = []
        """Records of tasks that may have run, but whose files cannot be looked for."""
        self._workspace, self._changed = workspace, changed
        self._most_jobs = None if whole else MOST_JOBS
        self._workers = _CONCURRENT_WHOLE_READS if whole else _CONCURRENT_READS
        # Pending tasks count too, so that each job's budget still holds once they run.
        count = max(1, sum(job.task_count for job in jobs[: self._most_jobs]))
        count = count if whole else min(count, MOST_JOBS)
        size = None if whole else min(BYTES_OF_ONE, _BYTES_OF_ALL // count)
        self._budget = ReadBudget(size, _POINTS_OF_ALL // count, points, count <= _CONCURRENT_READS, wanted)
        self._jobs: Sequence[Job] = ()
        self._started = 0
        self._wakes = {cluster: asyncio.Event() for cluster in {job.cluster for job in jobs}}
        self._changed_at = time.monotonic()
        self.update_jobs(jobs)

    @property
    def progress(self) -> float:
        return sum(reader.progress for reader in self.readers) / len(self.readers) if self.readers else 1

    @property
    def names(self) -> list[str]:
        return names_in_order(reader.metrics for reader in self.readers)

    @property
    def is_thinned(self) -> bool:
        return any(series.stride > 1 for reader in self.readers for series in reader.metrics.series.values())

    @property
    def is_cut_short(self) -> bool:
        """Whether the limits leave out a job, or the beginning of a file."""
        return self._started > len(self.readers) or any(reader.left_out for reader in self.readers)

    @property
    def unclear(self) -> dict[str, str]:
        """Why values were left out, by metric."""
        return {name: why for reader in self.readers for name, why in reader.metrics.unclear.items()}

    @property
    def problems(self) -> list[SlurmtuiError]:
        return [reader.problem for reader in self.readers if reader.problem]

    @property
    def why_empty(self) -> SlurmtuiError:
        if self.problems and len(self.problems) == len(self.readers):
            return self.problems[0]
        yet = " yet" if any(reader.job.active for reader in self.readers) else ""
        return NotFound(
            f"No metrics were found in {self.source}{yet}",
            "\n".join(self.notes),
            "Looked for loss=0.41, loss: 0.41, JSON lines, Python dicts, and the columns of a .csv file.",
        )

    @property
    def notes(self) -> list[str]:
        """The warnings to show with the numbers: each way in which they are incomplete or uncertain."""
        readers, notes = self.readers, []

        def of(count: int) -> str:
            return f" ({count} of {len(readers)} jobs)" if len(readers) > 1 else ""

        if problems := self.problems:
            notes.append(problems[0].title + of(len(problems)))
        if self._started > len(readers):
            notes.append(f"Only {len(readers):,} of {self._started:,} jobs were read")
        if self.unknown:
            notes.append(
                f"Skipped (state unknown): {', '.join(first_few([job.ref for job in self.unknown], 3))}"
            )
        notes += first_few([self._left_out(name, why) for name, why in self.unclear.items()], _MOST_REASONS)
        if cut := sum(bool(reader.left_out) for reader in readers):
            size = format_size(self._budget.bytes or 0)
            notes.append(f"Only the last {size} of {self.source} was read{of(cut)}")
        found = [reader.file for reader in readers if reader.file]
        if pulled := sum(file.is_pulled for file in found):
            notes.append(f"Cleaned up on the cluster, so the pulled copy was read{of(pulled)}")
        if guessed := sum(bool(file.guess) for file in found):
            notes.append(f"The log file is a guess{of(guessed)}")
        files = [(reader.job.cluster, reader.file.path) for reader in readers if reader.file]
        if len(set(files)) < len(files):
            fix = ": put {out}, {task} or {id} in its path" if self.source.file else ""
            notes.append(f"Several jobs have the same file{fix}")
        return notes + self._notes_on_parsing

    @property
    def _notes_on_parsing(self) -> list[str]:
        readers, notes = self.readers, []
        if skipped := sum(reader.parser.skipped for reader in readers):
            notes.append(f"Skipped {counted(skipped, 'line')}: too long, or more columns than the header")
        if any(reader.metrics.crowded for reader in readers):
            notes.append(f"Only {MOST_NAMES} metrics of a job are kept")
        return notes

    def _left_out(self, name: str, why: str) -> str:
        """Returns the note on an unclear metric, which may still have other values."""
        has_others = any(name in reader.metrics.series for reader in self.readers)
        return f"Left out values of {name}: {why}" if has_others else f"Left out {name}: {why}"

    def groups(
        self, metrics: Collection[str], seeds: Collection[str] = (), *, not_started: bool = False
    ) -> list[Group]:
        """Returns the jobs by configuration, as a copy that a thread can use while reading goes on.

        `not_started` includes the tasks that have not started.
        """
        members = [
            Member(
                reader.job,
                {name: series.copy() for name, series in reader.metrics.series.items() if name in metrics},
            )
            for reader in self.readers
        ]
        if not_started:
            members += (Member(task, {}, has_not_started=True) for task in self._waiting_tasks())
        return group_runs(members, seeds)

    def update_jobs(self, jobs: Sequence[Job]) -> None:
        """Updates the jobs from the latest poll."""
        if jobs == self._jobs:
            return
        self._jobs = jobs
        known = {(reader.job.ref, reader.job.workdir): reader for reader in self.readers}
        before = [(reader.job.ref, reader.job.state, reader.job.parameters) for reader in self.readers]
        # One that waits after a requeue keeps its curve. If none has started, the first says why.
        drawn = {key for key, reader in known.items() if reader.metrics.series}
        started: list[Job] = []
        self.not_started, self.unknown = [], []
        for job in jobs:
            if _has_not_started(job) and (job.ref, job.workdir) not in drawn:
                self.not_started.append(job)
            elif not is_task_group(job.id):
                started.append(job)
            elif is_shared(job) and job.task_count <= _MOST_LISTED:
                # The scheduler has forgotten them, but their files may be there.
                started += each_task(job)
            else:
                self.unknown.append(job)
        started = started or list(jobs[:1])
        self._started, self.readers = len(started), []
        for job, budget in self._within_limits(started):
            reader = known.get((job.ref, job.workdir)) or MetricsReader(
                self._workspace.cluster(job.cluster), job, self.source, budget
            )
            reader.update_job(job)
            self.readers.append(reader)
        if before and before != [
            (reader.job.ref, reader.job.state, reader.job.parameters) for reader in self.readers
        ]:
            self._wake()
            self._note_change()

    def retry(self) -> None:
        for reader in self.readers:
            reader.retry()
        self._wake()

    async def read(self) -> None:
        await asyncio.gather(*map(self._read_cluster, self._wakes))

    async def follow(self) -> None:
        """Keeps reading, with no scheduler call once the files are known. A slow cluster delays no other."""
        await asyncio.gather(*map(self._follow_cluster, self._wakes))

    def _within_limits(self, started: Sequence[Job]) -> list[tuple[Job, ReadBudget]]:
        """Returns the jobs to read, each with its budget.

        A configuration's seeds are read whole or not at all, as their mean stands for all of them.
        """
        if self._most_jobs is None:
            return [(job, self._budget) for job in started]
        keys = [configuration_of(job) for job in started]
        sizes = Counter(keys)
        totals = accumulate(sizes.values(), initial=0)
        included = {key for key, before in zip(sizes, totals, strict=False) if before < self._most_jobs}
        sizes.update(configuration_of(task) for task in self._waiting_tasks())
        unlimited = self._budget._replace(bytes=None)
        return [
            (job, unlimited if sizes[key] > 1 else self._budget)
            for job, key in zip(started, keys, strict=True)
            if key in included
        ]

    def _waiting_tasks(self) -> Iterator[Job]:
        are_few = sum(job.task_count for job in self.not_started) <= _MOST_LISTED
        for job in self.not_started:
            yield from each_task(job) if job.sweep and are_few and is_shared(job) else [job]

    async def _read_cluster(self, cluster: str) -> int:
        """Reads the cluster's jobs that are due, and returns how many there were."""
        due = [reader for reader in self.readers if reader.job.cluster == cluster and reader.is_due]
        if due:
            # One alone first, as what the scheduler says of its log serves all the tasks of an array.
            await due[0].catch_up(self._note_change)
            await catch_up_all(due[1:], self._note_change, self._workers)
        return len(due)

    async def _follow_cluster(self, cluster: str) -> None:
        while True:
            self._wakes[cluster].clear()
            count = await self._read_cluster(cluster)
            pause = _PAUSES[time.monotonic() - self._changed_at > timings().log_quiet_after]
            await wait_at_most(max(pause, count / _READS_PER_SECOND), self._wakes[cluster])

    def _wake(self) -> None:
        for event in self._wakes.values():
            event.set()

    def _note_change(self) -> None:
        self._changed_at = time.monotonic()
        self._changed()


def _has_not_started(job: Job) -> bool:
    """Whether the job is known not to have started. An unknown state gives False."""
    if is_task_group(job.id):
        return job.state not in (State.UNKNOWN, State.COMPLETED)
    waits = job.state is State.PENDING or (job.start is None and job.state is State.CANCELLED)
    return waits and not job.was_requeued
