"""A log that keeps itself up to date for a screen. It asks the scheduler nothing while following."""

import asyncio
import time
from collections.abc import Callable
from contextlib import suppress

from slurmtui.errors import NotFound, SlurmtuiError, Unreachable
from slurmtui.model.job import Job
from slurmtui.model.log_screen import LogScreen
from slurmtui.services.cluster import Cluster
from slurmtui.services.logs.locate import LogFile, locate, missing
from slurmtui.services.logs.reader import LogReader

TAIL_BYTES = 256 * 1024

_FEED_BYTES = 32 * 1024
_QUIET_AFTER = 60
_PAUSE_WHILE_BUSY = 0.35
_PAUSE_WHILE_QUIET = 2.5
_PAUSE_ONCE_ENDED = 30


class LiveLog:
    def __init__(
        self, cluster: Cluster, job: Job, changed: Callable[[], None], *, stderr: bool = False
    ) -> None:
        self.job = job
        self.stderr = stderr
        self.screen = LogScreen()
        self.file: LogFile | None = None
        self.loading = True
        self.problem: SlurmtuiError | None = None
        self.restarted = False
        self.earlier_bytes = 0
        """How much of the file comes before what is on `screen`."""
        self._cluster = cluster
        self._changed = changed
        self._reader: LogReader | None = None
        self._grew_at = time.monotonic()
        self._wake = asyncio.Event()

    def update_job(self, job: Job) -> None:
        """Tell it what the latest poll said."""
        before, self.job = self.job, job
        moved_on = (before.state, before.start, before.reason) != (job.state, job.start, job.reason)
        if moved_on or isinstance(self.problem, Unreachable):
            self._grew_at = time.monotonic()
            self._wake.set()

    async def run(self) -> None:
        while True:
            self._wake.clear()
            shown = (self.loading, str(self.problem))
            try:
                grew, self.problem = await self._catch_up(), None
            except SlurmtuiError as error:
                grew, self.problem = False, error
            self.loading = False
            if grew or shown != (False, str(self.problem)):
                self._changed()
            with suppress(TimeoutError):
                async with asyncio.timeout(self._pause()):
                    await self._wake.wait()

    async def _catch_up(self) -> bool:
        if self.file is None:
            self.file = await locate(self._cluster, self.job, stderr=self.stderr)
        reader = self._reader or LogReader(self._cluster.files, self.file.path, -TAIL_BYTES)
        try:
            news = await reader.read()
        except NotFound:
            raise missing(self.job, self.file) from None
        if news.behind:
            # The job writes faster than anybody reads, so the screen skips to the end.
            self._reader = None
            self.restarted |= news.restarted
            return await self._catch_up()
        data = news.data
        if self._reader is None or news.restarted:
            self.screen = LogScreen()
            self.restarted |= news.restarted
            if reader.offset > len(data):
                data = data.partition(b"\n")[2] or data
            self.earlier_bytes = reader.offset - len(data)
        self._reader = reader
        for start in range(0, len(data), _FEED_BYTES):
            self.screen.feed(data[start : start + _FEED_BYTES])
            await asyncio.sleep(0)
        if data:
            self._grew_at = time.monotonic()
        return bool(data) or news.restarted

    def _pause(self) -> float | None:
        if self.file is None and not isinstance(self.problem, Unreachable):
            return None
        if self.file is None:
            return _PAUSE_ONCE_ENDED
        quiet = time.monotonic() - self._grew_at > _QUIET_AFTER
        if self.job.active:
            return _PAUSE_WHILE_QUIET if quiet else _PAUSE_WHILE_BUSY
        # A shared file system can deliver the last lines after the job has ended.
        return _PAUSE_ONCE_ENDED if quiet else _PAUSE_WHILE_QUIET
