"""Lists the user's jobs with few calls. Batch keeps 60 days of them, each with its whole definition."""

import asyncio
import math
import time
from collections.abc import Sequence

from slurmtui.errors import NotAnswering
from slurmtui.model.job import Job, State
from slurmtui.remote.files.access import map_concurrently
from slurmtui.schedulers.gcp.batch import JOB_ID, TASKS_IN_A_PAGE, Batch
from slurmtui.schedulers.gcp.definition import OWNER_LABEL
from slurmtui.schedulers.gcp.messages import BatchJob, BatchTask
from slurmtui.schedulers.gcp.records import JobRecords
from slurmtui.schedulers.gcp.request import LONGEST_RUN

_LONGEST_LIFE = 2 * 86400 + LONGEST_RUN
_JUST_ENDED = 600
_FIRST_PAGE, _PAGE = 10, 200
_AT_ONCE = 8
_LARGE_ARRAYS_EVERY = 60


class Lister:
    """The jobs with one owner's label. It remembers those that have ended, which no longer change."""

    def __init__(self, cluster: str, batch: Batch, owner: str) -> None:
        self._cluster = cluster
        self._batch = batch
        self._owner = owner
        self._jobs: dict[str, BatchJob] = {}
        self._listed_back_to = math.inf
        self._tasks: dict[str, tuple[str, float, list[BatchTask]]] = {}
        """By a job's uid: its state when its tasks were listed, until when they are fresh, and the tasks."""
        self._lock = asyncio.Lock()

    async def active_between(self, since: float, until: float = math.inf) -> list[Job]:
        """Returns the records of the jobs that had not ended at `since`, and existed at `until`."""
        async with self._lock:
            await self._refresh(since - _LONGEST_LIFE)
            jobs = [job for job in self._jobs.values() if job.created <= until]
        return await self.records([job for job in jobs if job.end >= since or self._may_change(job)])

    async def current(self) -> list[Job]:
        return await self.active_between(time.time() - _JUST_ENDED)

    async def named(self, job_ids: Sequence[str]) -> list[BatchJob]:
        """Returns the jobs with these ids, whoever owns them."""
        valid = [job_id for job_id in dict.fromkeys(job_ids) if JOB_ID.fullmatch(job_id)]
        return list(filter(None, await map_concurrently(self._batch.job, valid, _AT_ONCE)))

    async def records(self, jobs: Sequence[BatchJob]) -> list[Job]:
        each = await map_concurrently(self.records_of, jobs, _AT_ONCE)
        return [record for records in each for record in records.latest]

    async def records_of(self, job: BatchJob) -> JobRecords:
        # A record with no user is stored as the user's own.
        user = None if job.owner == self._owner else job.owner or "another user"
        common = Job(cluster=self._cluster, id="", name="", state=State.PENDING, user=user)
        state, fresh_until, tasks = self._tasks.get(job.uid, ("", 0, []))
        if state == job.state and time.monotonic() < fresh_until:
            return JobRecords(common, job, tasks, time.time())
        tasks = [] if job.state == "QUEUED" else await self._batch.tasks(job.id)
        if job.state == "RUNNING" and not tasks:
            raise NotAnswering(
                f"Batch lists no task of {job.id}, which is running", hint="Try again in a while."
            )
        records = JobRecords(common, job, tasks, time.time())
        is_final = job.has_ended and all(record.has_ended for record in records.latest)
        is_large = job.task_count > 2 * TASKS_IN_A_PAGE
        lasts = (
            math.inf if is_final and (tasks or job.state != "SUCCEEDED") else _LARGE_ARRAYS_EVERY * is_large
        )
        self._tasks[job.uid] = (job.state, time.monotonic() + lasts, tasks)
        return records

    def _may_change(self, job: BatchJob) -> bool:
        state, fresh_until, _ = self._tasks.get(job.uid, (job.state, math.inf, []))
        return not job.has_ended or state != job.state or fresh_until < math.inf

    async def _refresh(self, back_to: float) -> None:
        """Reads the new jobs and the active ones, and once all that were created since `back_to`."""
        active = {job.id for job in self._jobs.values() if not job.has_ended}
        found: dict[str, BatchJob] = {}
        goes_back, token = back_to < self._listed_back_to, ""
        while True:
            size = _PAGE if goes_back or token else _FIRST_PAGE
            page, token = await self._batch.page_of_jobs(f'{OWNER_LABEL}="{self._owner}"', size, token)
            found |= {job.id: job for job in page if job.owner == self._owner}
            has_all_new = not goes_back and not found.keys().isdisjoint(self._jobs)
            if not token or (has_all_new and len(active - found.keys()) <= _AT_ONCE):
                break
            if page and page[-1].created < back_to:
                break
        # An empty page proves nothing, so each is asked for by name before it counts as gone.
        others = await self.named(sorted(active - found.keys()))
        kept = {job.id: job for job in self._jobs.values() if job.has_ended}
        self._jobs = kept | found | {job.id: job for job in others}
        # Until a job has been seen, an empty answer may have been a mistake, and asking again costs nothing.
        if self._jobs:
            self._listed_back_to = min(self._listed_back_to, back_to) if token else -math.inf
