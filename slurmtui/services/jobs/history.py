"""Fills a job cache with finished jobs: from the store, and from the scheduler only what that lacks."""

import asyncio
import math
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from functools import cached_property

from msgspec.structs import replace

from slurmtui.base.backoff import backoff
from slurmtui.base.cooperative import in_batches, yield_to_ui
from slurmtui.errors import ConnectionLost, SlurmtuiError
from slurmtui.model.coverage import Coverage
from slurmtui.model.job import Job
from slurmtui.model.job_id import parent_id_of
from slurmtui.schedulers.base import HistoryDown, Listing, NoHistory, WindowTooWide
from slurmtui.schedulers.capabilities import History, SlowHistory
from slurmtui.services.cluster import Cluster
from slurmtui.services.jobs.cache import JobCache
from slurmtui.services.jobs.schedule import wait_at_most

_HOUR, _DAY, _WEEK = 3600, 86400, 7 * 86400
# Accounting trails the controller, so the last minutes never count as read.
_LAG = 300
# A span counts back from when the command runs, which is later than when it was worked out.
_MARGIN = 120
_NARROWEST = 600
_READ_AGAIN_AFTER = 1800
_SUSPICIOUS_AFTER = 2
_MAX_QUERIES_IN_A_ROW = 200
_FIRST_BACK_OFF, _LONGEST_BACK_OFF = 5, 300


class HistoryReader:
    """Reads finished jobs into a cache. An accounting failure becomes a note; a lost connection is raised."""

    def __init__(
        self, cluster: Cluster, cache: JobCache, entered: Callable[[], object] | None = None
    ) -> None:
        """`entered` is called after each batch. With it, rows come newest first under `min_poll_interval`."""
        self._cluster = cluster
        self._store = cluster.store
        self._cache = cache
        self._on_entered = entered or (lambda: None)
        self._spacing = cluster.config.min_poll_interval if entered else 0
        # Where queries must be far apart, one wide query beats a quick first one.
        self._in_steps = entered is not None and not self._spacing
        self._coverage = Coverage()
        self._complete = Coverage()
        """The part of `_coverage` from before accounting's newest record at the time. Slurm records events
        in order, so only what is later can have been in the backlog of an outage that nobody saw."""
        self._newest_record = -math.inf
        self._read_again_at = time.time() + _READ_AGAIN_AFTER
        self._widest = math.inf
        self._query_lock = asyncio.Lock()
        self.entering = asyncio.Lock()
        """Hold it to keep new jobs out of the cache."""
        self._asked = asyncio.Event()
        self._queried_at = self._retry_at = -math.inf
        self._failures = 0
        self._failure: tuple[str, ...] = ()
        self._missing: tuple[str, ...] = ()
        self.polled_at: float | None = None
        """When the store's jobs were last up to date."""
        self._clock_ahead = 0.0

    @cached_property
    def _history(self) -> History | None:
        scheduler = self._cluster.scheduler
        return scheduler if isinstance(scheduler, History) else None

    @property
    def notes(self) -> tuple[str, ...]:
        return self._failure + self._missing

    @property
    def _back_off(self) -> float:
        return backoff(self._failures, _FIRST_BACK_OFF, _LONGEST_BACK_OFF)

    @property
    def may_ask(self) -> bool:
        """Whether accounting may be queried, and is not in its back-off after a failure."""
        return not 0 < self._retry_at - time.time() <= self._back_off

    @property
    def exists(self) -> bool:
        """Whether the cluster has accounting."""
        return self._history is not None

    @property
    def is_whole(self) -> bool:
        """Whether the last query left no job out. Just after an outage, a backlog may be on its way."""
        return not self.notes and time.time() >= self._coverage.doubt_ends

    @property
    def failing(self) -> bool:
        return bool(self._failures)

    def now(self) -> float:
        """Returns the time by the cluster's clock. Before a login, it uses the last known offset."""
        ahead = self._cluster.host.clock_ahead
        return time.time() + (self._clock_ahead if ahead is None else ahead)

    def has_read(self, since: float, until: float) -> bool:
        """Whether accounting has answered for all of this span of the cluster's clock."""
        ahead = self.now() - time.time()
        return self._coverage.newest_gap(since - ahead, until - ahead) is None

    def hurry(self) -> None:
        """Lets the next query run at once, as the user asked."""
        self._retry_at = -math.inf
        self._asked.set()

    def forget_before(self, horizon: float) -> None:
        self._coverage = self._coverage.between(horizon, time.time())
        self._complete = self._complete.between(horizon, time.time())

    async def load(self, window: int, *, first_page_only: bool = False) -> None:
        """Adds the stored jobs of the window to the cache."""
        async for page in self._store.load(time.time() - window, self._cluster.host.clock_ahead):
            self.polled_at, self._clock_ahead = page.polled_at, page.clock_ahead
            jobs = await self._cluster.runs.with_runs(page.jobs, may_ask=False)
            async with self.entering:
                self._cache.enter_stored(jobs)
            if first_page_only:
                return
            if page.coverage is not None:
                self._coverage = self._coverage.joined(page.coverage, time.time())
                self._complete = self._complete.joined(page.coverage, time.time())
            self._on_entered()
            await yield_to_ui()

    async def catch_up(self, window: int) -> None:
        """Reads all of the window that is not covered, newest first."""
        in_steps = self._in_steps
        if not 0 < self._read_again_at - time.time() <= _READ_AGAIN_AFTER:
            self._coverage, in_steps = replace(self._coverage, spans=self._complete.spans), False
            self._read_again_at = time.time() + _READ_AGAIN_AFTER
        read_down_to = math.inf
        missing: dict[str, None] = {}
        for _ in range(_MAX_QUERIES_IN_A_ROW):
            if not self._history or not self._gap(window, read_down_to):
                break
            async with self._query_slot():
                if not self._history or not (gap := self._gap(window, read_down_to)):
                    break
                now, (since, until) = time.time(), gap
                age = max(0, int(now - until))
                width = min(self._widest, _step(age) if in_steps else math.inf)
                since = max(since, until - width + _MARGIN + 2)
                seconds = math.ceil(now - since) + _MARGIN
                try:
                    listing = await self._history.list_history(seconds, age)
                except WindowTooWide as error:
                    if (seconds - age) // 2 < _NARROWEST:
                        await self._failed(error)
                        return
                    self._widest = (seconds - age) // 2
                    continue
                except SlurmtuiError as error:
                    await self._failed(error)
                    return
            generation = self._store.database.generation
            span = (since, min(until, now - _LAG))
            complete = (since, self._complete_until(listing, span[1]))
            # With a record unread, the next run asks again, and so says so again.
            if await self._enter(listing, now) and not listing.notes:
                await self._store.cover(complete, generation)
            self._coverage = self._coverage.including(*span, time.time())
            self._complete = self._complete.including(*complete, time.time())
            missing |= dict.fromkeys(listing.notes)
            read_down_to = since
        else:
            missing[
                f"Accounting on {self._cluster.name} limits the size of queries; older jobs are missing"
            ] = None
        self._missing = tuple(missing)

    async def catch_up_unless_it_hangs(self, window: int) -> None:
        """Runs `catch_up` for a command, but gives up if accounting hangs.

        A long history is silent for long too, so a small query tells the two apart.
        """
        reading = asyncio.create_task(self.catch_up(window), name="read history")
        try:
            await asyncio.wait([reading], timeout=_SUSPICIOUS_AFTER)
            if not reading.done() and isinstance(scheduler := self._cluster.scheduler, SlowHistory):
                with suppress(NoHistory, WindowTooWide):
                    await scheduler.check_history()
            await reading
        except HistoryDown as error:
            if not reading.done():
                await self._failed(error)
        finally:
            reading.cancel()

    async def look_up_awaited(self) -> None:
        if not self._history:
            self._cache.await_nothing()
        if not self._cache.awaited(time.time()):
            return
        async with self._query_slot():
            now = time.time()
            if not self._history or not (job_ids := self._cache.awaited(now)):
                return
            try:
                listing = await self._history.look_up_history(job_ids)
            except SlurmtuiError as error:
                await self._failed(error)
                return
        self._cache.asked_about(job_ids, now)
        await self._enter(listing, now)

    async def drop_removed(self) -> None:
        """Drops the finished jobs that another slurmtui has forgotten, if the scheduler has none of them."""
        stored = await self._store.parent_ids()
        missing: dict[str, Job] = {}
        async for batch in in_batches(self._cache.jobs):
            ended = {parent_id_of(job.id): job for job in batch if not job.active}
            missing |= {parent_id: ended[parent_id] for parent_id in ended.keys() - stored}
        if not (self._history and missing):
            return
        with suppress(SlurmtuiError):
            listing = await self._history.look_up_history(list(missing))
            kept = missing.keys() if listing.notes else {parent_id_of(job.id) for job in listing.jobs}
            async with self.entering:
                for parent_id in missing.keys() - kept:
                    self._cache.forget(replace(missing[parent_id], id=parent_id))

    def _gap(self, window: int, below: float) -> tuple[float, float] | None:
        now = time.time()
        return self._coverage.newest_gap(now - window, min(now, below))

    def _complete_until(self, listing: Listing, until: float) -> float:
        """Returns the time before which accounting can have had no backlog, after a query up to `until`."""
        if not isinstance(self._history, SlowHistory):
            return until
        newest = max((job.end or job.start or job.submit or 0 for job in listing.jobs), default=0)
        known = (last for _, last in self._complete.spans)
        self._newest_record = max(self._newest_record, min(until, newest + time.time() - self.now()), *known)
        return min(until, self._newest_record)

    @asynccontextmanager
    async def _query_slot(self) -> AsyncIterator[None]:
        async with self._query_lock:
            if (wait := min(self._spacing, self._queried_at + self._spacing - time.time())) > 0:
                await wait_at_most(wait, self._asked)
            self._asked.clear()
            self._queried_at = time.time()
            yield

    async def _enter(self, listing: Listing, seen_at: float) -> bool:
        """Adds the listing to the store and the cache. Returns whether all of it was stored."""
        self._failure, self._failures = (), 0
        stored = True
        async for batch in in_batches(await self._cluster.runs.with_runs(listing.jobs)):
            ended = [job for job in batch if not job.active]
            merged = await self._store.save(ended, seen_at) if stored and ended else ended
            stored = stored and merged is not None
            async with self.entering:
                self._cache.enter_history([*(merged or ended), *(job for job in batch if job.active)])
            self._on_entered()
        return stored

    async def _failed(self, error: SlurmtuiError) -> None:
        if isinstance(error, ConnectionLost):
            raise error
        self._failure = (error.title,)
        if isinstance(error, NoHistory):
            self._history = None
            return
        now = time.time()
        self._failures += 1
        self._retry_at = now + self._back_off
        self._coverage = self._coverage.after_failure(now)
        await self._store.invalidate_coverage()


def _step(age: int) -> float:
    """Returns the seconds to query at once at this age.

    Past a week it doubles, or a year would take hundreds.
    """
    return _HOUR if age < _LAG else _DAY if age < _WEEK else age
