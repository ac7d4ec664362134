"""Whether the end of a log is still a job's own, where other jobs may write to the same path."""

from collections import defaultdict
from heapq import nsmallest

from slurmtui.model.job import Job, State
from slurmtui.model.job_id import family_of, is_heterogeneous
from slurmtui.model.log_file import CLOCK_SLACK, END_SLACK, is_named_for, is_written_after
from slurmtui.services.cluster import Cluster
from slurmtui.services.jobs.lookup import take_snapshot

_LEAST_WINDOW = 3600
_MOST_LOCATED = 10


class LogWriters:
    """Which of a cluster's jobs write to which log. One listing serves all that had ended before it."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._since = self._listed_at = 0.0
        self._by_log: dict[str | None, list[Job]] = {}
        self._without_log: dict[str | None, list[Job]] = {}
        """By their working directories."""
        self._located: dict[object, set[str]] = {}

    async def is_last(self, job: Job, path: str) -> bool:
        """Whether no other job has written there since. Ask after reading, as one may start meanwhile."""
        modified = (await self._cluster.files.stat(path)).modified
        if is_written_after(job, path, modified):
            return False
        if is_named_for(job, path) and modified < (job.end or modified) + END_SLACK:
            return True
        # The file's time misses a job that followed at once, and more if the file server's clock is behind.
        await self._list(job)
        if any(_is_rival(other, job) for other in self._by_log.get(path, ())):
            return False
        unknown = (other for other in self._without_log.get(job.workdir, ()) if _is_rival(other, job))
        for other in nsmallest(_MOST_LOCATED, unknown, key=lambda it: abs((it.start or 0) - (job.end or 0))):
            if path in await self._logs_of(other):
                return False
        return True

    async def _list(self, job: Job) -> None:
        start = job.start or 0
        if self._since <= start and (job.end or start) + END_SLACK < self._listed_at:
            return
        # Twice as far back as is needed, since an older job is often asked about next.
        now = self._cluster.host.now()
        window = max(_LEAST_WINDOW, 2 * int(now - start) + CLOCK_SLACK)
        snapshot = await take_snapshot(self._cluster, window)
        if snapshot.error:
            raise snapshot.error
        self._since, self._listed_at = now - window, now
        self._by_log, self._without_log = defaultdict(list), defaultdict(list)
        for other in snapshot.jobs:
            if other.stdout:
                for log in {other.stdout, other.stderr}:
                    self._by_log[log].append(other)
            else:
                self._without_log[other.workdir].append(other)

    async def _logs_of(self, job: Job) -> set[str]:
        if job.key not in self._located:
            found = [await self._cluster.scheduler.locate_log(job, stderr=each) for each in (False, True)]
            self._located[job.key] = {log.path for logs in found for log in logs}
        return self._located[job.key]


def _is_rival(other: Job, job: Job) -> bool:
    """Whether it has run, and is not known to have ended before the job began."""
    is_same = other.id == job.id or (is_heterogeneous(job.id) and family_of(other.id) == family_of(job.id))
    if is_same or other.start is None or other.state is State.PENDING:
        return False
    if other.end is None or job.start is None or other.end > job.start:
        return True
    # Times are whole seconds, so two that ran within the same one have no order.
    return other.start == job.end
