"""A pool's loop. Each round reads the backlog, polls the workers, decides, and acts."""

import asyncio
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from msgspec.structs import replace

from slurmtui.base.text import counted
from slurmtui.base.units import format_age
from slurmtui.config.paths import state_folder
from slurmtui.config.pool_file import load_pool_file
from slurmtui.errors import ActionFailed, LoginRefused, NotFound, SlurmtuiError, Unreachable, UsageError
from slurmtui.model.job import Job, State
from slurmtui.model.job_report import explain
from slurmtui.model.pool import (
    WARN_AFTER_CRASHES,
    BacklogReading,
    CrashBackoff,
    Pool,
    crashed,
    decide,
    with_reading,
)
from slurmtui.remote.reconnect import Outage
from slurmtui.schedulers.registry import SCHEDULERS
from slurmtui.services.cluster import Cluster
from slurmtui.services.explain import Explainer
from slurmtui.services.notifications.service import send_pool_notification
from slurmtui.services.pools.lease import Lease, RunsElsewhere
from slurmtui.services.pools.workers import PoolCommands, Workers, check_cluster_supports
from slurmtui.services.workspace import Workspace
from slurmtui.store.cluster_store import identity_of
from slurmtui.store.pools import PoolStore, open_pool_store

Report = Callable[[str], None]

_LONGEST_WAIT_FOR_A_CLUSTER = 300
_ALARM_AT_FAILED_ROUND = 10
_SLOW_TO_LEAVE = 600
_TIME_FOR_LAST_NOTIFICATIONS = 5


def load_pool(path: Path) -> Pool:
    """Returns the pool in a file, whose worker may have the keys that schedulers declare."""
    return load_pool_file(path, SCHEDULERS)


@contextmanager
def open_pool(
    workspace: Workspace, cluster: Cluster, pool: Pool, report: Report, *, retire: bool = False
) -> Iterator["Autoscaler"]:
    """Yields the pool's autoscaler, with its store open."""
    check_cluster_supports(cluster, pool)
    with open_pool_store(state_folder(), pool.name, identity_of(cluster.config)) as store:
        yield Autoscaler(workspace, cluster, pool, store, report, retire=retire)


class Autoscaler:
    """Adds and retires a pool's workers to follow its backlog."""

    def __init__(
        self,
        workspace: Workspace,
        cluster: Cluster,
        pool: Pool,
        store: PoolStore,
        report: Report,
        *,
        retire: bool,
    ) -> None:
        """With `retire` the pool wants no workers, and `run` returns when the last has left."""
        self.interval = max(pool.interval, cluster.config.min_poll_interval)
        self._workspace = workspace
        self._cluster = cluster
        self._pool = pool
        self._rules = replace(pool.rules, min=0, max=0) if retire else pool.rules
        self._store = store
        self._report = report
        self._retire = retire
        self._commands = PoolCommands(pool, cluster, workspace.this_machine)
        self._lease = Lease(cluster, pool.name, 2 * (self.interval + pool.timeout) + 300)
        self.workers = Workers(cluster, pool, store, self._commands, self._lease, report)
        self._readings: list[BacklogReading] = []
        self._notifications: set[asyncio.Task[None]] = set()
        self._reported: set[object] = set()
        self._status = ""
        self._has_polled = self._has_begun = self._has_alarmed = False
        self._failed_rounds = 0
        self._outage = Outage(first_pause=self.interval, longest_pause=_LONGEST_WAIT_FOR_A_CLUSTER)

    @property
    def worker_count(self) -> int | None:
        """The number of live workers, or None unless the last round saw them all."""
        is_known = self._has_polled and not self._failed_rounds and not self._store.state.tag
        return len(self.workers.live) if is_known else None

    async def run(self) -> None:
        """Runs round after round. Cancelling it changes no job."""
        try:
            while True:
                pause = await self.round()
                if self._retire and not self._failed_rounds and not self.workers.live:
                    return
                await asyncio.sleep(pause)
        except SlurmtuiError as error:
            if self._has_begun:
                self._alarm("has stopped", str(error), error.title)
            raise
        finally:
            await self._lease.release()
            if self._notifications:
                with suppress(TimeoutError):
                    await asyncio.wait_for(asyncio.gather(*self._notifications), _TIME_FOR_LAST_NOTIFICATIONS)

    async def round(self) -> float:
        """Runs one round, and returns the seconds until the next. Raises only what the user must fix."""
        try:
            await self._scale()
        except (LoginRefused, UsageError, NotFound, RunsElsewhere):
            raise
        except SlurmtuiError as error:
            # What the backlog did meanwhile is not known, so it has not persisted.
            self._readings = []
            self._failed_rounds += 1
            self._show_status(f"{error}\nThe pool waits, and tries again.")
            if self._failed_rounds == _ALARM_AT_FAILED_ROUND:
                self._alarm("is stuck", str(error), error.title)
            if isinstance(error, Unreachable):
                return max(self.interval, self._outage.failed(error))
        else:
            self._failed_rounds = 0
        self._outage.end()
        return self.interval

    async def _scale(self) -> None:
        workers, rules = self.workers, self._rules
        await self._cluster.connect()
        if not await self._lease.renew():
            self._report_once(
                "lease", "Cannot write a lock file in the home folder, so this pool could run twice"
            )
        # Retiring plans no worker, whose script or folder may be gone by now.
        workdir = "" if self._retire else (await workers.submission()).workdir
        self._has_begun = True
        backlog = 0 if self._retire else await self._commands.backlog(workdir)
        self._readings = with_reading(rules, self._readings, BacklogReading(time.monotonic(), backlog))
        # A pool with no workers and no work costs the scheduler nothing.
        if rules.wanted(backlog) or workers.live or self._store.state.tag or not self._has_polled:
            ended = await workers.poll()
            if workers.live and not self._has_polled:
                self._report(f"Adopted {_named(workers.live)}")
            self._has_polled = True
            await self._handle_ended(ended, needed=rules.wanted(backlog) > 0)
            self._report_stuck()
        self._show_status(self._status_line(backlog))
        decision = decide(rules, self._readings, workers.staying, len(workers.leaving))
        try:
            await workers.cancel(decision.cancel)
            await workers.ask_to_leave(decision.ask)
            await self._add(self._store.state.crashes.allow(decision.add, self.interval, time.time()))
        finally:
            self._store.save()
        for job, why in await workers.unsignalled():
            text = f"{job.ref} got no signal, and keeps running. {why} Or use drain in place of signal."
            self._report(text)
            if "unsignalled" not in self._reported:
                self._reported.add("unsignalled")
                self._alarm(
                    "cannot ask its workers to exit", text, f"{job.ref} got no signal, and keeps running."
                )

    async def _add(self, count: int) -> None:
        added: list[Job] = []
        try:
            while len(added) < count:
                added += filter(None, [await self.workers.add()])
        except ActionFailed as error:
            self._report(str(error))
            self._back_off("cannot submit its workers", f"{error.title}\n{error.detail}".strip(), error.title)
        finally:
            if added:
                self._report(f"Added {_named(added)}")

    async def _handle_ended(self, ended: Sequence[tuple[Job, bool]], *, needed: bool) -> None:
        state, now = self._store.state, time.time()
        crashes = [job for job, asked in ended if not asked and crashed(job, needed=needed)]
        for job, asked in ended:
            if job not in crashes:
                outcomes = {
                    State.COMPLETED: "has exited" if asked else "ended",
                    State.CANCELLED: "was cancelled",
                }
                self._report(f"{job.ref} {outcomes.get(job.state) or f'ended: {explain(job) or job.state}'}")
        if crashes:
            await self._report_crashes(crashes)
        elif any(asked and job.state is State.COMPLETED for job, asked in ended) or any(
            state.crashes.are_over(job, now) for job in self.workers.live
        ):
            state.crashes, self._has_alarmed = CrashBackoff(), False

    async def _report_crashes(self, crashes: Sequence[Job]) -> None:
        last = crashes[-1]
        cause = plain = explain(last) or "it ended at once"
        with suppress(SlurmtuiError):
            if last.state is State.FAILED:
                cause = await Explainer().cause(self._cluster, last)
        self._report(f"{', '.join(job.ref for job in crashes)} crashed: {cause}")
        self._back_off("has workers that keep crashing", f"{last.ref}: {cause}", f"{last.ref}: {plain}")

    def _report_stuck(self) -> None:
        now = time.time()
        for job in self.workers.live:
            if job.held or job.never_starts:
                self._report_once((job.id, "stuck"), f"{job.ref} will not start as it is: {explain(job)}")
            if now - (self.workers.asked_at(job) or now) > _SLOW_TO_LEAVE:
                text = f"{job.ref} was asked to exit, and is still running. The pool will not cancel it."
                self._report_once((job.id, "slow"), text)

    def _back_off(self, what: str, why: str, without_log: str) -> None:
        state = self._store.state
        state.crashes = state.crashes.one_more(time.time())
        self._store.save()
        pause = f"No worker is added for {format_age(state.crashes.pause(self.interval))}"
        self._report(pause)
        # Once in each run, since whoever starts it again may believe that it is fixed.
        if state.crashes.count >= WARN_AFTER_CRASHES and not self._has_alarmed:
            self._has_alarmed = True
            outlook = f"{pause}, and then one at a time."
            self._alarm(what, f"{why}\n{outlook}", f"{without_log}\n{outlook}")

    def _alarm(self, what: str, text: str, without_log: str) -> None:
        title = f"The pool {self._pool.name} on {self._cluster.name} {what}"
        # In a task of its own, so that a slow webhook holds up no round.
        task = asyncio.create_task(
            send_pool_notification(self._workspace, title, text, self._report, without_log)
        )
        self._notifications.add(task)
        task.add_done_callback(self._notifications.discard)

    def _status_line(self, backlog: int) -> str:
        staying = self.workers.staying
        pending = sum(job.state is State.PENDING for job in staying)
        counts = {"running": len(staying) - pending, "pending": pending, "leaving": len(self.workers.leaving)}
        workers = ", ".join(f"{count} {word}" for word, count in counts.items() if count) or "none"
        return f"Workers: {workers}" if self._retire else f"Backlog {backlog:,}; workers: {workers}"

    def _show_status(self, status: str) -> None:
        if status != self._status:
            self._status = status
            self._report(status)

    def _report_once(self, about: object, text: str) -> None:
        if about not in self._reported:
            self._reported.add(about)
            self._report(text)


def _named(workers: Sequence[Job]) -> str:
    return f"{counted(len(workers), 'worker')}: {', '.join(job.ref for job in workers)}"
