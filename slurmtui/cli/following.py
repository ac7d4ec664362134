"""`--follow` of `submit` and `rerun`: prints the jobs' logs and pulls their results until they end."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from typing import TYPE_CHECKING

from slurmtui.base.text import first_few, printable
from slurmtui.cli.logs import LogPrinter
from slurmtui.cli.output import warn
from slurmtui.cli.progress import progress_bar, showing_progress, warn_above_bar
from slurmtui.errors import NotFound
from slurmtui.model.job import State
from slurmtui.model.job_report import count_states, explain
from slurmtui.model.submission import SubmitResult
from slurmtui.services.cluster import Cluster
from slurmtui.services.jobs.lookup import Need, ResolvedJob
from slurmtui.services.jobs.wait import Waiter, find_through_outages
from slurmtui.services.logs.stream import LogStream
from slurmtui.services.monitor import Monitor
from slurmtui.services.workspace import Workspace

if TYPE_CHECKING:
    from slurmtui.services.runs.pull import ResultsPull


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
        # The logs of many tasks would bury the bar.
        if not self._pulls or not any(
            job.array_id for resolved in self._resolved_jobs for job in resolved.records
        ):
            for waiter in self._waiters.values():
                waiter.targets = [await self._print_log(resolved) for resolved in waiter.targets]
        async with showing_progress(lambda: self._progress if self._pulls else None):
            await asyncio.gather(
                *(self._monitor.transfers.follow(pull, self._waiters[pull.cluster]) for pull in self._pulls)
            )
        return self._report_outcome()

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

    @property
    def _progress(self) -> str:
        records = [job for resolved in self._resolved_jobs for job in resolved.records]
        total, ended = (
            count_states(records).total(),
            count_states([job for job in records if not job.active]).total(),
        )
        return progress_bar(
            ended / total,
            f"{ended:,} of {total:,} ended, {sum(len(pull.pulled) for pull in self._pulls):,} pulled",
        )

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
