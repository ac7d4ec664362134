"""Tells how jobs that are waited for are going: a tally, why tasks wait, and each failure as it is seen."""

import asyncio
import math
import re
import time
from collections import Counter
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager, suppress

from slurmtui.base.text import counted, printable
from slurmtui.errors import SlurmtuiError
from slurmtui.model.explanation import group_causes
from slurmtui.model.job import ACTIVE_STATES, FAILED_STATES, Job, State
from slurmtui.model.job_report import count_states, explain, format_state_counts
from slurmtui.model.sweep import format_parameters
from slurmtui.services.cluster import Cluster
from slurmtui.services.explain import MOST_LOGS, Explainer
from slurmtui.services.jobs.lookup import ResolvedJob
from slurmtui.services.jobs.wait import Waiter

_LOOK_EVERY = 0.2
_BETWEEN_TALLIES = 15
# More failures than this at one look are given by cause.
_MOST_SINGLY = 5
# For the logs of one look, so that a cluster that stops answering holds up neither the news nor the end.
_TIME_FOR_CAUSES = 20


class Progress:
    """Reports on what waiters see. It never polls, and reads only the ends of failed tasks' logs."""

    def __init__(
        self, waiters: Sequence[Waiter], say: Callable[[str], None], *, says_tally: bool = True
    ) -> None:
        """`say` gets each line of news, made printable. Without `says_tally`, the caller draws `tally`."""
        self._waiters = waiters
        self._say: Callable[[str], None] = lambda text: say(printable(text))
        self._says_tally = says_tally
        self._explainer = Explainer()
        self._logs_left = MOST_LOGS
        self._seen: list[ResolvedJob] = []
        self._counts: Counter[State] = Counter()
        self._reasons: set[tuple[str, str]] = set()
        self._failed: set[str] = set()
        self._said_tally, self._said_tally_at = "", -math.inf

    @property
    def fraction(self) -> float:
        """The share of the tasks that have ended, from 0 to 1."""
        return self._ended / (self._counts.total() or 1)

    @property
    def tally(self) -> str:
        """Such as "3 of 6 ended: 1 pending, 2 running, 2 completed, 1 failed"."""
        return f"{self._ended:,} of {self._counts.total():,} ended: {format_state_counts(self._counts)}"

    @property
    def _ended(self) -> int:
        return self._counts.total() - sum(self._counts[state] for state in ACTIVE_STATES)

    @asynccontextmanager
    async def reporting(self) -> AsyncIterator[None]:
        """Reports while the block, which polls the waiters, runs. If it ends well, the last news follows."""

        async def keep_reporting() -> None:
            while True:
                await self.report()
                await asyncio.sleep(_LOOK_EVERY)

        self._count(self._targets)
        task = asyncio.create_task(keep_reporting(), name="report progress")
        try:
            yield
        finally:
            task.cancel()
            await asyncio.wait([task])
        if not task.cancelled():
            task.result()
        self._said_tally_at = -math.inf
        await self.report()

    async def report(self) -> None:
        """Says what is new since the last call."""
        targets = self._targets
        if list(map(id, targets)) != list(map(id, self._seen)):
            self._count(targets)
            self._say_why_waiting([job for resolved in targets for job in resolved.records])
            for resolved in targets:
                await self._say_failures(resolved)
            self._seen = targets
        is_due = time.monotonic() - self._said_tally_at >= _BETWEEN_TALLIES
        if self._says_tally and is_due and self.tally != self._said_tally:
            self._said_tally, self._said_tally_at = self.tally, time.monotonic()
            self._say(self._said_tally)

    @property
    def _targets(self) -> list[ResolvedJob]:
        return [resolved for waiter in self._waiters for resolved in waiter.targets]

    def _count(self, targets: Sequence[ResolvedJob]) -> None:
        self._counts = count_states([job for resolved in targets for job in resolved.records])

    def _say_why_waiting(self, records: Sequence[Job]) -> None:
        """Says each reason once for a cluster. One that differs only in its numbers is the same."""
        waiting: dict[tuple[str, str], list[Job]] = {}
        for job in records:
            if job.state in (State.PENDING, State.SUSPENDED) and (why := explain(job)):
                waiting.setdefault((job.cluster, re.sub(r"\d+", "N", why)), []).append(job)
        for key, jobs in waiting.items():
            if key not in self._reasons:
                self._reasons.add(key)
                self._say(_why_waiting(jobs))

    async def _say_failures(self, resolved: ResolvedJob) -> None:
        # A task that was requeued can fail again.
        self._failed -= {job.ref for job in resolved.records if job.active}
        new = [job for job in resolved.records if job.state in FAILED_STATES and job.ref not in self._failed]
        await self._read_causes(resolved.cluster, new)
        causes = [(job, self._explainer.best_cause(job)) for job in new]
        if len(new) > _MOST_SINGLY:
            for cause in group_causes(causes):
                self._say(f"Failed in {resolved.summary.ref}, {cause}")
        else:
            for job, why in causes:
                parameters = f" ({format_parameters(job.parameters)})" if job.parameters else ""
                self._say(f"{job.ref}{parameters} failed: {why}")
        self._failed.update(job.ref for job in new)

    async def _read_causes(self, cluster: Cluster, failed: Sequence[Job]) -> None:
        """Reads their logs, as far as it can. For the rest, what the scheduler says will do."""
        with suppress(SlurmtuiError, TimeoutError):
            async with asyncio.timeout(_TIME_FOR_CAUSES):
                for job in filter(self._explainer.needs_log, failed):
                    if self._logs_left and cluster.connected:
                        self._logs_left -= 1
                        await self._explainer.cause(cluster, job)


def _why_waiting(jobs: Sequence[Job]) -> str:
    first = jobs[0]
    tasks = counted(sum(job.task_count for job in jobs), "task")
    text = f"{f'{tasks} on {first.cluster}' if first.array_id else first.ref}: {explain(first)}"
    if not first.never_starts:
        return f"{first.state.capitalize()}, {text}"
    ref = f"{first.cluster}:{first.array_id or first.id}"
    return f"{text}. Change or cancel it: see `slurmtui info {ref}`"
