"""Finds the events in one cluster's changes, and enters them in the outbox."""

import asyncio
import math
import time
from collections.abc import Callable, Mapping
from itertools import islice

from slurmtui.base.cooperative import BATCH, in_batches, yield_to_ui
from slurmtui.model.job import FAILED_STATES, Job
from slurmtui.model.job_id import parent_id_of
from slurmtui.model.merge import last_moment
from slurmtui.model.pool import is_worker
from slurmtui.services.cluster import Cluster
from slurmtui.services.jobs.poller import Poller
from slurmtui.services.notifications import messages as words
from slurmtui.services.notifications.arrays import ArrayEvents
from slurmtui.services.notifications.dedupe import EventFilter
from slurmtui.services.notifications.messages import causes_of

# Accounting can be this late with a job, and the next run still tells of it.
_LOOK_BACK = 86400
_MOVE_ON_EVERY = 3600


class EventDetector:
    def __init__(
        self,
        cluster: Cluster,
        poller: Poller,
        news: EventFilter,
        arrays: ArrayEvents,
        looked: Callable[[], object],
    ) -> None:
        self.caught_up = asyncio.Event()
        """What ended before this run has been entered."""
        self._cluster = cluster
        self._poller = poller
        self._news = news
        self._arrays = arrays
        self._looked = looked
        self._seen_active: set[str] = set()
        self._noteworthy: dict[str, Job] = {}
        self._moved_on_at = -math.inf

    async def run(self) -> None:
        while True:
            self._poller.updated.clear()
            snapshot = self._poller.snapshot
            if (changes := self._poller.take_changes()) is not None:
                # A job's times are by the cluster's clock. Were it ahead, old jobs would pass for new.
                self._news.clock_ahead = self._cluster.host.clock_ahead or 0
                await self._sort(changes)
                whole = self.caught_up.is_set() or not snapshot.loading_history
                await self._tell_of_jobs(whole)
                if whole:
                    await self._arrays.tell()
                    self.caught_up.set()
                if not snapshot.loading_history and not snapshot.notes:
                    await self._move_on()
                self._looked()
            await self._poller.updated.wait()

    async def _sort(self, changes: Mapping[str, Job | None]) -> None:
        items = iter(changes.items())
        while batch := list(islice(items, BATCH)):
            for job_id, job in batch:
                # A pool speaks for its workers.
                if job and is_worker(job):
                    continue
                if parent_id_of(job_id) != job_id or job_id in self._arrays.families:
                    self._arrays.enter(job_id, job)
                elif job is None:
                    self._seen_active.discard(job_id)
                elif job.active:
                    self._seen_active.add(job_id)
                    self._noteworthy[job_id] = job
                elif job.has_ended and (job_id in self._seen_active or self._news.is_new(last_moment(job))):
                    self._seen_active.discard(job_id)
                    self._noteworthy[job_id] = job
            if len(batch) == BATCH:
                await yield_to_ui()

    async def _tell_of_jobs(self, whole: bool) -> None:
        """Until history is `whole`, what ended before this run waits, so that it is told all at once."""
        news = self._news
        jobs, self._noteworthy = list(self._noteworthy.values()), {}
        ended: list[Job] = []
        async for batch in in_batches(jobs):
            # An array's cancelled remainder can come under the array's own id.
            own = [job for job in batch if job.id not in self._arrays.families]
            await self._tell_of_running([job for job in own if words.is_at_work(job)])
            over = {_key(job, "end"): job for job in own if job.has_ended and news.wants(_event_of(job))}
            for key in await news.untold(over):
                if whole or not news.is_late(last_moment(over[key])):
                    ended.append(over[key])
                else:
                    self._noteworthy[over[key].id] = over[key]
        failed = [job for job in ended if job.state in FAILED_STATES]
        found = await causes_of([(self._cluster, job) for job in failed])
        causes = {job.id: cause for job, cause in zip(failed, found, strict=True)}
        async for batch in in_batches(sorted(ended, key=last_moment)):
            await news.tell(
                {
                    _key(job, "end"): words.ended(
                        job, causes.get(job.id), late=news.is_late(last_moment(job))
                    )
                    for job in batch
                }
            )

    async def _tell_of_running(self, jobs: list[Job]) -> None:
        news = self._news
        if news.wants("start"):
            new = {_key(job, "start"): job for job in jobs if news.is_new(job.start or 0)}
            await news.tell(
                {
                    key: words.started(new[key], late=news.is_late(new[key].start or 0))
                    for key in await news.untold(new)
                }
            )
        if news.wants("limit"):
            near = {
                _key(job, f"limit {job.time_limit}"): job
                for job in jobs
                if words.is_near_its_limit(job, news.limit_warning)
            }
            await news.tell({key: words.near_its_limit(near[key]) for key in await news.untold(near)})

    async def _move_on(self) -> None:
        if abs(time.time() - self._moved_on_at) > _MOVE_ON_EVERY:
            self._moved_on_at = time.time()
            await self._news.move_on(self._moved_on_at - _LOOK_BACK)


def _key(job: Job, what: str) -> str:
    """A requeue changes the submit time, so each run of a job has its own events."""
    return f"{job.id} {job.submit} {what}"


def _event_of(job: Job) -> str:
    return "fail" if job.state in FAILED_STATES else "end"
