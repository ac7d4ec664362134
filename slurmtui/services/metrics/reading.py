"""Reads one job's metrics, and after that only what is new."""

import time
from collections.abc import Callable, Collection
from typing import NamedTuple

from slurmtui.base.cooperative import yield_to_ui
from slurmtui.base.text import encoding_of
from slurmtui.errors import ActionFailed, LinkLost, NotFound, SlurmtuiError, Unreachable
from slurmtui.model.job import Job, State
from slurmtui.model.log_file import CLOCK_SLACK
from slurmtui.model.metrics import Metrics
from slurmtui.model.metrics_parsing import TableParser, parser_for
from slurmtui.services.cluster import Cluster
from slurmtui.services.logs.locate import Located, no_output_yet
from slurmtui.services.logs.reader import LogReader
from slurmtui.services.metrics.sources import Source, find_source

_BATCH_BYTES = 8192
_PAUSE_ONCE_ENDED = 10


class Allowance(NamedTuple):
    bytes: int | None
    """Of a longer log, only the end is read."""
    points: int
    points_of_one: int
    may_search: bool
    wanted: Collection[str]
    """Metrics that are kept however many others there are."""


class Reading:
    def __init__(self, cluster: Cluster, job: Job, source: Source, allowance: Allowance) -> None:
        self.cluster, self.job = cluster, job
        self.file: Located | None = None
        self.problem: SlurmtuiError | None = None
        self.parser = parser_for("", Metrics())
        self.left_out = 0
        """Bytes at the file's beginning."""
        self.progress = 0.0
        """Reaches 1 once all that was there has been read, or has failed to be."""
        self._source, self._allowance = source, allowance
        self._reader: LogReader | None = None
        self._path = ""
        self._unparsed = memoryview(b"")
        self._took_last_line = False
        self._read_at: float | None = None

    @property
    def metrics(self) -> Metrics:
        return self.parser.metrics

    @property
    def is_due(self) -> bool:
        if self._read_at is None or (isinstance(self.problem, LinkLost) and self.cluster.host.connected):
            return True
        rested = time.monotonic() - self._read_at > _PAUSE_ONCE_ENDED
        if self.job.state is State.RUNNING:
            return self.file is not None or rested
        if self.file is None and not isinstance(self.problem, Unreachable):
            # Looking for the log of a job that has ended can ask the scheduler.
            return False
        # A shared file system can deliver the last lines after the job has ended.
        just_ended = time.time() - (self.job.end or 0) < CLOCK_SLACK
        return rested and (just_ended or isinstance(self.problem, Unreachable))

    def update_job(self, job: Job) -> None:
        before, self.job = self.job, job
        if (before.state, before.start, before.stdout) != (job.state, job.start, job.stdout):
            self._read_at = None
            # Another run can write to another file, and why there is none depends on the state.
            if self._reader is None or (job.stdout and job.stdout != before.stdout):
                self.file = None

    def retry(self) -> None:
        """Looks for the file again. If it is the same, reading goes on where it was."""
        self._read_at = self.file = None

    async def catch_up(self, changed: Callable[[], None]) -> None:
        """Keeps a failure in `problem`, and with it what was read before. Cancelling loses nothing."""
        job, before = self.job, (str(self.problem), self.progress)
        self._read_at = None
        try:
            await self._advance(job, changed)
            self.problem = None
        except SlurmtuiError as error:
            awaited = isinstance(error, NotFound) and job.active and self._reader is None
            self.problem = no_output_yet(job, self.file.path) if awaited and self.file else error
        # Still due if a poll has changed the job meanwhile.
        self.progress, self._read_at = 1, time.monotonic() if job.state is self.job.state else None
        if before != (str(self.problem), self.progress):
            changed()

    async def _advance(self, job: Job, changed: Callable[[], None]) -> None:
        await self._parse()
        file = self.file = self.file or await find_source(
            self.cluster, job, self._source, search=self._allowance.may_search
        )
        reader = self._reader if self._reader and self._path == file.path else await self._begin(file.path)
        # Only as far as the file went at first, since a job can write faster than it is read.
        end = 0
        while True:
            piece = await reader.read()
            end = min(end or reader.size, reader.size)
            if piece.restart or (piece.data and self._took_last_line):
                self._reader = None
                reader = await self._begin(file.path)
                changed()
                continue
            self._unparsed = memoryview(piece.data)
            await self._parse()
            if piece.data:
                self.progress = 1 - max(0, end - reader.offset) / max(1, end - self.left_out)
                changed()
            if reader.offset >= end or not piece.data:
                break
        if not job.active and not piece.behind and self.parser.finish():
            self._took_last_line = True
            changed()

    async def _parse(self) -> None:
        while self._unparsed:
            self.parser.feed(bytes(self._unparsed[:_BATCH_BYTES]))
            # Even an empty view would keep the whole piece in memory.
            self._unparsed = self._unparsed[_BATCH_BYTES:] or memoryview(b"")
            await yield_to_ui()

    async def _begin(self, path: str) -> LogReader:
        allowance, reader = self._allowance, LogReader(self.cluster.files, path)
        parser = parser_for(path, Metrics(allowance.points, allowance.points_of_one, allowance.wanted))
        head = await self.cluster.files.read(path, 0, 2)
        if encoding_of(head.data) != "utf-8":
            raise ActionFailed(f"{path} is in UTF-16", hint="Save it as UTF-8.")
        # A table's columns are named by its latest heading, which can be anywhere.
        most = None if isinstance(parser, TableParser) else allowance.bytes
        self.left_out = max(0, head.file_size - (most or head.file_size))
        if self.left_out:
            parser.jump()
            reader.seek(self.left_out)
        self.parser, self._reader, self._path, self._took_last_line = parser, reader, path, False
        return reader
