"""Transfers in the background. They wait for their turn, their job and their link, and outlast the app."""

import asyncio
import posixpath
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, nullcontext
from enum import Enum
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec.structs import replace

from slurmtui.errors import ConnectionLost, NotFound, SlurmtuiError, Unreachable
from slurmtui.model.job import ACTIVE_STATES, Job, State
from slurmtui.model.job_id import count_tasks, overlaps, parent_id_of
from slurmtui.model.snapshot import Health, Snapshot
from slurmtui.model.transfer import TransferReport, TransferRequest
from slurmtui.remote.reconnect import Outage
from slurmtui.services.cluster import Cluster
from slurmtui.services.workspace import Workspace
from slurmtui.store import transfers
from slurmtui.store.job_cache import identity_of

if TYPE_CHECKING:
    from slurmtui.services.jobs.wait import Waiter
    from slurmtui.services.runs.pull import ResultsPull

_AT_ONCE_ON_A_CLUSTER = 2


class TransferPhase(Enum):
    AFTER_JOB = "waits for the job"
    QUEUED = "queued"
    OFFLINE = "waits to reconnect"
    RUNNING = "running"
    DONE = "done"
    INCOMPLETE = "incomplete"
    FAILED = "failed"
    CANCELLED = "cancelled"


class QueuedTransfer:
    def __init__(
        self,
        cluster: Cluster,
        order: TransferRequest,
        kept: transfers.SavedTransfer | None = None,
        pull: "ResultsPull | None" = None,
    ) -> None:
        """For a `pull`, the run is what is remembered, and the order only says what it is."""
        self.pull = pull
        self.cluster = cluster
        self.order = order
        self.kept = kept
        self.phase = TransferPhase.AFTER_JOB if order.after_job else TransferPhase.QUEUED
        self.report: TransferReport | None = None
        self.error: SlurmtuiError | None = None
        self.task: asyncio.Task[None] | None = None
        self.seen: list[tuple[str, State]] | None = None
        """The records of its job when it last looked."""

    @property
    def label(self) -> str:
        if self.pull:
            return f"results of {self.order.after_job}"
        first, *others = self.order.sources
        name = posixpath.basename(posixpath.normpath(posixpath.join(self.order.workdir or "", first)))
        return f"{name} and {len(others):,} more" if others else name

    @property
    def job_ids(self) -> list[str]:
        """Those that it waits for."""
        return [part.job_id for part in self.pull.parts] if self.pull else [self.order.after_job or ""]

    @property
    def under_way(self) -> bool:
        return self.phase in (TransferPhase.QUEUED, TransferPhase.OFFLINE, TransferPhase.RUNNING)

    @property
    def has_ended(self) -> bool:
        return not self.under_way and self.phase is not TransferPhase.AFTER_JOB


class TransferQueue:
    """The transfers of one monitor, and the one driver of results pulls."""

    def __init__(self, workspace: Workspace) -> None:
        self.transfers: list[QueuedTransfer] = []
        self.on_end: Callable[[QueuedTransfer], None] = lambda _: None
        """Tells the user how a transfer ended. The app and `watch` set it."""
        self._workspace = workspace
        self._folder = workspace.state_folder and workspace.state_folder / transfers.FOLDER
        self._said: set[str] = set()
        self._turns: dict[Cluster, asyncio.Semaphore] = defaultdict(
            lambda: asyncio.Semaphore(_AT_ONCE_ON_A_CLUSTER)
        )
        self._snapshots: Sequence[Snapshot] = ()
        self._chores: set[asyncio.Task[None]] = set()

    @property
    def under_way(self) -> list[QueuedTransfer]:
        return [transfer for transfer in self.transfers if transfer.under_way]

    async def resume_saved(self) -> None:
        await self._take_up_results()
        claimed, notes = (
            await asyncio.to_thread(transfers.claim_all, self._folder) if self._folder else ([], [])
        )
        for note in set(notes) - self._said:
            self._said.add(note)
            self._workspace.warn(note)
        for kept in claimed:
            order, clusters = kept.order, self._workspace.clusters
            same = {
                cluster.name: cluster for cluster in clusters if identity_of(cluster.config) == order.identity
            }
            if cluster := same.get(order.cluster) or next(iter(same.values()), None):
                self._enter(QueuedTransfer(cluster, order, kept))
            else:
                kept.release()
        self._start_due()

    async def _take_up_results(self) -> None:
        if await self._workspace.runs.parts_to_pull():
            from slurmtui.services.runs.pull import claim_owed

            for pull in await claim_owed(self._workspace):
                self._add_results(pull)

    def _add_results(self, pull: "ResultsPull") -> None:
        first = pull.parts[0]
        order = TransferRequest(
            direction="download",
            cluster=pull.cluster.name,
            sources=pull.results.pull,
            destination=first.destination,
            after_job=first.job_id,
            workdir=first.workdir,
        )
        transfer = self._enter(QueuedTransfer(pull.cluster, order, pull=pull))
        pull.watch = partial(setattr, transfer, "report")

    async def follow(self, pull: "ResultsPull", waiter: "Waiter") -> None:
        """Sees the caller's own pull through by the waiter's polls, for `--follow` and the API."""
        while True:
            async with waiter.outage.ride_out():
                await waiter.poll_if_due()
                if waiter.is_settled:
                    async with self._turns[pull.cluster]:
                        if await pull.step(waiter.targets):
                            return pull.release()
                await waiter.rest()

    def add(self, cluster: Cluster, order: TransferRequest, *, at_once: bool = False) -> QueuedTransfer:
        """One that is asked for twice is there once."""
        order = replace(order, identity=identity_of(cluster.config))
        same = next((transfer for transfer in self.transfers if transfer.order == order), None)
        if same and not same.has_ended:
            return same
        if same:
            self.remove(same)
        return self._enter(QueuedTransfer(cluster, order), at_once=at_once)

    def pull_for(self, job: Job) -> QueuedTransfer | None:
        waiting = self._waiting_on(job.cluster)
        return next((transfer for transfer in waiting if transfer.order.after_job == job.id), None)

    def _waiting_on(self, cluster: str) -> list[QueuedTransfer]:
        """Returns the transfers that wait for a job of this cluster."""
        return [
            transfer
            for transfer in self.transfers
            if transfer.phase is TransferPhase.AFTER_JOB and transfer.cluster.name == cluster
        ]

    def notice(self, snapshots: Sequence[Snapshot]) -> None:
        polled = [new.polled_at for new in snapshots] != [old.polled_at for old in self._snapshots]
        self._snapshots = snapshots
        if polled:
            self.look_for_more()

    def look_for_more(self) -> None:
        """A submit, here or in another process, may have left a pull for us."""
        self._do(asyncio.create_task(self.resume_saved()))

    def _start_due(self) -> None:
        """The pulls whose jobs a live poll no longer lists as active, or lists fewer tasks of."""
        for snapshot in self._snapshots:
            waiting = self._waiting_on(snapshot.cluster)
            if waiting and snapshot.health is Health.LIVE and not snapshot.remembered:
                awaited = {parent_id_of(job_id) for transfer in waiting for job_id in transfer.job_ids}
                listed: dict[str, list[Job]] = {}
                for job in snapshot.jobs:
                    if (family := parent_id_of(job.id)) in awaited:
                        listed.setdefault(family, []).append(job)
                for transfer in waiting:
                    if _is_due(transfer, listed):
                        self._start(transfer)

    def cancel(self, transfer: QueuedTransfer) -> None:
        if not transfer.has_ended:
            transfer.phase = TransferPhase.CANCELLED
            if transfer.task:
                transfer.task.cancel()
        self._forget(transfer)
        if transfer.pull and transfer.pull.is_owed:
            self._do(asyncio.create_task(transfer.pull.cancel()))

    def retry(self, transfer: QueuedTransfer, *, overwrite: bool = False) -> None:
        if not transfer.has_ended:
            return
        if transfer.pull:
            transfer.seen = None
            self._do(asyncio.create_task(transfer.pull.revive()))
        if transfer.order.after_job and not overwrite:
            transfer.phase = TransferPhase.AFTER_JOB
            self._remember(transfer)
            self._start_due()
        else:
            self._start(transfer, overwrite=overwrite)

    def remove(self, transfer: QueuedTransfer) -> None:
        self.cancel(transfer)
        self.transfers.remove(transfer)

    async def close(self) -> None:
        """What is not done stays remembered."""
        running = [transfer.task for transfer in self.transfers if transfer.task and transfer.task.cancel()]
        if waited := [*running, *self._chores]:
            await asyncio.wait(waited, timeout=1)
        for transfer in self.transfers:
            if transfer.kept:
                transfer.kept.release()
            if transfer.pull:
                transfer.pull.release()

    def _enter(self, transfer: QueuedTransfer, *, at_once: bool = False) -> QueuedTransfer:
        self.transfers.append(transfer)
        if transfer.phase is TransferPhase.AFTER_JOB:
            self._remember(transfer)
        else:
            self._start(transfer, at_once=at_once)
        return transfer

    def _start(self, transfer: QueuedTransfer, *, overwrite: bool = False, at_once: bool = False) -> None:
        transfer.phase, transfer.report, transfer.error = TransferPhase.QUEUED, None, None
        self._remember(transfer)
        turn = nullcontext() if at_once else self._turns[transfer.cluster]
        transfer.task = asyncio.create_task(
            self._run(transfer, transfer.task, turn, overwrite), name="transfer"
        )

    async def _run(
        self,
        transfer: QueuedTransfer,
        before: asyncio.Task[None] | None,
        turn: AbstractAsyncContextManager[None],
        overwrite: bool,
    ) -> None:
        if before:
            await asyncio.wait([before])
        try:
            async with turn:
                report = await _through_outages(transfer, overwrite)
        except SlurmtuiError as error:
            transfer.phase, transfer.error = TransferPhase.FAILED, error
        else:
            if report is None:
                transfer.phase = TransferPhase.AFTER_JOB
                self._say_if_awaiting(transfer)
                return
            transfer.phase = TransferPhase.DONE if report.complete else TransferPhase.INCOMPLETE
        # A full disk or a refused login may be mended by the next start.
        if transfer.phase is not TransferPhase.FAILED or isinstance(transfer.error, NotFound):
            self._forget(transfer)
        self.on_end(transfer)

    def _say_if_awaiting(self, transfer: QueuedTransfer) -> None:
        if (pull := transfer.pull) and pull.awaits_accounting:
            text = f"{transfer.label} are in {transfer.order.destination}. The clean-up waits for accounting."
            if text not in self._said:
                self._said.add(text)
                self._workspace.warn(f"The {text}")

    def _remember(self, transfer: QueuedTransfer) -> None:
        async def write(folder: Path) -> None:
            try:
                kept = await asyncio.to_thread(transfers.save_transfer, folder, transfer.order)
            except OSError as error:
                self._workspace.warn(
                    f"This transfer will be forgotten when you quit: {error.strerror} ({folder})"
                )
                return
            if transfer.kept or (transfer.has_ended and transfer.phase is not TransferPhase.FAILED):
                await asyncio.to_thread(kept.remove)
            else:
                transfer.kept = kept

        if self._folder and not transfer.kept and not transfer.pull:
            self._do(asyncio.create_task(write(self._folder)))

    def _forget(self, transfer: QueuedTransfer) -> None:
        kept, transfer.kept = transfer.kept, None
        if kept:
            self._do(asyncio.create_task(asyncio.to_thread(kept.remove)))

    def _do(self, chore: asyncio.Task[None]) -> None:
        self._chores.add(chore)
        chore.add_done_callback(self._chores.discard)


def _is_due(transfer: QueuedTransfer, listed: Mapping[str, Sequence[Job]]) -> bool:
    order, pull = transfer.order, transfer.pull
    if pull is None:
        # The folder tells it from a later job that has been given its id.
        jobs = listed.get(parent_id_of(order.after_job or ""), ())
        return not any(
            job.active and job.workdir == order.workdir and overlaps(order.after_job or "", job.id)
            for job in jobs
        )
    before = transfer.seen
    transfer.seen = [
        (job.id, job.state) for part in pull.parts for job in listed.get(part.job_id, ()) if part.made(job)
    ]
    active = sum(count_tasks(job_id) for job_id, state in transfer.seen if state in ACTIVE_STATES)
    if transfer.seen != before:
        # While all of it is still active, there is nothing to pull.
        return active != sum(part.task_count for part in pull.parts)
    # A job can come and go between two polls.
    return not active and not pull.has_just_asked_for_outcomes


async def _through_outages(transfer: QueuedTransfer, overwrite: bool) -> TransferReport | None:
    """Runs the transfer whenever the poller has the connection up.

    Returns None if there is more to pull later.
    """
    host, outage = transfer.cluster.host, Outage()
    while True:
        if not host.connected:
            transfer.phase = TransferPhase.OFFLINE
            await host.wait_connected()
            outage.end()
        transfer.phase, earlier = TransferPhase.RUNNING, transfer.report
        try:
            return await (_pull if transfer.pull else _attempt)(transfer, overwrite)
        except ConnectionLost as error:
            if earlier and transfer.report and not transfer.report.total_bytes:
                # This try never learnt how far the copy is.
                transfer.report = earlier
            transfer.phase = TransferPhase.OFFLINE
            # With the login node up, it is the files host that fails, and each try is a login there.
            await asyncio.sleep(outage.failed(error))


async def _attempt(transfer: QueuedTransfer, overwrite: bool) -> TransferReport | None:
    from slurmtui.services.transfers.download import Download
    from slurmtui.services.transfers.paths import expand_remote
    from slurmtui.services.transfers.upload import Upload

    cluster, order = transfer.cluster, transfer.order
    sources: list[str] = []
    missing: list[NotFound] = []
    for source in order.sources:
        try:
            sources += await expand_remote(cluster, source, order.workdir) if order.after_job else [source]
        except NotFound as error:
            missing.append(error)
    if not sources:
        raise missing[0]
    work = (
        Download(cluster, sources, Path(order.destination), overwrite=overwrite)
        if order.direction == "download"
        else Upload(cluster, list(map(Path, sources)), order.destination, overwrite=overwrite)
    )
    if transfer.report:
        work.report.undertaken = transfer.report.undertaken
    transfer.report = work.report
    work.report.problems += (error.title for error in missing)
    return await work.run()


async def _pull(transfer: QueuedTransfer, overwrite: bool) -> TransferReport | None:
    assert transfer.pull
    try:
        return transfer.pull.report if await transfer.pull.step(overwrite=overwrite) else None
    except ConnectionLost:
        raise
    except Unreachable:
        # The scheduler is busy. The next poll tries again.
        transfer.seen = None
        return None
