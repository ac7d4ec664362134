"""Keeps one cluster's snapshot fresh, and its connection up."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Sequence
from contextlib import nullcontext
from typing import Any

from msgspec.structs import replace

from slurmtui.base.cooperative import in_batches
from slurmtui.errors import LoginRefused, SlurmtuiError, UsageError
from slurmtui.model.job import Job
from slurmtui.model.question import attended
from slurmtui.model.snapshot import DEFAULT_WINDOW, Health, Snapshot
from slurmtui.schedulers.base import Listing
from slurmtui.services.cluster import Cluster
from slurmtui.services.jobs.cache import JobCache
from slurmtui.services.jobs.history_poller import HistoryPoller
from slurmtui.services.jobs.schedule import PollSchedule, wait_at_most
from slurmtui.services.jobs.store_sync import QueueWriter
from slurmtui.timings import timings

_WAIT_FOR_THE_STORE = 0.5


class Poller:
    """Polls one cluster's queue, one poll at a time, and publishes it with what its `HistoryPoller` adds."""

    def __init__(self, cluster: Cluster, changed: Callable[[], object], window: int = DEFAULT_WINDOW) -> None:
        self.snapshot = Snapshot(cluster.name, loading_history=True)
        self.opened = asyncio.Event()
        """Set once the snapshot has the first of the stored jobs, if there are any."""
        self.updated = asyncio.Event()
        """Set on each update, for the one reader of `take_changes` to wait on and clear."""
        self._cluster = cluster
        self._changed = changed
        self._schedule = PollSchedule(cluster.config.min_poll_interval)
        self._cache = JobCache()
        self._history = HistoryPoller(cluster, self._cache, window)
        self._refresh_requested = True
        self._wake = asyncio.Event()
        self._unsaved: asyncio.Queue[tuple[Sequence[Job], float]] = asyncio.Queue()
        self._entering_queue = False
        self._queue_notes: tuple[str, ...] = ()
        self._store_notes: tuple[str, ...] = ()

    def refresh(self) -> None:
        """Polls now, as the user asked, and logs in again if that is needed."""
        self._refresh_requested = True
        self._wake.set()

    def expect_change(self) -> None:
        """Polls as soon as the site allows, and more often for a short while, as after an action."""
        self._schedule.hurry()
        self._wake.set()
        if self._cluster.host.connected and self.snapshot.health is Health.LOGIN_NEEDED:
            self.refresh()

    def set_window(self, seconds: int) -> None:
        if seconds != self._history.window:
            self._history.set_window(seconds)
            self._update()

    def note_activity(self) -> None:
        if self._schedule.note_activity():
            self._wake.set()

    def note_cause(self, job: Job) -> None:
        """Publishes the job's `cause`."""
        self._cache.enter_cause(job)
        self._history.changed.set()

    def forget(self, job: Job) -> None:
        """Publishes the jobs without one that has been removed."""
        self._cache.forget(job)
        self._history.changed.set()

    def take_changes(self) -> dict[str, Job | None] | None:
        """Returns the changed jobs by id, or None unless the last poll succeeded and is fully entered."""
        is_sound = self.snapshot.health is Health.LIVE and not self._entering_queue
        return self._cache.take_changes() if is_sound else None

    async def run(self, before_login: Callable[[], Awaitable[object]] | None = None) -> None:
        """Polls until it is cancelled. `before_login` is awaited once, if stored jobs were published."""
        async with asyncio.TaskGroup() as group:
            for work in (self._open, self._save, self._publish_history):
                group.create_task(work())
            # Logging in keeps the interpreter busy, which would hold up the stored jobs.
            await wait_at_most(_WAIT_FOR_THE_STORE, self.opened)
            if before_login and self.snapshot.jobs:
                await before_login()
            group.create_task(self._history.run())
            while True:
                await self._poll()
                await self._wait_for_next_poll()

    async def _open(self) -> None:
        await self._history.load_first_page()
        if self._cache.jobs and not self._entering_queue:
            self._publish_jobs()
        self.opened.set()

    async def _poll(self) -> None:
        requested, self._refresh_requested = self._refresh_requested, False
        if requested and self.snapshot.health is not Health.LIVE:
            self._update(health=Health.CONNECTING, error=None)
        try:
            with attended() if requested else nullcontext():
                await self._cluster.connect()
            self._schedule.polling()
            if requested:
                self._cluster.runs.records.list_again()
            began = time.time()
            listing = await self._cluster.list_jobs()
        except (LoginRefused, UsageError) as error:
            # A key pressed while this attempt was failing is no request for another.
            self._refresh_requested = False
            self._update(health=Health.LOGIN_NEEDED, error=error)
        except SlurmtuiError as error:
            self._schedule.failed(connected=self._cluster.host.connected)
            self._update(health=Health.RETRYING, error=error)
        else:
            self._schedule.succeeded()
            if requested:
                self._history.refresh()
            was_connected = self._cluster.host.connected
            await self._enter(listing, began)
            if was_connected and not self._cluster.host.connected:
                self._on_connection_lost()
        self._history.after_poll(is_live=self.snapshot.health is Health.LIVE)

    async def _enter(self, listing: Listing, began: float) -> None:
        polled_at = time.time()
        if not self._unsaved.empty():
            self._unsaved.get_nowait()
        self._unsaved.put_nowait((listing.jobs, began))
        self._entering_queue = True
        async for batch in in_batches(listing.jobs):
            self._cache.enter_listed(batch)
        vanished = self._cache.end_listing()
        # Those that ended since the last run would otherwise be unknown for a moment.
        await self._history.complete_listing(wait_for_outcomes=bool(vanished) and self.snapshot.remembered)
        self._entering_queue = False
        self._queue_notes = listing.notes
        self._publish_jobs(health=Health.LIVE, error=None, polled_at=polled_at, remembered=False)

    async def _wait_for_next_poll(self) -> None:
        while not self._refresh_requested:
            self._wake.clear()
            waits: set[asyncio.Future[Any]] = {asyncio.ensure_future(self._wake.wait())}
            was_connected, lent = self._cluster.host.connected, None
            if was_connected:
                waits.add(asyncio.ensure_future(self._cluster.host.wait_lost()))
            elif self.snapshot.health is Health.LOGIN_NEEDED and (shared := self._cluster.host.shared):
                waits.add(lent := asyncio.ensure_future(shared.wait_for_holder()))
            delay = None if self.snapshot.health is Health.LOGIN_NEEDED else self._schedule.delay()
            try:
                done, _ = await asyncio.wait(waits, timeout=delay, return_when=asyncio.FIRST_COMPLETED)
            finally:
                for wait in waits:
                    wait.cancel()
            if not done or lent in done:
                return
            if was_connected and not self._cluster.host.connected:
                self._on_connection_lost()

    def _on_connection_lost(self) -> None:
        self._schedule.failed(connected=False)
        self._update(health=Health.RETRYING, error=self._cluster.host.connection_lost_error())
        self._history.after_poll(is_live=False)

    async def _save(self) -> None:
        """Writes each listing to the store, apart from the polls so that a slow disk delays none."""
        writer = QueueWriter(self._cluster.store)
        while True:
            await writer.write(*await self._unsaved.get(), self._cluster.host.clock_ahead)
            if self._store_notes != self._cluster.store.database.notes:
                self._update()

    async def _publish_history(self) -> None:
        while True:
            await self._history.changed.wait()
            self._history.changed.clear()
            await self._history.age_out()
            # Half a listing would count some tasks twice. The poll publishes when it is whole.
            if not self._entering_queue:
                await self._history.account_for_tasks()
            if not self._entering_queue:
                self._publish_jobs()
                await asyncio.sleep(timings().publish)

    def _publish_jobs(self, **changes: object) -> None:
        if self.snapshot.polled_at is None and self._cache.jobs:
            changes = {"remembered": True, "polled_at": self._history.stored_at} | changes
        self._update(jobs=self._cache.jobs, loading_history=self._history.loading, **changes)

    def _update(self, **changes: object) -> None:
        # Loading ends only together with the last of its jobs.
        changes.setdefault("loading_history", self._history.loading or self.snapshot.loading_history)
        self.snapshot = replace(self.snapshot, notes=self._queue_notes + self._history.notes, **changes)
        self._store_notes = self._cluster.store.database.notes
        self.updated.set()
        self._changed()
