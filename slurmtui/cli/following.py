"""Stays with submitted jobs until they end: prints their logs, or pulls their results."""

import asyncio
from contextlib import suppress

from slurmtui.cli.logs import LogPrinter
from slurmtui.cli.output import remark
from slurmtui.cli.progress import interrupt_bar, progress_bar, showing
from slurmtui.errors import NotFound
from slurmtui.model.job import State
from slurmtui.model.job_report import explain, tally
from slurmtui.model.text import first_few, printable
from slurmtui.model.transfer import TransferReport
from slurmtui.model.transfer_order import Order
from slurmtui.services.cluster import Cluster
from slurmtui.services.jobs import Target, all_found, describe_each
from slurmtui.services.logs.stream import LogStream
from slurmtui.services.submitting.sending import Sending
from slurmtui.services.transfers.queue import KeptPull, keep_pull
from slurmtui.services.wait import Waiter
from slurmtui.services.workspace import Workspace


class Follower:
    def __init__(self, workspace: Workspace, sending: Sending) -> None:
        self._workspace = workspace
        self._sending = sending
        self._kept: dict[Cluster, KeptPull | None] = {}
        self._waiters: list[Waiter] = []
        self._pulled: list[set[str]] = []
        self._reports: list[TransferReport] = []

    def keep_pulls(self) -> None:
        """What this command does not see through is then left to the app."""
        for cluster, order in self._sending.pulls:
            self._kept[cluster] = keep_pull(self._workspace, order, remark)

    async def follow(self) -> int:
        pulls = dict(self._sending.pulls)
        by_cluster: dict[Cluster, list[str]] = {}
        for receipt in self._sending.receipts:
            by_cluster.setdefault(self._workspace.cluster(receipt.cluster), []).append(receipt.job_id)
        self._waiters = [await self._waiter(cluster, job_ids) for cluster, job_ids in by_cluster.items()]
        # The logs of many tasks would bury the bar.
        if not pulls or not any(job.array_id for target in self._targets for job in target.records):
            for waiter in self._waiters:
                waiter.targets = [await _print_log(target) for target in waiter.targets]
        async with showing(lambda: self._progress if pulls else None):
            waiting = zip(by_cluster, self._waiters, strict=True)
            await asyncio.gather(
                *(self._harvest(cluster, pulls[cluster], waiter) for cluster, waiter in waiting if pulls)
            )
        return self._conclude()

    @property
    def _targets(self) -> list[Target]:
        return [target for waiter in self._waiters for target in waiter.targets]

    @property
    def _progress(self) -> str:
        records = [job for target in self._targets for job in target.records]
        total, ended = tally(records).total(), tally([job for job in records if not job.active]).total()
        return progress_bar(
            ended / total, f"{ended:,} of {total:,} ended, {sum(map(len, self._pulled)):,} pulled"
        )

    async def _waiter(self, cluster: Cluster, job_ids: list[str]) -> Waiter:
        return Waiter(all_found(await describe_each(cluster, job_ids)), interrupt_bar)

    async def _harvest(self, cluster: Cluster, order: Order, waiter: Waiter) -> None:
        from slurmtui.services.submitting.harvest import Harvester

        assert order.harvest
        harvester = Harvester(cluster, order.harvest)
        self._pulled.append(harvester.pulled)
        await waiter.wait_with(harvester.step)
        self._reports.append(harvester.report)
        if kept := self._kept.get(cluster):
            kept.remove()

    def _conclude(self) -> int:
        jobs = [target.summary for target in self._targets]
        for job in jobs:
            why = explain(job)
            remark(f"{job.ref} ended {job.state}" + (f": {why}" if why else ""))
        for report in self._reports:
            kept = [f"{path}: kept, as it was made or changed here" for path in report.kept]
            for line in (
                *first_few(report.notes, 10),
                *kept,
                *report.problems,
                f"{report.summary} in {report.destination}",
            ):
                remark(printable(line))
        all_well = all(job.state is State.COMPLETED for job in jobs) and all(
            each.complete for each in self._reports
        )
        return 0 if all_well else 1


async def _print_log(target: Target) -> Target:
    with LogPrinter(target.job_id) as printer:
        stream = LogStream(target, printer)
        # How the job ended matters more here than that it left no log.
        with suppress(NotFound):
            await stream.follow()
    return stream.target
