"""Keeps one cluster's snapshot fresh, and its connection up."""

import asyncio
import time
from collections.abc import Callable

from msgspec.structs import replace

from slurmtui.errors import LinkLost, LoginRefused, SlurmtuiError, UsageError
from slurmtui.model.snapshot import DEFAULT_WINDOW, Health, Snapshot
from slurmtui.schedulers.scheduler import History, Listing
from slurmtui.services.cluster import Cluster
from slurmtui.services.ledger import Ledger
from slurmtui.services.pace import Pace

# A job can start and be forgotten by the queue between two polls, so history is also read unprompted.
_HISTORY_INTERVAL = 120
_HISTORY_OVERLAP = 300


class Poller:
    """Never overlaps itself. History is read behind the live rows, and never holds them up."""

    def __init__(self, cluster: Cluster, changed: Callable[[], object], window: int = DEFAULT_WINDOW) -> None:
        self.snapshot = Snapshot(cluster.name, loading_history=isinstance(cluster.scheduler, History))
        self.pace = Pace(cluster.config.min_poll_interval)
        self._cluster = cluster
        self._changed = changed
        self._window = window
        self._ledger = Ledger()
        self._wake = asyncio.Event()
        self._asked = True
        self._history_wanted = asyncio.Event()
        self._history_read_at: float | None = None
        self._history_tried_at = 0.0
        self._notes: dict[str, tuple[str, ...]] = {}

    def refresh(self) -> None:
        """The person asked: poll now, and log in again if that is needed."""
        self._asked = True
        self._wake.set()

    def expect_change(self) -> None:
        """After an action: poll now, and more often for a short while."""
        self.pace.hurry()
        if self._cluster.host.connected:
            self.refresh()

    def set_window(self, seconds: int) -> None:
        self._window = seconds
        self._history_read_at = None
        self._history_wanted.set()

    def notice_activity(self) -> None:
        if self.pace.notice_activity():
            self._wake.set()

    async def run(self) -> None:
        async with asyncio.TaskGroup() as group:
            if isinstance(self._cluster.scheduler, History):
                group.create_task(self._read_history(self._cluster.scheduler))
            while True:
                await self._poll()
                await self._rest()

    async def _poll(self) -> None:
        asked, self._asked = self._asked, False
        if asked and self.snapshot.health is not Health.LIVE:
            self._update(health=Health.CONNECTING, error=None)
        try:
            await self._cluster.connect(may_ask=asked)
            self.pace.polling()
            listing = await self._cluster.scheduler.list_jobs()
        except (LoginRefused, UsageError) as error:
            # A key pressed while this attempt was failing is no request for another.
            self._asked = False
            self._update(health=Health.NEEDS_PERSON, error=error)
        except SlurmtuiError as error:
            self.pace.failed(connected=self._cluster.host.connected)
            self._update(health=Health.RETRYING, error=error)
        else:
            self.pace.succeeded()
            self._ledger.enter_queue(listing.jobs)
            self._notes["queue"] = listing.notes
            self._update(health=Health.LIVE, error=None, polled_at=time.time(), jobs=self._ledger.jobs)
            if (
                asked
                or self._ledger.awaits_history
                or time.time() - self._history_tried_at > _HISTORY_INTERVAL
            ):
                self._history_wanted.set()

    async def _rest(self) -> None:
        while not self._asked:
            self._wake.clear()
            waits: set[asyncio.Future[object]] = {asyncio.ensure_future(self._wake.wait())}
            was_connected = self._cluster.host.connected
            if was_connected:
                waits.add(asyncio.ensure_future(self._cluster.host.wait_lost()))
            delay = None if self.snapshot.health is Health.NEEDS_PERSON else self.pace.delay()
            try:
                done, _ = await asyncio.wait(waits, timeout=delay, return_when=asyncio.FIRST_COMPLETED)
            finally:
                for wait in waits:
                    wait.cancel()
            if not done:
                return
            if was_connected and not self._cluster.host.connected:
                self.pace.failed(connected=False)
                self._update(health=Health.RETRYING, error=self._cluster.host.link_lost())

    async def _read_history(self, history: History) -> None:
        while True:
            await self._history_wanted.wait()
            self._history_wanted.clear()
            began = self._history_tried_at = time.time()
            span = self._window
            if self._history_read_at is not None:
                span = min(span, int(max(0, began - self._history_read_at)) + _HISTORY_OVERLAP)
            try:
                listing = await history.list_history(span)
            except LinkLost:
                self._history_tried_at = 0
                continue
            except SlurmtuiError as error:
                listing = Listing([], (error.title,))
            else:
                self._history_read_at = began
            self._notes["history"] = listing.notes
            self._ledger.enter_history(listing.jobs)
            self._update(jobs=self._ledger.jobs, loading_history=False)

    def _update(self, **changes: object) -> None:
        notes = tuple(note for notes in self._notes.values() for note in notes)
        self.snapshot = replace(self.snapshot, notes=notes, **changes)
        self._changed()
