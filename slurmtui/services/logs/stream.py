"""A log's exact bytes, for a command: every task's in turn, and if asked until the job ends."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Sequence
from typing import Protocol

from slurmtui.base.text import first_few, printable
from slurmtui.errors import NotFound
from slurmtui.model.job import Job
from slurmtui.model.job_id import is_task_group
from slurmtui.services.jobs.lookup import ResolvedJob
from slurmtui.services.jobs.wait import StatusBatcher, Waiter
from slurmtui.services.logs.live import pause_between_reads
from slurmtui.services.logs.locate import locate, no_output_yet
from slurmtui.services.logs.reader import LogReader

# Each search walks the working directory, and an array can have thousands of tasks without a log.
_MOST_VAIN_SEARCHES = 3


class LogOutput(Protocol):
    def write(self, job: Job, data: bytes) -> None: ...

    def warn(self, text: str) -> None:
        """Something about the log that is not part of it."""


class LogStream:
    def __init__(
        self, target: ResolvedJob, output: LogOutput, *, stderr: bool = False, lines: int | None = None
    ) -> None:
        self.target = target
        self._output = output
        self._stderr = stderr
        self._lines = lines
        self._readers: dict[str, LogReader] = {}
        self._finished: set[str] = set()
        self._remarks: set[str] = set()
        self._vain_searches = 0
        self._grew_at = time.monotonic()

    async def print_once(self) -> None:
        """Raises NotFound if there is no log at all."""
        self._raise_if_empty(await self._pass())

    async def follow(self, rounds: StatusBatcher | None = None) -> None:
        """Return once the job has ended and its last bytes are out. Rides out a lost link."""
        waiter = Waiter([self.target], self._output.warn, rounds)
        while True:
            async with waiter.outage.ride_out():
                await waiter.poll_if_due()
                (self.target,) = waiter.targets
                absences = await self._pass()
                if waiter.finished:
                    return self._raise_if_empty(absences)
                for absence in absences:
                    self._warn_once(absence.title)
                self._lines = None
                await asyncio.sleep(pause_between_reads(self._grew_at))

    async def _pass(self) -> list[NotFound]:
        absences = []
        several = len(self.target.records) > 1
        for job in self.target.records:
            if job.active:
                self._finished.discard(job.id)
            if job.id in self._finished or (several and is_task_group(job.id)):
                continue
            try:
                await self._print_news(job)
            except NotFound as absence:
                absences.append(absence)
            if not job.active:
                self._finished.add(job.id)
        return absences

    async def _print_news(self, job: Job) -> None:
        reader = self._readers.get(job.id) or await self._open(job)
        while True:
            try:
                news = await reader.read()
            except NotFound:
                raise NotFound(f"The log of {job.ref} was deleted") from None
            if news.restart:
                self._output.warn(f"The log of {job.ref} was {news.restart}; reading it from the start")
            if news.data:
                self._grew_at = time.monotonic()
            self._output.write(job, news.data)
            await self._drain()
            if not news.behind or not news.data:
                return

    async def _drain(self) -> None:
        """Where a subclass holds reading back until its output has been taken."""

    async def _open(self, job: Job) -> LogReader:
        cluster = self.target.cluster
        try:
            log = await locate(
                cluster, job, stderr=self._stderr, search=self._vain_searches < _MOST_VAIN_SEARCHES
            )
        except NotFound:
            self._vain_searches += not job.active and job.start is not None
            raise
        reader = LogReader(cluster.files, log.path)
        try:
            if self._lines is not None:
                await reader.start_at_last_lines(self._lines)
            elif job.active:
                await reader.read(0)
        except NotFound:
            raise no_output_yet(job, log.path) from None
        if log.guess:
            self._output.warn(f"The log of {job.ref} is taken to be {log.path} (a guess: {log.guess})")
        if log.others:
            for other in first_few(list(log.others), 5):
                self._output.warn(f"  or it is {other}")
            self._output.warn(f"`slurmtui logs {job.ref} --file PATH` picks one, and remembers it")
        if log.changed_since:
            self._output.warn(f"{log.path} was written to after {job.ref} ended, perhaps by another job")
        self._readers[job.id] = reader
        return reader

    def _raise_if_empty(self, absences: list[NotFound]) -> None:
        if absences and not self._readers:
            raise absences[0]
        for absence in absences:
            self._warn_once(absence.title)

    def _warn_once(self, text: str) -> None:
        if text not in self._remarks:
            self._remarks.add(text)
            self._output.warn(text)


# Logs for a caller that takes them piece by piece, and is never read far ahead of.

Take = Callable[[Job, bytes], Awaitable[None]]


class _Pending:
    def __init__(self, warn: Callable[[str], None]) -> None:
        self.pieces: list[tuple[Job, bytes]] = []
        self._warn = warn

    def write(self, job: Job, data: bytes) -> None:
        if data:
            self.pieces.append((job, data))

    def warn(self, text: str) -> None:
        self._warn(text)


class _Handing(LogStream):
    def __init__(
        self,
        target: ResolvedJob,
        take: Take,
        warn: Callable[[str], None],
        *,
        stderr: bool,
        lines: int | None,
    ) -> None:
        self._pending, self._take = _Pending(warn), take
        super().__init__(target, self._pending, stderr=stderr, lines=lines)

    async def _drain(self) -> None:
        while self._pending.pieces:
            await self._take(*self._pending.pieces.pop(0))


async def read_logs(
    targets: Sequence[ResolvedJob],
    take: Take,
    warn: Callable[[str], None],
    *,
    follow: StatusBatcher | None,
    stderr: bool,
    lines: int | None,
) -> None:
    """Hands the logs to `take`: with `follow`, until its polls say that the jobs have ended.

    Raises NotFound only if none of them has a log.
    """
    absences: list[NotFound] = []

    async def read(target: ResolvedJob) -> None:
        stream = _Handing(target, take, warn, stderr=stderr, lines=lines)
        try:
            await (stream.follow(follow) if follow else stream.print_once())
        except NotFound as absence:
            absences.append(absence)

    if follow:
        readers = [asyncio.create_task(read(target), name="follow a log") for target in targets]
        try:
            await asyncio.gather(*readers)
        finally:
            for reader in readers:
                reader.cancel()
    else:
        for target in targets:
            await read(target)
    if len(absences) == len(targets):
        raise absences[0]
    for absence in absences:
        warn(absence.title)


# The headings that keep the logs of an array's tasks apart in one stream.


class Headings:
    def __init__(self, job_id: str) -> None:
        self.at_line_start = True
        self._job_id = job_id
        self._writing_for: str | None = None

    def before(self, job: Job, data: bytes) -> bytes:
        """What goes in front of this piece of that job's log, which is mostly nothing."""
        heading = ""
        if job.id not in (self._job_id, self._writing_for):
            heading = ("" if self.at_line_start else "\n") + f"==> {printable(job.ref)} <==\n"
        self._writing_for, self.at_line_start = job.id, data.endswith(b"\n")
        return heading.encode()
