"""The background transfers. They wait for a free slot, their job and a connection, and survive a restart."""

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
from slurmtui.store.cluster_store import identity_of

if TYPE_CHECKING:
    from slurmtui.services.jobs.wait import Waiter
    from slurmtui.services.runs.pull import ResultsPull

_SLOTS_PER_CLUSTER = 2


class TransferPhase(Enum):
    """The state of a queued transfer. The value is its label."""

    AFTER_JOB = "waiting for the job"
    QUEUED = "queued"
    OFFLINE = "waiting to reconnect"
    RUNNING = "running"
    DONE = "done"
    INCOMPLETE = "incomplete"
    FAILED = "failed"
    CANCELLED = "cancelled"


class QueuedTransfer:
    """A transfer in the queue, with its phase and progress."""

    def __init__(
        self,
        cluster: Cluster,
        request: TransferRequest,
        saved: transfers.SavedTransfer | None = None,
        pull: "ResultsPull | None" = None,
    ) -> None:
        """For a `pull`, the run is what is stored, and the request only describes it."""
        self.pull = pull
        self.cluster = cluster
        self.request = request
        self.saved = saved
        self.phase = TransferPhase.AFTER_JOB if request.after_job else TransferPhase.QUEUED
        self.report: TransferReport | None = None
        self.error: SlurmtuiError | None = None
        self.task: asyncio.Task[None] | None = None
        self.seen: list[tuple[str, State]] | None = None
        """The ids and states of its job's records at the last check."""

    @property
    def label(self) -> str:
        if self.pull:
            return f"results of {self.request.after_job}"
        first, *others = self.request.sources
        name = posixpath.basename(posixpath.normpath(posixpath.join(self.request.workdir or "", first)))
        return f"{name} and {len(others):,} more" if others else name

    @property
    def job_ids(self) -> list[str]:
        """The ids of the jobs that it waits for."""
        return [part.job_id for part in self.pull.parts] if self.pull else [self.request.after_job or ""]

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
        self._warned: set[str] = set()
        self._slots: dict[Cluster, asyncio.Semaphore] = defaultdict(
            lambda: asyncio.Semaphore(_SLOTS_PER_CLUSTER)
        )
        self._snapshots: Sequence[Snapshot] = ()
        self._background_tasks: set[asyncio.Task[None]] = set()
        self._closed = False

    @property
    def under_way(self) -> list[QueuedTransfer]:
        return [transfer for transfer in self.transfers if transfer.under_way]

    async def resume_saved(self) -> None:
        """Queues the saved transfers and pending pulls that no other process has, and starts those due."""
        await self._resume_pulls()
        claimed, notes = (
            await asyncio.to_thread(transfers.claim_all, self._folder) if self._folder else ([], [])
        )
        for note in set(notes) - self._warned:
            self._warned.add(note)
            self._workspace.warn(note)
        for saved in claimed:
            request, clusters = saved.request, self._workspace.clusters
            same = {
                cluster.name: cluster
                for cluster in clusters
                if identity_of(cluster.config) == request.identity
            }
            if cluster := same.get(request.cluster) or next(iter(same.values()), None):
                self._enqueue(QueuedTransfer(cluster, request, saved))
            else:
                saved.release()
        self._start_due()

    async def _resume_pulls(self) -> None:
        if await self._workspace.runs.parts_to_pull():
            from slurmtui.services.runs.pull import claim_pending_pulls

            for pull in await claim_pending_pulls(self._workspace):
                self._add_pull(pull)

    def _add_pull(self, pull: "ResultsPull") -> None:
        first = pull.parts[0]
        request = TransferRequest(
            direction="download",
            cluster=pull.cluster.name,
            sources=pull.results.pull,
            destination=first.destination,
            after_job=first.job_id,
            workdir=first.workdir,
        )
        transfer = self._enqueue(QueuedTransfer(pull.cluster, request, pull=pull))
        pull.on_report = partial(setattr, transfer, "report")

    async def follow(self, pull: "ResultsPull", waiter: "Waiter") -> None:
        """Finishes the caller's own pull, using the waiter's polls, for `--follow` and the API."""
        while True:
            async with waiter.outage.ride_out():
                await waiter.poll_if_due()
                if waiter.is_settled:
                    async with self._slots[pull.cluster]:
                        if await pull.step(waiter.targets):
                            return pull.release()
                await waiter.rest()

    def add(self, cluster: Cluster, request: TransferRequest, *, at_once: bool = False) -> QueuedTransfer:
        """Queues a transfer and returns it. A request that is made twice is queued once."""
        request = replace(request, identity=identity_of(cluster.config))
        same = next((transfer for transfer in self.transfers if transfer.request == request), None)
        if same and not same.has_ended:
            return same
        if same:
            self.remove(same)
        return self._enqueue(QueuedTransfer(cluster, request), at_once=at_once)

    def pull_for(self, job: Job) -> QueuedTransfer | None:
        """Returns the transfer that waits for this job, if any."""
        waiting = self._waiting_on(job.cluster)
        return next((transfer for transfer in waiting if transfer.request.after_job == job.id), None)

    def _waiting_on(self, cluster: str) -> list[QueuedTransfer]:
        """Returns the transfers that wait for a job of this cluster."""
        return [
            transfer
            for transfer in self.transfers
            if transfer.phase is TransferPhase.AFTER_JOB and transfer.cluster.name == cluster
        ]

    def on_snapshots(self, snapshots: Sequence[Snapshot]) -> None:
        polled = [new.polled_at for new in snapshots] != [old.polled_at for old in self._snapshots]
        self._snapshots = snapshots
        if polled:
            self.resume_in_background()

    def resume_in_background(self) -> None:
        """Starts `resume_saved`, since a submit, here or in another process, may have left a pull for us."""
        if not self._closed:
            self._track(asyncio.create_task(self.resume_saved()))

    def _start_due(self) -> None:
        """Starts the pulls whose jobs a live poll no longer lists as active, or lists fewer tasks of."""
        for snapshot in self._snapshots:
            waiting = self._waiting_on(snapshot.cluster)
            if waiting and snapshot.health is Health.LIVE and not snapshot.remembered:
                awaited = {parent_id_of(job_id) for transfer in waiting for job_id in transfer.job_ids}
                listed: dict[str, list[Job]] = {}
                for job in snapshot.jobs:
                    if (parent_id := parent_id_of(job.id)) in awaited:
                        listed.setdefault(parent_id, []).append(job)
                for transfer in waiting:
                    if _is_due(transfer, listed):
                        self._start(transfer)

    def cancel(self, transfer: QueuedTransfer) -> None:
        if not transfer.has_ended:
            transfer.phase = TransferPhase.CANCELLED
            if transfer.task:
                transfer.task.cancel()
        self._delete_saved(transfer)
        if transfer.pull and transfer.pull.needs_pull:
            self._track(asyncio.create_task(transfer.pull.cancel()))

    def retry(self, transfer: QueuedTransfer, *, overwrite: bool = False) -> None:
        if not transfer.has_ended:
            return
        if transfer.pull:
            transfer.seen = None
            self._track(asyncio.create_task(transfer.pull.revive()))
        if transfer.request.after_job and not overwrite:
            transfer.phase = TransferPhase.AFTER_JOB
            self._save(transfer)
            self._start_due()
        else:
            self._start(transfer, overwrite=overwrite)

    def remove(self, transfer: QueuedTransfer) -> None:
        self.cancel(transfer)
        self.transfers.remove(transfer)

    async def close(self) -> None:
        """Stops the transfers. The unfinished ones stay saved."""
        self._closed = True
        running = [transfer.task for transfer in self.transfers if transfer.task and transfer.task.cancel()]
        if waited := [*running, *self._background_tasks]:
            await asyncio.wait(waited, timeout=1)
        for transfer in self.transfers:
            if transfer.saved:
                transfer.saved.release()
            if transfer.pull:
                transfer.pull.release()

    def _enqueue(self, transfer: QueuedTransfer, *, at_once: bool = False) -> QueuedTransfer:
        self.transfers.append(transfer)
        if transfer.phase is TransferPhase.AFTER_JOB:
            self._save(transfer)
        else:
            self._start(transfer, at_once=at_once)
        return transfer

    def _start(self, transfer: QueuedTransfer, *, overwrite: bool = False, at_once: bool = False) -> None:
        # `close` may be waiting for a `resume_saved`. What that claims stays saved.
        if self._closed:
            return
        transfer.phase, transfer.report, transfer.error = TransferPhase.QUEUED, None, None
        self._save(transfer)
        slot = nullcontext() if at_once else self._slots[transfer.cluster]
        transfer.task = asyncio.create_task(
            self._run(transfer, transfer.task, slot, overwrite), name="transfer"
        )

    async def _run(
        self,
        transfer: QueuedTransfer,
        before: asyncio.Task[None] | None,
        slot: AbstractAsyncContextManager[None],
        overwrite: bool,
    ) -> None:
        if before:
            await asyncio.wait([before])
        try:
            async with slot:
                report = await _run_through_outages(transfer, overwrite)
        except SlurmtuiError as error:
            transfer.phase, transfer.error = TransferPhase.FAILED, error
        else:
            if report is None:
                transfer.phase = TransferPhase.AFTER_JOB
                self._warn_if_awaiting(transfer)
                return
            transfer.phase = TransferPhase.DONE if report.complete else TransferPhase.INCOMPLETE
        # A full disk or a refused login may be fixed by the next start.
        if transfer.phase is not TransferPhase.FAILED or isinstance(transfer.error, NotFound):
            self._delete_saved(transfer)
        self.on_end(transfer)

    def _warn_if_awaiting(self, transfer: QueuedTransfer) -> None:
        if (pull := transfer.pull) and pull.awaits_accounting:
            text = f"{transfer.label} are in {transfer.request.destination}. Clean-up is waiting for sacct."
            if text not in self._warned:
                self._warned.add(text)
                self._workspace.warn(f"The {text}")

    def _save(self, transfer: QueuedTransfer) -> None:
        async def write(folder: Path) -> None:
            try:
                saved = await asyncio.to_thread(transfers.save_transfer, folder, transfer.request)
            except OSError as error:
                self._workspace.warn(
                    f"This transfer will be forgotten when you quit: {error.strerror} ({folder})"
                )
                return
            if transfer.saved or (transfer.has_ended and transfer.phase is not TransferPhase.FAILED):
                await asyncio.to_thread(saved.remove)
            else:
                transfer.saved = saved

        if self._folder and not transfer.saved and not transfer.pull:
            self._track(asyncio.create_task(write(self._folder)))

    def _delete_saved(self, transfer: QueuedTransfer) -> None:
        saved, transfer.saved = transfer.saved, None
        if saved:
            self._track(asyncio.create_task(asyncio.to_thread(saved.remove)))

    def _track(self, task: asyncio.Task[None]) -> None:
        self._background_tasks.add(task)
        task.add_done_callback(self._background_tasks.discard)


def _is_due(transfer: QueuedTransfer, listed: Mapping[str, Sequence[Job]]) -> bool:
    request, pull = transfer.request, transfer.pull
    if pull is None:
        # The folder distinguishes it from a later job that has been given its id.
        jobs = listed.get(parent_id_of(request.after_job or ""), ())
        return not any(
            job.active and job.workdir == request.workdir and overlaps(request.after_job or "", job.id)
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


async def _run_through_outages(transfer: QueuedTransfer, overwrite: bool) -> TransferReport | None:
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
            return await (_pull if transfer.pull else _copy)(transfer, overwrite)
        except ConnectionLost as error:
            if earlier and transfer.report and not transfer.report.total_bytes:
                # This try never learnt how far the copy is.
                transfer.report = earlier
            transfer.phase = TransferPhase.OFFLINE
            # With the login node up, it is the files host that fails, and each try is a login there.
            await asyncio.sleep(outage.failed(error))


async def _copy(transfer: QueuedTransfer, overwrite: bool) -> TransferReport | None:
    from slurmtui.services.runs.folder_upload import UploadWithoutIgnored
    from slurmtui.services.transfers.download import Download
    from slurmtui.services.transfers.paths import expand_remote
    from slurmtui.services.transfers.upload import Upload

    cluster, request = transfer.cluster, transfer.request
    sources: list[str] = []
    missing: list[NotFound] = []
    for source in request.sources:
        try:
            sources += (
                await expand_remote(cluster, source, request.workdir) if request.after_job else [source]
            )
        except NotFound as error:
            missing.append(error)
    if not sources:
        raise missing[0]
    upload = UploadWithoutIgnored if request.skips_ignored else Upload
    work = (
        Download(cluster, sources, Path(request.destination), overwrite=overwrite)
        if request.direction == "download"
        else upload(cluster, list(map(Path, sources)), request.destination, overwrite=overwrite)
    )
    if transfer.report:
        work.report.started_files = transfer.report.started_files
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
