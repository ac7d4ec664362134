"""What is remembered of one cluster. Each call is one short transaction, off the event loop."""

import hashlib
import json
import os
import time
from collections.abc import AsyncIterator, Callable, Collection, Mapping, Sequence
from typing import TypeVar

from msgspec import Struct
from msgspec.structs import replace

from slurmtui.config.schema import ClusterConfig
from slurmtui.model.coverage import Coverage, Span
from slurmtui.model.job import Job
from slurmtui.store.database import Database
from slurmtui.store.records import JobDecoder
from slurmtui.store.tables import TOP, Place, Tables

Result = TypeVar("Result")

PAGE = 400


class Page(Struct, frozen=True):
    jobs: list[Job]
    polled_at: float | None
    clock_ahead: float
    coverage: Coverage | None = None
    """On the last page: what all the pages together cover."""


def identity_of(config: ClusterConfig) -> str:
    """From where the config points, so that renaming a cluster loses nothing and mixes up nothing."""
    return _hash_of(config, config.setup, os.environ)


def place_of(config: ClusterConfig) -> str:
    """As its identity, but the same whatever `setup` and this process's environment say."""
    return _hash_of(config, None, {})


def _hash_of(config: ClusterConfig, setup: str | None, environment: Mapping[str, str]) -> str:
    parts = [config.host, config.user, config.port, config.ssh_config, config.scheduler, setup]
    parts += [value for own in config.scheduler_configs for value in own.identity]
    if config.host is None:
        parts += [os.uname().nodename, environment.get("SLURM_CONF"), environment.get("SLURM_CLUSTERS")]
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:32]


class Memory:
    """Where the store cannot be used, it knows nothing and keeps nothing."""

    def __init__(self, database: Database, name: str, config: ClusterConfig) -> None:
        self.database = database
        self._identity = identity_of(config)
        self._decoder = JobDecoder(name)
        self._picks: dict[tuple[object, bool], str] = {}

    async def recall(self, since: float, clock_ahead: float | None = None) -> AsyncIterator[Page]:
        """Active jobs first, and then those that ended last. `since` is by this machine's clock."""
        place: Place = TOP
        first: tuple[int, Coverage] | None = None

        def read(tables: Tables) -> Page:
            nonlocal place, first
            # From before the rows, as it must not take in what others store meanwhile.
            generation, coverage = first = first or (self.database.generation, tables.coverage)
            ahead = tables.clock_ahead if clock_ahead is None else clock_ahead
            rows = tables.page(place, since + ahead, PAGE)
            jobs = [tables.as_last_polled(row) for row in rows]
            if len(rows) == PAGE:
                place = (rows[-1].ended_at, rows[-1].number)
                return Page(jobs, tables.polled_at, ahead)
            whole = generation == self.database.generation
            covered = coverage.between(since, time.time()) if whole else Coverage()
            return Page(jobs, tables.polled_at, ahead, covered)

        while page := await self._read(read):
            yield page
            if page.coverage is not None:
                return

    async def families(self, families: Collection[str]) -> list[Job]:
        """Every record of these jobs, arrays and heterogeneous jobs."""
        return await self._read(lambda tables: [job for one in families for job in tables.family(one)]) or []

    async def save(self, jobs: Sequence[Job], seen_at: float) -> list[Job] | None:
        """Up to a few hundred. Returns them with what the store adds, or None if they were not stored."""
        bare = [replace(job, sweep=None) if job.sweep else job for job in jobs]
        informed = await self._write(lambda tables: tables.merge(bare, seen_at))
        pairs = zip(jobs, informed or (), strict=False)
        return informed and [replace(each, sweep=job.sweep) if job.sweep else each for job, each in pairs]

    async def save_patterns(self, tasks: Sequence[Job]) -> None:
        await self._write(lambda tables: tables.note_arrays(tasks))

    async def end_poll(
        self, active_ids: Collection[str], at: float, clock_ahead: float = 0, *, changed: bool = True
    ) -> None:
        await self._write(lambda tables: tables.end_poll(active_ids, at, clock_ahead, check_rows=changed))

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

    async def _read(self, work: Callable[[Tables], Result]) -> Result | None:
        return await self.database.read(lambda opened: work(Tables(opened, self._identity, self._decoder)))

    async def _write(self, work: Callable[[Tables], Result]) -> Result | None:
        return await self.database.write(lambda opened: work(Tables(opened, self._identity, self._decoder)))
