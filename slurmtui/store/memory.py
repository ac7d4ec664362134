"""What is remembered of one cluster. Each call is one short transaction, off the event loop."""

import hashlib
import json
import os
import time
from collections.abc import AsyncIterator, Callable, Collection, Sequence
from typing import TypeVar

from msgspec import Struct

from slurmtui.config.schema import ClusterConfig
from slurmtui.model.coverage import Coverage, Span
from slurmtui.model.job import Job
from slurmtui.model.run import Run
from slurmtui.model.submission import Submission
from slurmtui.store.database import Database
from slurmtui.store.records import JobDecoder
from slurmtui.store.tables import TOP, Place, Tables

Result = TypeVar("Result")

PAGE = 400


class Page(Struct, frozen=True):
    jobs: list[Job]
    polled_at: float | None
    coverage: Coverage | None = None
    """On the last page: what all the pages together cover."""


def identity_of(config: ClusterConfig) -> str:
    """From where the config points, so that renaming a cluster loses nothing and mixes up nothing."""
    parts = [config.host, config.user, config.port, config.ssh_config, config.scheduler, config.setup]
    if config.context or config.namespace:
        parts += [config.context, config.namespace]
    if config.host is None:
        parts += [os.uname().nodename, os.environ.get("SLURM_CONF"), os.environ.get("SLURM_CLUSTERS")]
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:32]


class Memory:
    """Where the store cannot be used, it knows nothing and keeps nothing."""

    def __init__(self, database: Database, name: str, config: ClusterConfig) -> None:
        self.database = database
        self._identity = identity_of(config)
        self._decoder = JobDecoder(name)
        self._picks: dict[tuple[object, bool], str] = {}

    async def recall(self, since: float) -> AsyncIterator[Page]:
        """Active jobs first, and then those that ended last."""
        place: Place = TOP
        first: tuple[int, Coverage] | None = None

        def read(tables: Tables) -> Page:
            nonlocal place, first
            # From before the rows, as it must not take in what others store meanwhile.
            generation, coverage = first = first or (self.database.generation, tables.coverage)
            rows = tables.page(place, since, PAGE)
            jobs = [tables.as_last_polled(row) for row in rows]
            if len(rows) == PAGE:
                place = (rows[-1].ended_at, rows[-1].number)
                return Page(jobs, tables.polled_at)
            whole = generation == self.database.generation
            return Page(jobs, tables.polled_at, coverage.between(since, time.time()) if whole else Coverage())

        while page := await self._read(read):
            yield page
            if page.coverage is not None:
                return

    async def families(self, families: Collection[str]) -> list[Job]:
        """Every record of these jobs, arrays and heterogeneous jobs."""
        return await self._read(lambda tables: [job for one in families for job in tables.family(one)]) or []

    async def save(self, jobs: Sequence[Job], seen_at: float) -> list[Job] | None:
        """Up to a few hundred. Returns them with what the store adds, or None if they were not stored."""
        return await self._write(lambda tables: tables.merge(jobs, seen_at))

    async def save_patterns(self, tasks: Sequence[Job]) -> None:
        await self._write(lambda tables: tables.note_arrays(tasks))

    async def end_poll(self, active_ids: Collection[str], at: float, *, changed: bool = True) -> None:
        await self._write(lambda tables: tables.end_poll(active_ids, at, check_rows=changed))

    async def cover(self, span: Span, generation: int) -> None:
        """`generation` is the database's from before the span's jobs were saved."""

        def write(tables: Tables) -> None:
            if generation == self.database.generation:
                tables.set_coverage(tables.coverage.including(*span, time.time()))

        await self._write(write)

    async def doubt_coverage(self) -> None:
        await self._write(lambda tables: tables.set_coverage(tables.coverage.after_failure(time.time())))

    async def picked_log(self, job: Job, *, stderr: bool) -> str | None:
        """The file that the person chose as the job's log."""
        stored = await self._read(lambda tables: tables.picked_log(job, stderr))
        return self._picks.get((job.key, stderr), stored)

    async def pick_log(self, job: Job, path: str, *, stderr: bool) -> None:
        # Also here, so that it holds for this run even if the store cannot be written.
        self._picks[job.key, stderr] = path
        await self._write(lambda tables: tables.pick_log(job, stderr, path))

    async def save_run(self, run: Run, submission: Submission) -> bool:
        return bool(await self._write(lambda tables: tables.save_run(run, submission)))

    async def runs(self, job_ids: Sequence[str]) -> dict[str, Run]:
        return await self._read(lambda tables: tables.runs(job_ids)) or {}

    async def parts_of(self, split: str) -> list[Run]:
        """This cluster's arrays of a sweep that took several."""
        return await self._read(lambda tables: tables.parts_of(split)) or []

    async def submission(self, job_id: str) -> Submission | None:
        return await self._read(lambda tables: tables.submission(job_id))

    async def _read(self, work: Callable[[Tables], Result]) -> Result | None:
        return await self.database.read(lambda opened: work(Tables(opened, self._identity, self._decoder)))

    async def _write(self, work: Callable[[Tables], Result]) -> Result | None:
        return await self.database.write(lambda opened: work(Tables(opened, self._identity, self._decoder)))
