"""Finds the events in one cluster's changes, and adds them to the outbox."""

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
from slurmtui.services.jobs.requeues import will_restart
from slurmtui.services.notifications import messages
from slurmtui.services.notifications.arrays import ArrayEvents
from slurmtui.services.notifications.dedupe import EventFilter
from slurmtui.services.notifications.messages import causes_of

# Accounting can be this late with a job, and the next run still reports it.
_LOOK_BACK = 86400
_MOVE_ON_EVERY = 3600


class EventDetector:
    """Turns a poller's changes into notifications. It hands arrays to `ArrayEvents`."""

    def __init__(
        self,
        cluster: Cluster,
        poller: Poller,
        event_filter: EventFilter,
        arrays: ArrayEvents,
        on_checked: Callable[[], object],
    ) -> None:
        self.caught_up = asyncio.Event()
        """Set once the jobs that ended before this run are in the outbox."""
        self._cluster = cluster
        self._poller = poller
        self._filter = event_filter
        self._arrays = arrays
        self._on_checked = on_checked
        self._seen_active: set[str] = set()
        self._candidates: dict[str, Job] = {}
        self._moved_on_at = -math.inf

    async def run(self) -> None:
        while True:
            self._poller.updated.clear()
            snapshot = self._poller.snapshot
            if (changes := self._poller.take_changes()) is not None:
                # A job's times are by the cluster's clock. Were it ahead, old jobs would pass for new.
                self._filter.clock_ahead = self._cluster.host.clock_ahead or 0
                await self._sort(changes)
                is_loaded = self.caught_up.is_set() or not snapshot.loading_history
                await self._report_jobs(is_loaded)
                if is_loaded:
                    await self._arrays.report_due()
                    self.caught_up.set()
                if not snapshot.loading_history and not snapshot.notes:
                    await self._move_on()
                self._on_checked()
            await self._poller.updated.wait()

    async def _sort(self, changes: Mapping[str, Job | None]) -> None:
        items = iter(changes.items())
        while batch := list(islice(items, BATCH)):
            for job_id, job in batch:
                # A pool sends its own notifications about its workers.
                if job and is_worker(job):
                    continue
                if parent_id_of(job_id) != job_id or job_id in self._arrays.by_id:
                    self._arrays.enter(job_id, job)
                elif job is None:
                    self._seen_active.discard(job_id)
                elif job.active:
                    self._seen_active.add(job_id)
                    self._candidates[job_id] = job
                elif job.has_ended and (job_id in self._seen_active or self._filter.is_new(last_moment(job))):
                    self._seen_active.discard(job_id)
                    self._candidates[job_id] = job
            if len(batch) == BATCH:
                await yield_to_ui()

    async def _report_jobs(self, is_loaded: bool) -> None:
        """Reports the candidates' events.

        Jobs that ended before this run wait until history `is_loaded`, so that they are reported together.
        """
        event_filter = self._filter
        jobs, self._candidates = list(self._candidates.values()), {}
        ended: list[Job] = []
        async for batch in in_batches(jobs):
            # An array's cancelled remainder can come under the array's own id.
            own = [job for job in batch if job.id not in self._arrays.by_id]
            await self._report_running([job for job in own if messages.is_at_work(job)])
            finished = {
                _key(job, "end"): job for job in own if job.has_ended and event_filter.wants(_event_of(job))
            }
            for key in await event_filter.unreported(finished):
                if is_loaded or not event_filter.is_late(last_moment(finished[key])):
                    ended.append(finished[key])
                else:
                    self._candidates[finished[key].id] = finished[key]
        failed = [job for job in ended if job.state in FAILED_STATES]
        found = await causes_of([(self._cluster, job) for job in failed])
        causes = {job.id: cause for job, cause in zip(failed, found, strict=True)}
        async for batch in in_batches(sorted(ended, key=last_moment)):
            await event_filter.report(
                {
                    _key(job, "end"): messages.ended(
                        job, causes.get(job.id), late=event_filter.is_late(last_moment(job))
                    )
                    for job in batch
                }
            )

    async def _report_running(self, jobs: list[Job]) -> None:
        event_filter = self._filter
        if event_filter.wants("start"):
            new = {_key(job, "start"): job for job in jobs if event_filter.is_new(job.start or 0)}
            await event_filter.report(
                {
                    key: messages.started(new[key], late=event_filter.is_late(new[key].start or 0))
                    for key in await event_filter.unreported(new)
                }
            )
        if event_filter.wants("limit"):
            near = {
                _key(job, f"limit {job.time_limit}"): job
                for job in jobs
                if messages.is_near_its_limit(job, event_filter.limit_warning)
            }
            await event_filter.report(
                {
                    key: messages.near_its_limit(near[key])
                    for key in await event_filter.unreported(near)
                    if not await will_restart(self._cluster, near[key])
                }
            )

    async def _move_on(self) -> None:
        if abs(time.time() - self._moved_on_at) > _MOVE_ON_EVERY:
            self._moved_on_at = time.time()
            await self._filter.advance_since(self._moved_on_at - _LOOK_BACK)


def _key(job: Job, what: str) -> str:
    """Returns an event's key. A requeue changes the submit time, so each run of a job has its own events."""
    return f"{job.id} {job.submit} {what}"


def _event_of(job: Job) -> str:
    return "fail" if job.state in FAILED_STATES else "end"
