"""Keeps one cluster's snapshot fresh, and its connection up."""

import asyncio
import math
import time
from collections.abc import Callable, Sequence
from contextlib import nullcontext, suppress

from msgspec.structs import replace

from slurmtui.errors import LinkLost, LoginRefused, SlurmtuiError, UsageError
from slurmtui.model.job import Job
from slurmtui.model.snapshot import DEFAULT_WINDOW, Health, Snapshot
from slurmtui.remote.reconnect import attended
from slurmtui.schedulers.breathing import breathe
from slurmtui.schedulers.scheduler import Listing
from slurmtui.services.batches import in_batches
from slurmtui.services.cluster import Cluster
from slurmtui.services.history import HistoryReader
from slurmtui.services.ledger import Ledger
from slurmtui.services.pace import Pace, wait_at_most
from slurmtui.services.remembering import QueueWriter
from slurmtui.services.whole_arrays import WholeArrays
from slurmtui.timings import timings

# A job can start and be forgotten by the queue between two polls, so history is also read unprompted.
_HISTORY_INTERVAL = 120
_WAIT_FOR_THE_STORE = 0.5
_WAIT_FOR_OUTCOMES = 2
_HEAD_START_OF_THE_LOGIN = 2
_DROPS_IN_A_BATCH = 1000


class Poller:
    """Never overlaps itself. History and the store are read behind the live rows."""

    def __init__(self, cluster: Cluster, changed: Callable[[], object], window: int = DEFAULT_WINDOW) -> None:
        self.pace = Pace(cluster.config.min_poll_interval)
        self._cluster = cluster
        self._changed = changed
        self._window = window
        self._ledger = Ledger()
        self._unpublished = asyncio.Event()
        self._history = HistoryReader(cluster, self._ledger, self._unpublished.set)
        self._arrays = WholeArrays(cluster, self._ledger, self._history)
        self._loading = True
        self.snapshot = Snapshot(cluster.name, loading_history=self._loading)
        self.updated = asyncio.Event()
        """For the one reader of `take_changes` to wait on and clear."""
        self._asked = True
        self._wake = asyncio.Event()
        self.opened = asyncio.Event()
        """Set once the snapshot has the first of the remembered jobs, if there are any."""
        self._tried = asyncio.Event()
        self._window_changed = asyncio.Event()
        self._history_wanted = asyncio.Event()
        self._outcomes_wanted = asyncio.Event()
        self._outcomes_asked = asyncio.Event()
        self._unsaved: asyncio.Queue[tuple[Sequence[Job], float]] = asyncio.Queue()
        self._entering_queue = False
        self._history_tried_at = -math.inf
        self._queue_notes: tuple[str, ...] = ()
        self._store_notes: tuple[str, ...] = ()

    def refresh(self) -> None:
        """The person asked: poll now, and log in again if that is needed."""
        self._asked = True
        self._wake.set()

    def expect_change(self) -> None:
        """After an action: poll as soon as the site allows, and more often for a short while."""
        self.pace.hurry()
        self._wake.set()
        if self._cluster.host.connected and self.snapshot.health is Health.NEEDS_PERSON:
            self.refresh()

    def set_window(self, seconds: int) -> None:
        if seconds == self._window:
            return
        self._history.forget_before(time.time() - min(seconds, self._window))
        self._loading |= seconds > self._window and self._history.exists
        self._window = seconds
        self._window_changed.set()
        self._unpublished.set()
        self._update()

    def notice_activity(self) -> None:
        if self.pace.notice_activity():
            self._wake.set()

    def take_changes(self) -> dict[str, Job | None] | None:
        """As the ledger's. None unless the jobs rest on a whole listing from a poll that succeeded."""
        is_sound = self.snapshot.health is Health.LIVE and not self._entering_queue
        return self._ledger.take_changes() if is_sound else None

    async def run(self) -> None:
        async with asyncio.TaskGroup() as group:
            for work in (self._follow_window, self._ask_for_outcomes, self._save, self._publish):
                group.create_task(work())
            # Logging in keeps the interpreter busy, which would hold up the remembered rows.
            await wait_at_most(_WAIT_FOR_THE_STORE, self.opened)
            await asyncio.sleep(timings().paint if self._ledger.jobs else 0)
            self._loading &= self._history.exists
            while True:
                await self._poll()
                self._tried.set()
                await self._rest()

    async def _poll(self) -> None:
        asked, self._asked = self._asked, False
        if asked and self.snapshot.health is not Health.LIVE:
            self._update(health=Health.CONNECTING, error=None)
        try:
            with attended() if asked else nullcontext():
                await self._cluster.connect()
            self.pace.polling()
            began = time.time()
            listing = await self._cluster.list_jobs()
        except (LoginRefused, UsageError) as error:
            # A key pressed while this attempt was failing is no request for another.
            self._asked = False
            self._update(health=Health.NEEDS_PERSON, error=error)
        except SlurmtuiError as error:
            self.pace.failed(connected=self._cluster.host.connected)
            self._update(health=Health.RETRYING, error=error)
        else:
            self.pace.succeeded()
            if asked:
                self._history.hurry()
            was_connected = self._cluster.host.connected
            await self._enter(listing, began)
            if was_connected and not self._cluster.host.connected:
                self._lost_link()
            overdue = abs(time.time() - self._history_tried_at) > _HISTORY_INTERVAL
            if self._history.may_ask and (asked or overdue or self._history.failing):
                self._history_wanted.set()

    async def _enter(self, listing: Listing, began: float) -> None:
        polled_at = time.time()
        if not self._unsaved.empty():
            self._unsaved.get_nowait()
        self._unsaved.put_nowait((listing.jobs, began))
        self._entering_queue = True
        async for batch in in_batches(listing.jobs):
            self._ledger.enter_listed(batch)
        vanished = self._ledger.end_listing()
        self._outcomes_asked.clear()
        self._outcomes_wanted.set()
        if vanished and self.snapshot.remembered:
            # They ended while the app was closed. Without this wait they would flash up as unknown.
            await wait_at_most(_WAIT_FOR_OUTCOMES, self._outcomes_asked)
        await self._age_out()
        await self._account_for_tasks()
        # Without this wait, an array that lost its last tasks would flash up as done.
        if await self._arrays.wait_for_ended(_WAIT_FOR_OUTCOMES):
            await self._account_for_tasks()
        self._entering_queue = False
        self._queue_notes = listing.notes
        self._show_jobs(health=Health.LIVE, error=None, polled_at=polled_at, remembered=False)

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
                self._lost_link()

    def _lost_link(self) -> None:
        self.pace.failed(connected=False)
        self._update(health=Health.RETRYING, error=self._cluster.host.link_lost())

    async def _follow_window(self) -> None:
        await self._history.recall(self._window, first_page_only=True)
        await self._account_for_tasks()
        if self._ledger.jobs and not self._entering_queue:
            self._show_jobs()
        self.opened.set()
        await wait_at_most(_HEAD_START_OF_THE_LOGIN, self._tried)
        while True:
            self._window_changed.clear()
            async with asyncio.TaskGroup() as group:
                filling = group.create_task(self._fill(self._window))
                await self._window_changed.wait()
                filling.cancel()

    async def _fill(self, window: int) -> None:
        await self._history.recall(window)
        if self._loading and self.snapshot.health is Health.LIVE:
            self._history_wanted.set()
        elif self._loading:
            self._history_tried_at = -math.inf
        while True:
            await self._history_wanted.wait()
            self._history_wanted.clear()
            self._history_tried_at = time.time()
            try:
                await self._history.catch_up(window)
            except LinkLost:
                self._history_tried_at = -math.inf
            else:
                self._loading = False
                self._unpublished.set()

    async def _ask_for_outcomes(self) -> None:
        while True:
            await self._outcomes_wanted.wait()
            self._outcomes_wanted.clear()
            if self._history.may_ask:
                with suppress(LinkLost):
                    await self._history.look_up_awaited()
            self._outcomes_asked.set()
            if await self._arrays.learn() or self.snapshot.notes != self._notes:
                self._unpublished.set()

    async def _save(self) -> None:
        """Apart from the polls, so that a slow disk delays none."""
        writer = QueueWriter(self._cluster.memory)
        while True:
            await writer.write(*await self._unsaved.get(), self._cluster.host.clock_ahead)
            if self._store_notes != self._cluster.memory.database.notes:
                self._update()

    async def _publish(self) -> None:
        while True:
            await self._unpublished.wait()
            self._unpublished.clear()
            await self._age_out()
            # Half a listing would count some tasks twice. The poll publishes when it is whole.
            if not self._entering_queue:
                await self._account_for_tasks()
            if not self._entering_queue:
                self._show_jobs()
                await asyncio.sleep(timings().publish)

    async def _account_for_tasks(self) -> None:
        # An array that came in meanwhile would be shown without the tasks that it lacks.
        async with self._history.entering:
            await self._arrays.account_for_tasks(self._window, loading=self._loading)
        if self._arrays.has_questions and self._cluster.host.connected:
            self._outcomes_wanted.set()

    async def _age_out(self) -> None:
        while self._ledger.age_out(self._history.now() - self._window, _DROPS_IN_A_BATCH):
            await breathe()

    @property
    def _notes(self) -> tuple[str, ...]:
        return self._queue_notes + self._history.notes

    def _show_jobs(self, **changes: object) -> None:
        if self.snapshot.polled_at is None and self._ledger.jobs:
            changes = {"remembered": True, "polled_at": self._history.polled_at} | changes
        self._update(jobs=self._ledger.jobs, loading_history=self._loading, **changes)

    def _update(self, **changes: object) -> None:
        # Loading ends only together with the last of its rows.
        changes.setdefault("loading_history", self._loading or self.snapshot.loading_history)
        self.snapshot = replace(self.snapshot, notes=self._notes, **changes)
        self._store_notes = self._cluster.memory.database.notes
        self.updated.set()
        self._changed()
