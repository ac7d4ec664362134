"""Finds the file that holds a job's metrics and reads it, after the first time only what is new."""

import posixpath
import re
import time
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from typing import NamedTuple

from slurmtui.base.cooperative import yield_to_ui
from slurmtui.base.text import encoding_of, suggest
from slurmtui.errors import ActionFailed, ConnectionLost, NotFound, SlurmtuiError, Unreachable, UsageError
from slurmtui.model.files import FileEntry
from slurmtui.model.job import Job, State
from slurmtui.model.log_file import CLOCK_SLACK, is_named_for
from slurmtui.model.spec import OUT, fill_in, names_in
from slurmtui.services.cluster import Cluster
from slurmtui.services.jobs.requeues import was_requeued
from slurmtui.services.logs.locate import Entries, LocatedLog, likely_paths, locate, no_output_yet, pulled
from slurmtui.services.logs.reader import LogReader
from slurmtui.services.metrics.parse_file import TABLE_ENDINGS, TableParser, parser_for
from slurmtui.services.metrics.series import Metrics
from slurmtui.services.outputs import placeholders

_ENDINGS = (*TABLE_ENDINGS, ".jsonl", ".ndjson")
_DEPTH = 3
_MOST_SUGGESTED = 50

_BATCH_BYTES = 8192
_PAUSE_ONCE_ENDED = 10


class Source(NamedTuple):
    """Where a job's metrics are read from: one of its logs, or a file in its folder."""

    file: str | None = None
    """A path from the working directory, which may have placeholders. None means the log."""
    stderr: bool = False

    def __str__(self) -> str:
        return self.file or ("the error log" if self.stderr else "the log")


class Prefetched(NamedTuple):
    """What was fetched for many jobs at once, just before they are read."""

    entries: Entries
    contents: Mapping[str, bytes]


NOTHING_FETCHED = Prefetched({}, {})


async def find_source(
    cluster: Cluster, job: Job, source: Source, *, search: bool, known: Entries | None = None
) -> LocatedLog:
    if source.file is None or (job.state is State.PENDING and not job.was_requeued):
        log = await locate(cluster, job, stderr=source.stderr, search=search, known=known)
        if log.changed_since and not is_named_for(job, log.path):
            raise ActionFailed(
                f"The log of {job.ref} was written to after it ended, perhaps by another job",
                hint=f"To read it anyway, give its path: {log.path}",
            )
        return log
    values = await placeholders(cluster, job)
    if unknown := sorted(names_in(source.file) - values.keys()):
        raise UsageError(f"{{{unknown[0]}}} has no value for {job.ref}", hint=suggest(unknown[0], values))
    if job.workdir is None and not source.file.startswith(("/", "~")):
        raise NotFound(
            f"The working directory of {job.ref} is not known", hint="Give the file's absolute path."
        )
    return LocatedLog(cluster.host.account.absolute(fill_in(source.file, values), job.workdir))


async def candidate_files(cluster: Cluster, job: Job, *, for_several: bool) -> list[str]:
    """Returns the files that may hold metrics, newest first.

    With `for_several`, the part of a path that names this job is turned into a placeholder.
    """
    if job.workdir is None:
        return []
    values = await placeholders(cluster, job)
    found: dict[str, FileEntry] = {}
    for folder in (values[OUT], ""):
        top = LocatedLog(posixpath.join(job.workdir, folder))
        top = (await pulled(cluster, job, top.path) if folder else None) or top
        for depth in range(1, _DEPTH + 1):
            with suppress(NotFound, ActionFailed):
                entries = await top.files(cluster).find_named(top.path, _ENDINGS, depth)
                found |= {posixpath.join(folder, entry.name): entry for entry in entries}
    outs = values[OUT].rpartition("-")[0] + "-"
    names = [
        name
        for name in sorted(found, key=lambda name: -found[name].modified)
        if name.lower().endswith(_ENDINGS)
        and (name.startswith(f"{values[OUT]}/") or not name.startswith(outs))
    ]
    if for_several:
        names = sorted(
            (_with_placeholders(name, values) for name in names), key=lambda name: not names_in(name)
        )
    return names[:_MOST_SUGGESTED]


def _with_placeholders(name: str, values: dict[str, str]) -> str:
    if name.startswith(f"{values[OUT]}/"):
        return f"{{{OUT}}}{name.removeprefix(values[OUT])}"
    for key in ("id", "task"):
        if key in values:
            name = re.sub(rf"(?<![0-9.]){re.escape(values[key])}(?![0-9]|\.[0-9])", f"{{{key}}}", name)
    return name


class ReadBudget(NamedTuple):
    """The limits on what is read and stored for one job."""

    bytes: int | None
    """The most bytes to read. Of a longer log, only the end is read."""
    points: int
    points_per_series: int
    may_search: bool
    wanted: Collection[str]
    """Metrics that are kept however many others there are."""


class MetricsReader:
    """Reads one job's metrics file incrementally."""

    def __init__(self, cluster: Cluster, job: Job, source: Source, budget: ReadBudget) -> None:
        self.cluster, self.job = cluster, job
        self.file: LocatedLog | None = None
        self.problem: SlurmtuiError | None = None
        self.parser = parser_for("", Metrics())
        self.left_out = 0
        """The number of bytes skipped at the file's beginning."""
        self.progress = 0.0
        """The fraction read. It reaches 1 once all that was there has been read, or reading has failed."""
        self._source, self._budget = source, budget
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
        if self._read_at is None or (
            isinstance(self.problem, ConnectionLost) and self.cluster.host.connected
        ):
            return True
        has_waited = time.monotonic() - self._read_at > _PAUSE_ONCE_ENDED
        if self.job.state is State.RUNNING:
            return self.file is not None or has_waited
        if self.file is None and not isinstance(self.problem, Unreachable):
            # Looking for the log of a job that has ended can ask the scheduler.
            return False
        # A shared file system can deliver the last lines after the job has ended.
        just_ended = time.time() - (self.job.end or 0) < CLOCK_SLACK
        return has_waited and (just_ended or isinstance(self.problem, Unreachable))

    async def likely_paths(self) -> list[str]:
        """Returns the paths that the first `catch_up` would try, and none once that has been."""
        if self._reader or self.problem or self.job.state is State.PENDING:
            return []
        if self._source.file is None:
            return await likely_paths(self.cluster, self.job, stderr=self._source.stderr)
        self.file = await find_source(self.cluster, self.job, self._source, search=False)
        return [self.file.path]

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

    async def catch_up(self, changed: Callable[[], None], fetched: Prefetched = NOTHING_FETCHED) -> None:
        """Reads what is new. A failure goes in `problem`. Neither that nor cancelling loses what was read."""
        job, before = self.job, (str(self.problem), self.progress)
        self._read_at = None
        try:
            try:
                await self._advance(job, changed, fetched)
            except NotFound:
                if not (copy := self.file and await pulled(self.cluster, job, self.file.path)):
                    raise
                self.file = copy
                await self._advance(job, changed, NOTHING_FETCHED)
            self.problem = None
        except SlurmtuiError as error:
            awaited = isinstance(error, NotFound) and job.active and self._reader is None
            self.problem = no_output_yet(job, self.file.path) if awaited and self.file else error
        # Still due if a poll has changed the job meanwhile.
        self.progress, self._read_at = 1, time.monotonic() if job.state is self.job.state else None
        if before != (str(self.problem), self.progress):
            changed()

    async def _advance(self, job: Job, changed: Callable[[], None], fetched: Prefetched) -> None:
        await self._parse()
        file = self.file = self.file or await find_source(
            self.cluster, job, self._source, search=self._budget.may_search, known=fetched.entries
        )
        # What was read before a requeue was seen may have repeated steps.
        is_open = self._path == file.path and (self.metrics.was_requeued or not job.was_requeued)
        content = fetched.contents.get(file.path)
        reader = self._reader if self._reader and is_open else await self._open(file, content)
        # Only as far as the file went at first, since a job can write faster than it is read.
        end = 0
        while True:
            piece = await reader.read()
            end = min(end or reader.size, reader.size)
            if piece.restart or (piece.data and self._took_last_line):
                self._reader = None
                reader = await self._open(file)
                changed()
                continue
            if reader.offset == len(piece.data):
                self._check_beginning(file.path, piece.data)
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

    def _check_beginning(self, path: str, data: bytes) -> None:
        """Raises unless the file is in UTF-8. The next try then starts at its beginning again."""
        if encoding_of(data[:2]) != "utf-8":
            self._reader = None
            raise ActionFailed(f"{path} is in UTF-16", hint="Save it as UTF-8.")

    async def _parse(self) -> None:
        while self._unparsed:
            self.parser.feed(bytes(self._unparsed[:_BATCH_BYTES]))
            # Even an empty view would keep the whole piece in memory.
            self._unparsed = self._unparsed[_BATCH_BYTES:] or memoryview(b"")
            await yield_to_ui()

    async def _open(self, file: LocatedLog, content: bytes | None = None) -> LogReader:
        path, files = file.path, file.files(self.cluster)
        budget, reader = self._budget, LogReader(files, path, content)
        parser = parser_for(path, Metrics(budget.points, budget.points_per_series, budget.wanted))
        parser.metrics.was_requeued = await was_requeued(self.cluster, self.job)
        # A table's columns are named by its latest heading, which can be anywhere.
        most = None if isinstance(parser, TableParser) else budget.bytes
        self.left_out = 0
        if most and (content is None or len(content) > most):
            head = await files.read(path, 0, 2)
            self._check_beginning(path, head.data)
            self.left_out = max(0, head.file_size - most)
        if self.left_out:
            parser.jump()
            reader.seek(self.left_out)
        self.parser, self._reader, self._path, self._took_last_line = parser, reader, path, False
        return reader
