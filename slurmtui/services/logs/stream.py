"""A log's exact bytes, for a command: every task's in turn, and if asked until the job ends."""

import asyncio
from typing import Protocol

from slurmtui.errors import NotFound, Unreachable
from slurmtui.model.job import Job
from slurmtui.model.job_id import is_task_group
from slurmtui.services.jobs import Target
from slurmtui.services.logs.locate import locate, missing
from slurmtui.services.logs.reader import LogReader
from slurmtui.services.wait import Waiter

_PAUSE_BETWEEN_READS = 0.35


class LogOutput(Protocol):
    def write(self, job: Job, data: bytes) -> None: ...

    def remark(self, text: str) -> None:
        """Something about the log that is not part of it."""


class LogStream:
    def __init__(
        self, target: Target, output: LogOutput, *, stderr: bool = False, lines: int | None = None
    ) -> None:
        self.target = target
        self._output = output
        self._stderr = stderr
        self._lines = lines
        self._readers: dict[str, LogReader] = {}
        self._finished: set[str] = set()
        self._remarks: set[str] = set()

    async def print_once(self) -> None:
        """Raises NotFound if there is no log at all."""
        self._raise_if_empty(await self._pass())

    async def follow(self) -> None:
        """Return once the job has ended and its last bytes are out. Rides out a lost link."""
        waiter = Waiter([self.target], self._output.remark)
        while True:
            try:
                await waiter.poll_if_due()
                (self.target,) = waiter.targets
                absences = await self._pass()
            except Unreachable as error:
                await waiter.ride_out(error)
                continue
            if waiter.finished:
                return self._raise_if_empty(absences)
            for absence in absences:
                self._remark_once(absence.title)
            self._lines = None
            await asyncio.sleep(_PAUSE_BETWEEN_READS)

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
            news = await reader.read()
            if news.restarted:
                self._output.remark(
                    f"The log of {job.ref} was truncated or replaced; reading it from the start"
                )
            self._output.write(job, news.data)
            if not news.behind or not news.data:
                return

    async def _open(self, job: Job) -> LogReader:
        cluster = self.target.cluster
        log = await locate(cluster, job, stderr=self._stderr)
        reader = LogReader(cluster.files, log.path)
        try:
            await cluster.files.stat(log.path)
        except NotFound:
            raise missing(job, log) from None
        if self._lines is not None:
            await reader.start_at_last_lines(self._lines)
        if log.guess:
            self._output.remark(f"The log of {job.ref} is taken to be {log.path} (a guess: {log.guess})")
        self._readers[job.id] = reader
        return reader

    def _raise_if_empty(self, absences: list[NotFound]) -> None:
        if absences and not self._readers:
            raise absences[0]
        for absence in absences:
            self._remark_once(absence.title)

    def _remark_once(self, text: str) -> None:
        if text not in self._remarks:
            self._remarks.add(text)
            self._output.remark(text)
