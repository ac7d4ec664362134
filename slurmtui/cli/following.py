"""`--follow` of `submit` and `rerun`: shows the jobs' logs or progress, and pulls their results."""

import asyncio
import sys
from collections.abc import Sequence
from contextlib import suppress
from typing import TYPE_CHECKING

from slurmtui.base.text import first_few, printable
from slurmtui.cli.logs import LogPrinter
from slurmtui.cli.output import warn
from slurmtui.cli.progress import progress_bar, showing_progress, warn_above_bar
from slurmtui.errors import ActionFailed, NotFound
from slurmtui.model.job import State
from slurmtui.model.job_report import explain
from slurmtui.model.submission import SubmitResult
from slurmtui.services.cluster import Cluster
from slurmtui.services.jobs.lookup import Need, ResolvedJob
from slurmtui.services.jobs.wait import Waiter, find_through_outages
from slurmtui.services.logs.stream import LogStream
from slurmtui.services.monitor import Monitor
from slurmtui.services.wait_progress import Progress
from slurmtui.services.workspace import Workspace

if TYPE_CHECKING:
    from slurmtui.services.runs.pull import ResultsPull

_LOOK_EVERY = 1


class Follower:
    """Follows the jobs of one submit until they end."""

    def __init__(
        self, workspace: Workspace, submitted: Sequence[SubmitResult], pulls: "Sequence[ResultsPull]"
    ) -> None:
        self._workspace = workspace
        self._monitor = Monitor(workspace)
        self._submitted = submitted
        self._pulls = pulls
        self._waiters: dict[Cluster, Waiter] = {}

    async def follow(self) -> int:
        """Returns the exit code: 0 only if every job completed and all its results arrived."""
        by_cluster: dict[Cluster, list[str]] = {}
        for result in self._submitted:
            by_cluster.setdefault(self._workspace.cluster(result.cluster), []).append(result.job_id)
        for cluster, job_ids in by_cluster.items():
            refs = [f"{cluster.name}:{job_id}" for job_id in job_ids]
            resolved_jobs = await find_through_outages(self._workspace, refs, Need.STATE, warn_above_bar)
            self._waiters[cluster] = Waiter(
                resolved_jobs, warn_above_bar, self._monitor.status_batcher(cluster)
            )
        if any(job.array_id for resolved in self._resolved_jobs for job in resolved.records):
            await self._follow_tasks()
        else:
            for waiter in self._waiters.values():
                waiter.targets = [await self._print_log(resolved) for resolved in waiter.targets]
            async with showing_progress(lambda: "Pulling the results…" if self._pulls else None):
                await self._pull()
        return self._report_outcome()

    async def _follow_tasks(self) -> None:
        """Shows their progress, and their logs only if they have no results, since logs would bury a bar."""
        waiters, has_bar = list(self._waiters.values()), bool(self._pulls) and sys.stderr.isatty()
        progress = Progress(waiters, warn_above_bar, says_tally=not has_bar)

        def bar() -> str:
            pulled = sum(len(pull.pulled) for pull in self._pulls)
            return progress_bar(progress.fraction, f"{progress.tally}; {pulled:,} pulled")

        async def print_logs() -> None:
            for resolved in self._resolved_jobs:
                await self._print_log(resolved)

        async def follow() -> None:
            if self._pulls:
                await self._pull()
            else:
                await asyncio.gather(print_logs(), *(waiter.wait() for waiter in waiters))

        async with showing_progress(bar), progress.reporting():
            following = asyncio.create_task(follow(), name="follow tasks")
            try:
                while not (following.done() or self._never_starts):
                    await asyncio.wait([following], timeout=_LOOK_EVERY)
            finally:
                following.cancel()
                await asyncio.wait([following])
        if following.cancelled():
            refs = " ".join(resolved.summary.ref for resolved in self._resolved_jobs)
            hint = f"They are still queued. Change them, or run: slurmtui cancel {refs}"
            raise ActionFailed("Stopped following, as none of the tasks can start", hint=hint)
        following.result()

    @property
    def _never_starts(self) -> bool:
        return all(job.never_starts for resolved in self._resolved_jobs for job in resolved.records)

    async def _pull(self) -> None:
        await asyncio.gather(
            *(self._monitor.transfers.follow(pull, self._waiters[pull.cluster]) for pull in self._pulls)
        )

    async def _print_log(self, resolved: ResolvedJob) -> ResolvedJob:
        with LogPrinter(resolved.job_id) as printer:
            stream = LogStream(resolved, printer)
            # How the job ended matters more here than that it left no log.
            with suppress(NotFound):
                await stream.follow(self._monitor.status_batcher(resolved.cluster))
        return stream.target

    @property
    def _resolved_jobs(self) -> list[ResolvedJob]:
        return [resolved for waiter in self._waiters.values() for resolved in waiter.targets]

    def _report_outcome(self) -> int:
        jobs = [resolved.summary for resolved in self._resolved_jobs]
        for job in jobs:
            why = explain(job)
            warn(f"{job.ref} ended {job.state}" + (f": {why}" if why else ""))
        reports = [pull.report for pull in self._pulls]
        for report in reports:
            not_replaced = [
                f"{path}: not overwritten, as it was created or edited here" for path in report.kept
            ]
            for line in (
                *first_few(report.notes, 10),
                *not_replaced,
                *report.problems,
                f"{report.summary} in {report.destination}",
            ):
                warn(printable(line))
        succeeded = all(job.state is State.COMPLETED for job in jobs) and all(
            report.complete for report in reports
        )
        return 0 if succeeded else 1
