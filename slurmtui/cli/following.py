"""Stays with submitted jobs until they end: prints their logs, or pulls their results."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from typing import TYPE_CHECKING

from slurmtui.base.text import first_few, printable
from slurmtui.cli.logs import LogPrinter
from slurmtui.cli.output import warn
from slurmtui.cli.progress import interrupt_bar, progress_bar, showing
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
    def __init__(
        self, workspace: Workspace, receipts: Sequence[SubmitResult], pulls: "Sequence[ResultsPull]"
    ) -> None:
        self._workspace = workspace
        self._monitor = Monitor(workspace)
        self._receipts = receipts
        self._pulls = pulls
        self._waiters: dict[Cluster, Waiter] = {}

    async def follow(self) -> int:
        by_cluster: dict[Cluster, list[str]] = {}
        for receipt in self._receipts:
            by_cluster.setdefault(self._workspace.cluster(receipt.cluster), []).append(receipt.job_id)
        for cluster, job_ids in by_cluster.items():
            refs = [f"{cluster.name}:{job_id}" for job_id in job_ids]
            targets = await find_through_outages(self._workspace, refs, Need.STATE, interrupt_bar)
            self._waiters[cluster] = Waiter(targets, interrupt_bar, self._monitor.rounds(cluster))
        # The logs of many tasks would bury the bar.
        if not self._pulls or not any(job.array_id for target in self._targets for job in target.records):
            for waiter in self._waiters.values():
                waiter.targets = [await self._print_log(target) for target in waiter.targets]
        async with showing(lambda: self._progress if self._pulls else None):
            await asyncio.gather(
                *(self._monitor.transfers.follow(pull, self._waiters[pull.cluster]) for pull in self._pulls)
            )
        return self._conclude()

    async def _print_log(self, target: ResolvedJob) -> ResolvedJob:
        with LogPrinter(target.job_id) as printer:
            stream = LogStream(target, printer)
            # How the job ended matters more here than that it left no log.
            with suppress(NotFound):
                await stream.follow(self._monitor.rounds(target.cluster))
        return stream.target

    @property
    def _targets(self) -> list[ResolvedJob]:
        return [target for waiter in self._waiters.values() for target in waiter.targets]

    @property
    def _progress(self) -> str:
        records = [job for target in self._targets for job in target.records]
        total, ended = (
            count_states(records).total(),
            count_states([job for job in records if not job.active]).total(),
        )
        return progress_bar(
            ended / total,
            f"{ended:,} of {total:,} ended, {sum(len(pull.pulled) for pull in self._pulls):,} pulled",
        )

    def _conclude(self) -> int:
        jobs = [target.summary for target in self._targets]
        for job in jobs:
            why = explain(job)
            warn(f"{job.ref} ended {job.state}" + (f": {why}" if why else ""))
        reports = [pull.report for pull in self._pulls]
        for report in reports:
            kept = [f"{path}: kept, as it was made or changed here" for path in report.kept]
            for line in (
                *first_few(report.notes, 10),
                *kept,
                *report.problems,
                f"{report.summary} in {report.destination}",
            ):
                warn(printable(line))
        all_well = all(job.state is State.COMPLETED for job in jobs) and all(
            report.complete for report in reports
        )
        return 0 if all_well else 1
