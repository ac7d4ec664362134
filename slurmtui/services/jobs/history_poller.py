"""Keeps the finished jobs of one cluster fresh, in the background of its live poller."""

import asyncio
import math
import time
from contextlib import suppress

from slurmtui.base.cooperative import yield_to_ui
from slurmtui.errors import ConnectionLost
from slurmtui.model.change import Verb
from slurmtui.services.cluster import Cluster
from slurmtui.services.jobs.actions import forgets
from slurmtui.services.jobs.cache import JobCache
from slurmtui.services.jobs.history import HistoryReader
from slurmtui.services.jobs.schedule import wait_at_most
from slurmtui.services.jobs.whole_arrays import WholeArrays

# A job can start and be forgotten by the queue between two polls, so history is also read unprompted.
_INTERVAL = 120
_WAIT_FOR_OUTCOMES = 2
_HEAD_START_OF_THE_LOGIN = 2
_DROPS_IN_A_BATCH = 1000


class HistoryPoller:
    """Decides when the store and accounting are read into a job cache. It never logs in."""

    def __init__(self, cluster: Cluster, cache: JobCache, window: int) -> None:
        self.changed = asyncio.Event()
        """Set when the cache, `loading` or the notes may have changed. Its one reader clears it."""
        self.window = window
        self.loading = True
        """Whether some of the window has yet to be read for the first time."""
        self._cluster = cluster
        self._cache = cache
        self._reader = HistoryReader(cluster, cache, self.changed.set)
        self._arrays = WholeArrays(cluster, cache, self._reader)
        self._following: asyncio.Task[None] | None = None
        self._read_at = -math.inf
        self._is_live = False
        self._polled = asyncio.Event()
        self._outcomes_wanted = asyncio.Event()
        self._outcomes_asked = asyncio.Event()

    @property
    def notes(self) -> tuple[str, ...]:
        """The warnings about what the finished jobs lack."""
        return self._reader.notes

    @property
    def stored_at(self) -> float | None:
        """When the store's jobs were last up to date."""
        return self._reader.polled_at

    async def load_first_page(self) -> None:
        """Adds the store's newest jobs to the cache."""
        await self._reader.load(self.window, first_page_only=True)
        await self.account_for_tasks()

    async def run(self) -> None:
        async with asyncio.TaskGroup() as group:
            group.create_task(self._ask_for_outcomes())
            await wait_at_most(_HEAD_START_OF_THE_LOGIN, self._polled)
            self.loading &= self._reader.exists
            while True:
                self._following = group.create_task(self._follow(self.window))
                await asyncio.wait([self._following])

    def set_window(self, seconds: int) -> None:
        self._reader.forget_before(time.time() - min(seconds, self.window))
        self.loading |= seconds > self.window and self._reader.exists
        self.window = seconds
        if self._following:
            self._following.cancel()
        self.changed.set()

    def refresh(self) -> None:
        """Schedules a read of accounting after this poll, despite its back-off and `min_poll_interval`."""
        self._reader.hurry()
        self._read_at = -math.inf

    def after_poll(self, *, is_live: bool) -> None:
        """Starts a read of accounting if one is due. It is asked only while the queue answers."""
        self._is_live = is_live
        self._polled.set()

    async def complete_listing(self, *, wait_for_outcomes: bool) -> None:
        """Looks up how the jobs ended that the listing just entered lacks, and accounts for every task."""
        self.loading &= self._reader.exists
        self._outcomes_asked.clear()
        self._outcomes_wanted.set()
        if wait_for_outcomes:
            await wait_at_most(_WAIT_FOR_OUTCOMES, self._outcomes_asked)
        await self.age_out()
        await self.account_for_tasks()
        # Without this wait, an array that lost its last tasks would pass for done.
        if await self._arrays.wait_for_ended(_WAIT_FOR_OUTCOMES):
            await self.account_for_tasks()

    async def age_out(self) -> None:
        """Drops the jobs that ended before the window."""
        while self._cache.age_out(self._reader.now() - self.window, _DROPS_IN_A_BATCH):
            await yield_to_ui()

    async def account_for_tasks(self) -> None:
        """Gives each array a record for the tasks that it lacks. The cache must hold a whole listing."""
        # An array that came in meanwhile would be published without the tasks that it lacks.
        async with self._reader.entering:
            await self._arrays.account_for_tasks(self.window, loading=self.loading)
        if self._arrays.has_questions and self._cluster.host.connected:
            self._outcomes_wanted.set()

    @property
    def _is_due(self) -> bool:
        is_old = self._reader.failing or abs(time.time() - self._read_at) > _INTERVAL
        return self._is_live and (self.loading or (is_old and self._reader.may_ask))

    async def _follow(self, window: int) -> None:
        """Reads the window from the store, and then from accounting after each poll when that is due."""
        await self._reader.load(window)
        while True:
            self._polled.clear()
            if self._is_due:
                await self._catch_up(window)
            await self._polled.wait()

    async def _catch_up(self, window: int) -> None:
        self._read_at = time.time()
        try:
            await self._reader.catch_up(window)
        except ConnectionLost:
            self._read_at = -math.inf
        else:
            if Verb.REMOVE in self._cluster.scheduler.verbs and forgets(self._cluster, Verb.REMOVE):
                await self._reader.drop_removed()
            self.loading = False
            self.changed.set()

    async def _ask_for_outcomes(self) -> None:
        while True:
            await self._outcomes_wanted.wait()
            self._outcomes_wanted.clear()
            notes = self.notes
            if self._reader.may_ask:
                with suppress(ConnectionLost):
                    await self._reader.look_up_awaited()
            self._outcomes_asked.set()
            if await self._arrays.learn() or notes != self.notes:
                self.changed.set()
