"""Logs that keep themselves up to date for a screen, and the jobs whose logs are pinned."""

import asyncio
import time
from collections.abc import Callable, Sequence

from slurmtui.errors import NotFound, SlurmtuiError, Unreachable, UsageError
from slurmtui.model.job import Job, State
from slurmtui.model.job_id import is_task_group
from slurmtui.model.log_file import CLOCK_SLACK
from slurmtui.model.snapshot import Snapshot
from slurmtui.services.cluster import Cluster
from slurmtui.services.jobs.schedule import wait_at_most
from slurmtui.services.logs.locate import LocatedLog, locate, no_output_yet, pulled
from slurmtui.services.logs.window import LogWindow
from slurmtui.timings import timings

_PAUSE_WHILE_BUSY = 0.3
_PAUSE_WHILE_QUIET = 2.5
_PAUSE_ONCE_ENDED = 30


def pause_between_reads(grew_at: float) -> float:
    return _PAUSE_WHILE_QUIET if time.monotonic() - grew_at > timings().log_quiet_after else _PAUSE_WHILE_BUSY


class LiveLog:
    """A job's log, followed as it grows. It asks the scheduler nothing while following."""

    def __init__(
        self,
        cluster: Cluster,
        job: Job,
        changed: Callable[[], None],
        *,
        stderr: bool = False,
        file: LocatedLog | None = None,
    ) -> None:
        self.cluster = cluster
        self.job = job
        self.stderr = stderr
        self.file = file
        self.window: LogWindow | None = None
        """The loaded part of the file, or None until it has been read."""
        self.loading = True
        self.problem: SlurmtuiError | None = None
        self.restart: tuple[str, float] | None = None
        """How the file last restarted ("truncated" or "replaced"), and when that was seen."""
        self._changed = changed
        self._located = file is not None
        self._grew_at = time.monotonic()
        self._wake = asyncio.Event()

    def update_job(self, job: Job) -> None:
        """Updates the job from the latest poll."""
        before, self.job = self.job, job
        if (before.state, before.start, before.reason) != (job.state, job.start, job.reason):
            # Another run can write to another file, and why there is none depends on the state.
            self._located &= self.window is not None and not (job.stdout and job.stdout != before.stdout)
            self._read_soon()
        elif isinstance(self.problem, Unreachable):
            self._read_soon()

    def look_at(self, anchor: int | None) -> None:
        if self.window:
            self.window.look_at(anchor)
            if self.window.wants_more:
                self._wake.set()

    def retry(self) -> None:
        self._located &= self.window is not None
        self._read_soon()

    async def run(self) -> None:
        while True:
            self._wake.clear()
            shown = self._shown_state()
            try:
                await self._advance()
                self.problem = None
            except SlurmtuiError as error:
                self.problem = error
            self.loading = False
            if shown != self._shown_state():
                self._changed()
            if self.problem or not self.window or not self.window.wants_more:
                await wait_at_most(self._pause(), self._wake)

    async def _advance(self) -> None:
        if not self._located or not self.file:
            job = self.job
            self.file = await locate(self.cluster, job, stderr=self.stderr)
            # If it has ended meanwhile, a missing file has other reasons.
            self._located = job.state is self.job.state
        window = self.window
        if window is None or window.path != self.file.path:
            window = LogWindow(self.file.files(self.cluster), self.file.path)
        size = window.size
        try:
            await window.advance()
        except NotFound:
            if not self.file.is_pulled and (copy := await pulled(self.cluster, self.job, window.path)):
                self.file = copy
                await self._advance()
                return
            if window is self.window or not self.job.active:
                raise NotFound(f"The log of {self.job.ref} was deleted", window.path) from None
            raise no_output_yet(self.job, window.path) from None
        self.window = window
        if window.restart:
            self.restart, window.restart = (window.restart, time.time()), None
        if window.size != size:
            self._grew_at = time.monotonic()

    def _shown_state(self) -> object:
        window = self.window
        extent = window and (window.path, window.size, window.screen.start, window.screen.end)
        return (self.loading, str(self.problem), self.restart, extent)

    def _read_soon(self) -> None:
        self._grew_at = time.monotonic()
        self._wake.set()

    def _pause(self) -> float | None:
        # A shared file system can deliver a log, or its last lines, after the job has ended.
        just_ended = not self.job.active and time.time() - (self.job.end or 0) < CLOCK_SLACK
        if not self._located:
            may_come = just_ended or self.job.state is State.RUNNING or isinstance(self.problem, Unreachable)
            return _PAUSE_ONCE_ENDED / 3 if may_come else None
        if self.job.active:
            return pause_between_reads(self._grew_at)
        return _PAUSE_WHILE_QUIET if just_ended else _PAUSE_ONCE_ENDED


class Pins:
    """The jobs whose logs are shown side by side."""

    MOST = 4

    def __init__(self) -> None:
        self.jobs: list[Job] = []

    def toggle(self, job: Job) -> bool:
        """Pins or unpins the job, and returns whether it is now pinned."""
        others = [pin for pin in self.jobs if pin.key != job.key]
        if len(others) < len(self.jobs):
            self.jobs = others
            return False
        if is_task_group(job.id):
            raise UsageError(f"No task of {job.ref} has started yet", hint="Pin one once it has.")
        if len(self.jobs) == self.MOST:
            raise UsageError(f"{self.MOST} logs are pinned, which is the limit", hint="Unpin one first.")
        self.jobs.append(job)
        return True

    def update(self, snapshots: Sequence[Snapshot]) -> None:
        """Updates the pinned jobs. One that is no longer listed stays as it was last seen."""
        listed = {snapshot.cluster: snapshot.jobs for snapshot in snapshots}
        self.jobs = [
            next((job for job in listed.get(pin.cluster, ()) if job.id == pin.id and job.key == pin.key), pin)
            for pin in self.jobs
        ]
