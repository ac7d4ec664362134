"""Streams a job's raw log bytes for the commands and the API: task by task, optionally until it ends."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Sequence
from os.path import dirname
from typing import Protocol

from slurmtui.base.text import first_few, printable
from slurmtui.errors import NotFound
from slurmtui.model.job import Job
from slurmtui.model.job_id import is_task_group
from slurmtui.services.cluster import Cluster
from slurmtui.services.jobs.lookup import ResolvedJob
from slurmtui.services.jobs.wait import StatusBatcher, Waiter
from slurmtui.services.logs.live import pause_between_reads
from slurmtui.services.logs.locate import locate, no_output_yet
from slurmtui.services.logs.reader import LogReader

# Each search walks the working directory, and an array can have thousands of tasks without a log.
_MOST_FAILED_SEARCHES = 3

OnChunk = Callable[[Job, bytes], Awaitable[None]]


class LogOutput(Protocol):
    """Where a `LogStream` sends its bytes and warnings."""

    def write(self, job: Job, data: bytes) -> None: ...

    async def drain(self) -> None:
        """Waits until what was written has been consumed, which holds reading back."""

    def warn(self, text: str) -> None:
        """Reports something about the log that is not part of it."""


class LogStream:
    """Writes the log of a job, or of each task of a job array, to a `LogOutput`."""

    def __init__(
        self, job: ResolvedJob, output: LogOutput, *, stderr: bool = False, lines: int | None = None
    ) -> None:
        self.target = job
        self._output = output
        self._stderr = stderr
        self._lines = lines
        self._readers: dict[str, LogReader] = {}
        self._finished: set[str] = set()
        self._warned: set[str] = set()
        self._failed_searches = 0
        self._grew_at = time.monotonic()

    async def print_once(self) -> None:
        """Prints what the logs hold now. Raises NotFound if there is no log at all."""
        self._raise_if_empty(await self._print_all())

    async def follow(self, batcher: StatusBatcher | None = None) -> None:
        """Prints until the job has ended and its last bytes are out. Survives a lost connection."""
        waiter = Waiter([self.target], self._output.warn, batcher)
        while True:
            async with waiter.outage.ride_out():
                await waiter.poll_if_due()
                (self.target,) = waiter.targets
                errors = await self._print_all()
                if waiter.finished:
                    return self._raise_if_empty(errors)
                for error in errors:
                    self._warn_once(error.title)
                self._lines = None
                await asyncio.sleep(pause_between_reads(self._grew_at))

    async def _print_all(self) -> list[NotFound]:
        errors = []
        several = len(self.target.records) > 1
        for job in self.target.records:
            if job.active:
                self._finished.discard(job.id)
            if job.id in self._finished or (several and is_task_group(job.id)):
                continue
            try:
                await self._print_new_output(job)
            except NotFound as error:
                errors.append(error)
            if not job.active:
                self._finished.add(job.id)
        return errors

    async def _print_new_output(self, job: Job) -> None:
        reader = self._readers.get(job.id) or await self._open(job)
        while True:
            try:
                chunk = await reader.read()
            except NotFound:
                raise NotFound(f"The log of {job.ref} was deleted") from None
            if chunk.restart:
                self._output.warn(f"The log of {job.ref} was {chunk.restart}; reading it from the start")
            if chunk.data:
                self._grew_at = time.monotonic()
            self._output.write(job, chunk.data)
            await self._output.drain()
            if not chunk.behind or not chunk.data:
                return

    async def _open(self, job: Job) -> LogReader:
        cluster = self.target.cluster
        try:
            log = await locate(
                cluster, job, stderr=self._stderr, search=self._failed_searches < _MOST_FAILED_SEARCHES
            )
        except NotFound:
            self._failed_searches += not job.active and job.start is not None
            raise
        reader = LogReader(log.files(cluster), log.path)
        try:
            if self._lines is not None:
                await reader.start_at_last_lines(self._lines)
            elif job.active:
                await reader.read(0)
        except NotFound:
            raise no_output_yet(job, log.path) from None
        if log.is_pulled:
            self._warn_once(f"Cleaned up from {cluster.name}; reading the pulled copy in {dirname(log.path)}")
        if log.guess:
            self._output.warn(f"The log of {job.ref} is assumed to be {log.path} (a guess: {log.guess})")
        if log.others:
            for other in first_few(list(log.others), 5):
                self._output.warn(f"  or it is {other}")
            self._output.warn(f"`slurmtui logs {job.ref} --file PATH` picks one, and remembers it")
        if log.changed_since:
            self._output.warn(f"{log.path} was written to after {job.ref} ended, perhaps by another job")
        self._readers[job.id] = reader
        return reader

    def _raise_if_empty(self, errors: list[NotFound]) -> None:
        if errors and not self._readers:
            raise errors[0]
        for error in errors:
            self._warn_once(error.title)

    def _warn_once(self, text: str) -> None:
        if text not in self._warned:
            self._warned.add(text)
            self._output.warn(text)


class _CallbackOutput:
    """An output that awaits a callback for each chunk."""

    def __init__(self, on_chunk: OnChunk, warn: Callable[[str], None]) -> None:
        self._pieces: list[tuple[Job, bytes]] = []
        self._on_chunk = on_chunk
        self._warn = warn

    def write(self, job: Job, data: bytes) -> None:
        if data:
            self._pieces.append((job, data))

    async def drain(self) -> None:
        while self._pieces:
            await self._on_chunk(*self._pieces.pop(0))

    def warn(self, text: str) -> None:
        self._warn(text)


async def read_logs(
    jobs: Sequence[ResolvedJob],
    on_chunk: OnChunk,
    warn: Callable[[str], None],
    *,
    follow: Callable[[Cluster], StatusBatcher] | None,
    stderr: bool,
    lines: int | None,
) -> None:
    """Passes the logs to `on_chunk`: with `follow`, until its batchers say that the jobs have ended.

    Raises NotFound only if none of them has a log.
    """
    errors: list[NotFound] = []

    async def read(job: ResolvedJob) -> None:
        stream = LogStream(job, _CallbackOutput(on_chunk, warn), stderr=stderr, lines=lines)
        try:
            await (stream.follow(follow(job.cluster)) if follow else stream.print_once())
        except NotFound as error:
            errors.append(error)

    if follow:
        readers = [asyncio.create_task(read(job), name="follow a log") for job in jobs]
        try:
            await asyncio.gather(*readers)
        finally:
            for reader in readers:
                reader.cancel()
    else:
        for job in jobs:
            await read(job)
    if len(errors) == len(jobs):
        raise errors[0]
    for error in errors:
        warn(error.title)


class Headings:
    """The `==> job <==` headings that keep the logs of a job array's tasks apart in one stream."""

    def __init__(self, job_id: str) -> None:
        self.at_line_start = True
        self._job_id = job_id
        self._writing_for: str | None = None

    def before(self, job: Job, data: bytes) -> bytes:
        """Returns the heading that goes before this chunk of the job's log, which is usually empty."""
        heading = ""
        if job.id != self._job_id and job.ref != self._writing_for:
            heading = ("" if self.at_line_start else "\n") + f"==> {printable(job.ref)} <==\n"
        self._writing_for, self.at_line_start = job.ref, data.endswith(b"\n")
        return heading.encode()
