"""The job cache: one cluster's jobs in SQLite, so that history need not be fetched again."""

import hashlib
import json
import os
import sqlite3
import time
from collections.abc import AsyncIterator, Callable, Collection, Mapping, Sequence
from typing import NamedTuple, TypeVar

from msgspec import Struct
from msgspec.structs import replace

from slurmtui.base import text
from slurmtui.config.schema import ClusterConfig
from slurmtui.model.coverage import Coverage, Span
from slurmtui.model.job import Job, State, with_cause, with_run_of, without_run
from slurmtui.model.job_id import parent_id_of
from slurmtui.model.job_identity import is_earlier_run, is_same_job
from slurmtui.model.merge import (
    after_leaving_queue,
    inherit,
    last_moment,
    merge_records,
    merge_stored,
    with_key_of,
)
from slurmtui.store.database import Damaged, Database
from slurmtui.store.records import JobDecoder, decode_coverage, encode

# Sorts active jobs ahead of the newest finished one.
_NOT_ENDED = 1 << 62
# Whole rows of six. Before 3.32 SQLite takes 999 values in a statement.
_MAX_SQL_VALUES = 996

PageKey = tuple[int, int]
_FIRST_PAGE: PageKey = (_NOT_ENDED + 1, 0)

Result = TypeVar("Result")

PAGE = 400


class StoredJob(NamedTuple):
    """A row of the `jobs` table."""

    number: int
    ended_at: int
    seen_at: float
    job: Job


class Tables:
    """One cluster's rows, inside a transaction. A write merges with what is there, as others write too."""

    def __init__(self, connection: sqlite3.Connection, identity: str, decoder: JobDecoder) -> None:
        self._execute = connection.execute
        self._identity = identity
        self._decoder = decoder
        # Not by name: a file that a full disk has kept from being migrated is still read.
        row = self._execute("SELECT * FROM clusters WHERE identity = ?", (identity,)).fetchone()
        if row and len(row) < 4:
            raise Damaged("a cluster lacks a column")
        self._number: int | None = row[0] if row else None
        self.polled_at: float | None = row[2] if row else None
        self._coverage: bytes | None = row[3] if row else None
        self.clock_ahead: float = row[4] if row and row[4:] else 0
        """How far the cluster's clock was ahead of this machine's at the last poll."""

    @property
    def coverage(self) -> Coverage:
        return decode_coverage(self._coverage)

    def page(self, below: PageKey, since: float, size: int) -> list[StoredJob]:
        """Returns the next `size` rows: active jobs first, and then those that ended last."""
        # In two parts, because SQLite would walk through all the rows that share one end.
        order = "ORDER BY ended_at DESC, rowid DESC LIMIT ?"
        rows = self._rows(f"ended_at = ? AND rowid < ? {order}", *below, size)
        return rows + self._rows(f"ended_at < ? AND ended_at >= ? {order}", below[0], since, size - len(rows))

    def records_of(self, parent_id: str) -> list[Job]:
        rows = self._rows("id = ?", parent_id) + self._rows("family = ? AND family != id", parent_id)
        return [row.job for row in rows]

    def parent_ids(self) -> set[str]:
        query = "SELECT DISTINCT family FROM jobs WHERE cluster = ?"
        return {parent_id for (parent_id,) in self._execute(query, (self._number,))}

    def as_last_polled(self, row: StoredJob) -> Job:
        """Returns the job with its times as of the last poll. A row is not rewritten just for those."""
        job = row.job
        if job.state is not State.RUNNING or job.elapsed is None or not self.polled_at:
            return job
        passed = max(0, round(self.polled_at - row.seen_at))
        cpu_time = None if job.cpu_time is None else job.cpu_time + passed * (job.cpus or 0)
        return replace(job, elapsed=job.elapsed + passed, cpu_time=cpu_time)

    def merge(self, jobs: Sequence[Job], seen_at: float) -> list[Job]:
        """Stores the records, and returns them with what the store adds to them."""
        self._register()
        stored: dict[str, list[StoredJob]] = {}
        for old in self._rows(f"id IN ({_placeholders(jobs)})", *(job.id for job in jobs)):
            stored.setdefault(old.job.id, []).append(old)
        arrays = self.save_array_patterns(jobs)
        is_outdated = _is_later(self.polled_at, seen_at)
        enriched: list[Job] = []
        added: list[object] = []
        for job in jobs:
            job = inherit(arrays.get(parent_id_of(job.id)), job) if arrays else job
            row = next((old for old in stored.get(job.id, ()) if is_same_job(old.job, job)), None)
            if row:
                merged = merge_records(row.job, job, is_stale=_is_later(row.seen_at, seen_at))
                if merged != row.job:
                    self._update(row, merged, seen_at if merged.active else max(seen_at, row.seen_at))
                job = with_key_of(merged, merge_stored(job, merged, is_queued=job.active))
            elif not (job.active and is_outdated):
                added += (
                    self._number,
                    parent_id_of(job.id),
                    job.id,
                    self._end(job, seen_at),
                    seen_at,
                    encode(job),
                )
            enriched.append(job)
        # Few statements, since each costs the thread a wait for the GIL.
        for start in range(0, len(added), _MAX_SQL_VALUES):
            values = added[start : start + _MAX_SQL_VALUES]
            rows = ",".join(["(?,?,?,?,?,?)"] * (len(values) // 6))
            self._execute(f"INSERT INTO jobs VALUES {rows}", values)
        return enriched

    def set_cause(self, job: Job) -> None:
        """Stores the job with its cause, which replaces any that was read before."""
        self.merge([job], time.time())
        for row in self._rows("id = ?", job.id):
            if (
                is_same_job(row.job, job)
                and row.job.start == job.start
                and row.job.details.cause != job.details.cause
            ):
                self._update(row, with_cause(row.job, job.details.cause), row.seen_at)

    def forget(self, jobs: Sequence[Job]) -> None:
        for job in jobs:
            for row in self._rows("id = ?", job.id) + self._rows("family = ?", job.id):
                if is_same_job(row.job, job):
                    self._execute("DELETE FROM jobs WHERE rowid = ?", (row.number,))

    def save_array_patterns(self, jobs: Sequence[Job]) -> dict[str, Job]:
        """Stores a record with each array's log patterns, which outlives the ids of its waiting tasks."""
        tasks = [(array, job) for job in jobs if (array := job.array_id)]
        if not tasks:
            return {}
        self._register()
        ids = list({array for array, _ in tasks})
        query = f"SELECT record FROM arrays WHERE cluster = ? AND id IN ({_placeholders(ids)})"
        records = [record for (record,) in self._execute(query, (self._number, *ids))]
        arrays = {parent_id_of(job.id): job for job in self._decoder.decode(records)}
        for array, job in tasks:
            known = arrays.get(array)
            if job.stdout_pattern and (
                not known or (is_earlier_run(known, job) and not is_same_job(known, job))
            ):
                arrays[array] = job
                self._execute("REPLACE INTO arrays VALUES (?, ?, ?)", (self._number, array, encode(job)))
        return arrays

    def end_poll(
        self, active_ids: Collection[str], at: float, clock_ahead: float, *, check_rows: bool
    ) -> None:
        """Records the end of a poll. Any other job that is stored as active has left the queue."""
        self._register()
        if _is_later(self.polled_at, at):
            return
        self.clock_ahead = clock_ahead
        query = "SELECT count(*) FROM jobs WHERE cluster = ? AND ended_at = ?"
        if check_rows or self._execute(query, (self._number, _NOT_ENDED)).fetchone()[0] != len(active_ids):
            query = (
                "SELECT rowid, id, seen_at FROM jobs WHERE cluster = ? AND ended_at = ? ORDER BY seen_at DESC"
            )
            listed = {job_id.encode() for job_id in active_ids}
            for number, job_id, seen_at in self._execute(query, (self._number, _NOT_ENDED)).fetchall():
                if job_id in listed:
                    # Any other row with this id is an earlier job's.
                    listed.remove(job_id)
                elif not _is_later(seen_at, at):
                    self._left_queue(self._rows("rowid = ?", number)[0], at)
        query = "UPDATE clusters SET polled_at = ?, clock_ahead = ? WHERE number = ?"
        self._execute(query, (at, clock_ahead, self._number))

    def set_coverage(self, coverage: Coverage) -> None:
        self._register()
        self._execute("UPDATE clusters SET coverage = ? WHERE number = ?", (encode(coverage), self._number))

    def picked_log(self, job: Job, stderr: bool) -> str | None:
        query = """SELECT CAST(path AS BLOB) FROM picked_logs
            WHERE cluster = ? AND id = ? AND submit IN (?, ?) AND is_stderr = ? ORDER BY rowid DESC"""
        found = self._execute(query, (self._number, job.id, job.submit, job.key[2] or 0, stderr)).fetchone()
        return text.decode(found[0]) if found else None

    def pick_log(self, job: Job, stderr: bool, path: str) -> None:
        self._register()
        row = (self._number, job.id, job.key[2] or 0, stderr, text.encode(path))
        self._execute("REPLACE INTO picked_logs VALUES (?, ?, ?, ?, ?)", row)

    def _left_queue(self, row: StoredJob, at: float) -> None:
        if left := after_leaving_queue(self.as_last_polled(row)):
            self._update(row, left, at)
        else:
            self._execute("DELETE FROM jobs WHERE rowid = ?", (row.number,))

    def _update(self, row: StoredJob, job: Job, seen_at: float) -> None:
        self._execute(
            "UPDATE jobs SET ended_at = ?, seen_at = ?, record = ? WHERE rowid = ?",
            (self._end(job, seen_at), seen_at, encode(job), row.number),
        )

    def _end(self, job: Job, seen_at: float) -> int:
        if job.active:
            return _NOT_ENDED
        return last_moment(job) if job.has_ended else int(seen_at + self.clock_ahead)

    def _register(self) -> None:
        if self._number is None:
            query = "INSERT INTO clusters (identity) VALUES (?)"
            self._number = self._execute(query, (self._identity,)).lastrowid

    def _rows(self, condition: str, *values: object) -> list[StoredJob]:
        query = f"SELECT rowid, ended_at, seen_at, record FROM jobs WHERE cluster = ? AND {condition}"
        found = self._execute(query, (self._number, *values)).fetchall()
        jobs = self._decoder.decode([row[3] for row in found])
        return [StoredJob(row[0], row[1], row[2], job) for row, job in zip(found, jobs, strict=True)]


def _is_later(stored: float | None, moment: float) -> bool:
    """Whether `stored` is later. A future time came from a wrong clock, and must not block writes."""
    return stored is not None and moment < stored <= time.time()


def _placeholders(values: Collection[object]) -> str:
    return ",".join("?" * len(values))


class JobPage(Struct, frozen=True):
    """One page of the jobs that `ClusterStore.load` reads."""

    jobs: list[Job]
    polled_at: float | None
    clock_ahead: float
    coverage: Coverage | None = None
    """On the last page: what all the pages together cover."""


def identity_of(config: ClusterConfig) -> str:
    """Returns a hash of where the config points, so that renaming a cluster loses and mixes up nothing."""
    return _hash_of(config, config.setup, os.environ)


def place_of(config: ClusterConfig) -> str:
    """Returns a hash like `identity_of`, but one that ignores `setup` and this process's environment."""
    return _hash_of(config, None, {})


def _hash_of(config: ClusterConfig, setup: str | None, environment: Mapping[str, str]) -> str:
    parts = [config.host, config.user, config.port, config.ssh_config, config.scheduler, setup]
    parts += [value for own in config.scheduler_configs for value in own.identity]
    if config.host is None and not config.is_a_service:
        parts += [os.uname().nodename, environment.get("SLURM_CONF"), environment.get("SLURM_CLUSTERS")]
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:32]


class ClusterStore:
    """What is stored of one cluster. Each call is one short transaction, off the event loop.

    Where the database cannot be used, reads find nothing and writes are dropped.
    """

    def __init__(self, database: Database, name: str, config: ClusterConfig) -> None:
        self.database = database
        self._identity = identity_of(config)
        self._decoder = JobDecoder(name)
        self._picks: dict[tuple[object, bool], str] = {}

    async def load(self, since: float, clock_ahead: float | None = None) -> AsyncIterator[JobPage]:
        """Yields pages of jobs: active ones, then the latest to end. `since` is by this machine's clock."""
        page_key: PageKey = _FIRST_PAGE
        first: tuple[int, Coverage] | None = None

        def read(tables: Tables) -> JobPage:
            nonlocal page_key, first
            # Read before the rows, so that it does not include what others store meanwhile.
            generation, coverage = first = first or (self.database.generation, tables.coverage)
            ahead = tables.clock_ahead if clock_ahead is None else clock_ahead
            rows = tables.page(page_key, since + ahead, PAGE)
            jobs = [tables.as_last_polled(row) for row in rows]
            if len(rows) == PAGE:
                page_key = (rows[-1].ended_at, rows[-1].number)
                return JobPage(jobs, tables.polled_at, ahead)
            whole = generation == self.database.generation
            covered = coverage.between(since, time.time()) if whole else Coverage()
            return JobPage(jobs, tables.polled_at, ahead, covered)

        while page := await self._read(read):
            yield page
            if page.coverage is not None:
                return

    async def parent_ids(self) -> set[str]:
        """Returns the ids of the stored jobs and arrays."""
        return await self._read(Tables.parent_ids) or set()

    async def load_by_parent(self, parent_ids: Collection[str]) -> list[Job]:
        """Returns every record of these jobs, arrays and heterogeneous jobs."""
        return (
            await self._read(
                lambda tables: [job for parent_id in parent_ids for job in tables.records_of(parent_id)]
            )
            or []
        )

    async def save(self, jobs: Sequence[Job], seen_at: float) -> list[Job] | None:
        """Stores up to a few hundred jobs. Returns them with what the store adds, or None if it failed."""
        bare = list(map(without_run, jobs))
        enriched = await self._write(lambda tables: tables.merge(bare, seen_at))
        return enriched and list(map(with_run_of, jobs, enriched))

    async def save_cause(self, job: Job) -> None:
        await self._write(lambda tables: tables.set_cause(without_run(job)))

    async def forget(self, jobs: Sequence[Job]) -> None:
        """Deletes every record of these jobs and whole arrays."""
        await self._write(lambda tables: tables.forget(jobs))

    async def save_patterns(self, tasks: Sequence[Job]) -> None:
        await self._write(lambda tables: tables.save_array_patterns(tasks))

    async def end_poll(
        self, active_ids: Collection[str], at: float, clock_ahead: float = 0, *, changed: bool = True
    ) -> None:
        await self._write(lambda tables: tables.end_poll(active_ids, at, clock_ahead, check_rows=changed))

    async def cover(self, span: Span, generation: int) -> None:
        """Marks the span as read. `generation` is the database's from before its jobs were saved."""

        def write(tables: Tables) -> None:
            if generation == self.database.generation:
                tables.set_coverage(tables.coverage.including(*span, time.time()))

        await self._write(write)

    async def invalidate_coverage(self) -> None:
        await self._write(lambda tables: tables.set_coverage(tables.coverage.after_failure(time.time())))

    async def picked_log(self, job: Job, *, stderr: bool) -> str | None:
        """Returns the file that the user chose as the job's log."""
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
