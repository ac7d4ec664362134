"""Answers why a job waits or failed. Only the ends of logs are read, and only when asked."""

import asyncio
import math
import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import TypeVar

from msgspec.structs import replace

from slurmtui.errors import ActionFailed, NotFound, SlurmtuiError
from slurmtui.model.explanation import Explanation, cause_in, group_causes
from slurmtui.model.job import FAILED_STATES, Job, State, with_cause
from slurmtui.model.job_report import cause_or_explanation, explain, is_explained_by_log
from slurmtui.model.log_file import is_named_for
from slurmtui.schedulers.capabilities import Explains, HasEvents, RelaysLogs
from slurmtui.services.cluster import Cluster
from slurmtui.services.jobs.lookup import ResolvedJob
from slurmtui.services.logs.locate import LocatedLog, LogWriters, NoLogFolder, locate
from slurmtui.services.logs.screen import LogScreen

MOST_LOGS = 200
_TAIL_BYTES = 16 << 10
_MAX_CACHED = 20_000
_LOGS_AT_ONCE = 2

_Task = TypeVar("_Task")


def sample_evenly(failed: Sequence[_Task], most: int) -> Sequence[_Task]:
    """Returns an evenly spaced sample of up to `most` tasks, since neighbours tend to fail alike."""
    return failed[:: math.ceil(len(failed) / most) or 1]


class Explainer:
    """Finds why jobs wait or failed. A cause that it reads from a log is stored with the job."""

    def __init__(self, on_cause: Callable[[Job], object] = lambda _: None) -> None:
        """`on_cause` is given each job whose `cause` is news."""
        self._on_cause = on_cause
        self._causes: dict[object, str | None] = {}
        self._writers: dict[Cluster, LogWriters] = {}

    def best_cause(self, job: Job) -> str:
        """Returns the cause found in the job's log, or else what the scheduler says."""
        return self._causes.get((job.key, job.end)) or cause_or_explanation(job) or "failed"

    def needs_log(self, job: Job) -> bool:
        """Whether its log may give a cause, and none is known."""
        return self._is_unread(job) and not job.details.cause

    def _is_unread(self, job: Job) -> bool:
        return is_explained_by_log(job) and (job.key, job.end) not in self._causes

    async def cause(self, cluster: Cluster, job: Job) -> str:
        """Returns why the job failed. A stored cause is checked once, as a log's last lines can come late."""
        if self._is_unread(job):
            if len(self._causes) > _MAX_CACHED:
                self._causes.clear()
            writers = self._writers.setdefault(cluster, LogWriters(cluster))
            cause = self._causes[job.key, job.end] = await _cause_in_log(cluster, job, writers)
            if cause and cause != job.details.cause:
                job = with_cause(job, cause)
                self._on_cause(job)
                # What is stored is listed as the user's own.
                if job.user in (None, cluster.host.account.user):
                    await cluster.store.save_cause(job)
        return self.best_cause(job)

    async def explain(
        self,
        cluster: Cluster,
        job: Job,
        tasks: Sequence[Job] = (),
        progress: Callable[[str], None] = lambda _: None,
    ) -> Explanation:
        """Returns why the job is in its state. `tasks` are the records of an array that `job` sums up."""
        scheduler = cluster.scheduler if isinstance(cluster.scheduler, Explains) else None
        waiting = next((task for task in tasks or [job] if task.state is State.PENDING), None)
        found = await scheduler.why_waiting(waiting) if scheduler and waiting else Explanation()
        if isinstance(cluster.scheduler, HasEvents):
            found = replace(found, events=tuple(await cluster.scheduler.events(job)))
        if not tasks and (line := await _last_try_in_log(cluster, job)):
            found = replace(found, facts=(*found.facts, f"From its log: {line}"))
        if tasks:
            return await self._explain_array(cluster, job, tasks, found, progress)
        headline = explain(job)
        if job.state in FAILED_STATES:
            headline = await self.cause(cluster, job)
        elif job.state is State.CANCELLED and scheduler and (name := await scheduler.who_cancelled(job)):
            headline = f"cancelled by {'you' if name == cluster.host.account.user else name}"
        return replace(found, headline=headline)

    async def _explain_array(
        self,
        cluster: Cluster,
        job: Job,
        tasks: Sequence[Job],
        waiting: Explanation,
        progress: Callable[[str], None],
    ) -> Explanation:
        failed = [task for task in tasks if task.state in FAILED_STATES]
        with_logs = [task for task in failed if task.state is State.FAILED]
        unread = [task for task in sample_evenly(with_logs, MOST_LOGS) if self.needs_log(task)]
        for start in range(0, len(unread), _LOGS_AT_ONCE):
            progress(f"Reading the logs of the failed tasks: {start} of {len(unread)}")
            # The first alone, as it asks the scheduler what the others then know.
            for task in unread[: 1 - bool(start)]:
                await self.cause(cluster, task)
            await asyncio.gather(*(self.cause(cluster, task) for task in unread[start:][:_LOGS_AT_ONCE]))
        causes = group_causes(
            (task, "log not read" if self.needs_log(task) else self.best_cause(task)) for task in failed
        )
        why_waiting = (
            [f"Its pending tasks: {waiting.headline}"] if waiting.headline and len(tasks) > 1 else []
        )
        return replace(
            waiting, headline=explain(job), causes=tuple(causes), facts=(*why_waiting, *waiting.facts)
        )


async def _last_try_in_log(cluster: Cluster, job: Job) -> str | None:
    """Returns the error in the relayed log of a job that has run, and waits for its next try."""
    if job.state is State.PENDING and job.start and isinstance(cluster.scheduler, RelaysLogs):
        return await _cause_in_log(cluster, job, LogWriters(cluster))
    return None


async def _cause_in_log(cluster: Cluster, job: Job, writers: LogWriters) -> str | None:
    paths = set()
    for stderr in (True, False):
        try:
            log = await locate(cluster, job, stderr=stderr, search=False)
        except NoLogFolder:
            return await _stored_cause(cluster, job) or "its log's folder does not exist"
        except (NotFound, ActionFailed):
            continue
        if log.path in paths or log.changed_since:
            continue
        paths.add(log.path)
        with suppress(NotFound, ActionFailed):
            screen = LogScreen()
            screen.feed((await log.files(cluster).read(log.path, -_TAIL_BYTES, _TAIL_BYTES)).data)
            cause = cause_in([row.text for row in screen.rows])
            if cause and await _is_its_own(job, log, writers):
                return cause
    return await _stored_cause(cluster, job)


async def _is_its_own(job: Job, log: LocatedLog, writers: LogWriters) -> bool:
    if log.is_pulled:
        return is_named_for(job, os.path.basename(log.path))
    return log.is_relayed or await writers.is_last(job, log.path)


async def _stored_cause(cluster: Cluster, job: Job) -> str | None:
    """Returns the cause that was read while the log was still there, and still the job's."""
    stored = await cluster.store.load_by_parent([job.id])
    return next(
        (record.details.cause for record in stored if (record.id, record.start) == (job.id, job.start)), None
    )


async def explain_job(target: ResolvedJob) -> tuple[Explanation, tuple[str, ...]]:
    """Returns a job's explanation, and notes on what is missing. Failing to find the cause is only a note."""
    summary = target.summary
    try:
        return await Explainer().explain(target.cluster, summary, target.tasks), target.notes
    except SlurmtuiError as error:
        return Explanation(headline=cause_or_explanation(summary)), (*target.notes, error.title)
