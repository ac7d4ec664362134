"""A job, or the arrays of one sweep, that a program holds on to. Calls made together share their cost."""

import asyncio
import time
import weakref
from collections.abc import Callable, Sequence
from pathlib import Path

from slurmtui.errors import NotFound, SlurmtuiError, Unreachable, UsageError
from slurmtui.model.change import Change, Verb
from slurmtui.model.job import Job
from slurmtui.model.outcome import Outcome
from slurmtui.model.transfer import TransferReport
from slurmtui.model.transfer_order import Order
from slurmtui.services.actions import act, refuse_if_unable
from slurmtui.services.cluster import Cluster
from slurmtui.services.jobs import Target, all_found
from slurmtui.services.rounds import Interest
from slurmtui.services.submitting.code import scan_code
from slurmtui.services.submitting.harvest import Harvester
from slurmtui.services.submitting.planning import Request, check_script, plan
from slurmtui.services.submitting.sending import Sending
from slurmtui.services.transfers.download import Download
from slurmtui.services.transfers.locating import locate_sources
from slurmtui.services.transfers.queue import KeptPull, keep_pull
from slurmtui.services.transfers.requests import job_folder
from slurmtui.services.transfers.resuming import Resuming
from slurmtui.services.wait import Waiter, longer_pause
from slurmtui.services.workspace import Workspace


class Tracker:
    """What the tracked jobs of one cluster share."""

    def __init__(
        self, workspace: Workspace, cluster: Cluster, remark: Callable[[str], None], *, app_knows_it: bool
    ) -> None:
        self.workspace = workspace
        self.cluster = cluster
        self.remark = remark
        self._app_knows_it = app_knows_it
        self._cancelling = asyncio.Lock()
        self._to_cancel: list[tuple[Sequence[Job], asyncio.Future[list[Outcome]]]] = []

    async def look(self, job_ids: Sequence[str]) -> list[Target | NotFound]:
        now, interest = time.monotonic(), Interest(self.cluster, job_ids)
        await interest.connect()
        return (await interest.answers(newer_than=now))[1]

    async def submit(self, request: Request, *, allow_large_code: bool) -> "Tracked":
        self.cluster.refuse_if_read_only()
        spec = request.spec
        code = await scan_code(spec.code, spec.input_files) if spec.code else None
        if code and code.surprise and not allow_large_code:
            hint = "List what is not code in .gitignore, or pass allow_large_code=True."
            raise UsageError("The code to upload is unusually large", code.surprise, hint)
        # Before the login, which may cost the person a code.
        await check_script(spec)
        await Interest(self.cluster).connect()
        sending = Sending(self.workspace.config.download_dir)
        kept = None
        try:
            await sending.send(await plan([self.cluster], request), code)
        finally:
            order = next((order for _, order in sending.pulls), None)
            if order and self._app_knows_it:
                kept = keep_pull(self.workspace, order, self.remark)
            tracked = Tracked(self, [receipt.job_id for receipt in sending.receipts], order, kept)
        for notice in sending.notices:
            self.remark(notice)
        return tracked

    async def cancel(self, shown: Sequence[Job]) -> list[Outcome]:
        """Whoever's turn it is sends the cancels of all who wait."""
        answer: asyncio.Future[list[Outcome]] = asyncio.get_running_loop().create_future()
        self._to_cancel.append((shown, answer))
        try:
            await asyncio.sleep(0)
            async with self._cancelling:
                if not answer.done():
                    await self._cancel_all()
            return answer.result()
        finally:
            self._to_cancel = [each for each in self._to_cancel if each[1] is not answer]

    async def _cancel_all(self) -> None:
        batch = [(shown, answer) for shown, answer in self._to_cancel if not answer.done()]
        jobs = {job.ref: job for shown, _ in batch for job in shown}
        try:
            outcomes = {
                each.ref: each for each in await act(self.cluster, Change(Verb.CANCEL), [*jobs.values()])
            }
        except SlurmtuiError as error:
            for _, answer in batch:
                answer.set_exception(error)
        else:
            for shown, answer in batch:
                answer.set_result([outcomes[job.ref] for job in shown])


class Tracked:
    def __init__(
        self,
        tracker: Tracker,
        job_ids: Sequence[str],
        pull: Order | None = None,
        kept: KeptPull | None = None,
    ) -> None:
        self.tracker = tracker
        self.cluster = tracker.cluster
        self.job_ids = tuple(job_ids)
        self._pull = pull
        self._kept = kept
        self._pulling = asyncio.Lock()
        if kept:
            # Once nobody here can pull them, the app may.
            weakref.finalize(self, kept.release)

    async def parts(self) -> list[Target]:
        return all_found(await self.tracker.look(self.job_ids))

    async def parts_once_reached(self) -> list[Target]:
        pause = 0.0
        while True:
            try:
                return await self.parts()
            except Unreachable as error:
                if not pause:
                    self.tracker.remark(f"{error.title}; trying again")
                await asyncio.sleep(pause := longer_pause(pause))

    async def look(self) -> Target:
        return _as_one(await self.parts())

    async def wait(self) -> Target:
        waiter = Waiter(await self.parts_once_reached(), self.tracker.remark)
        await waiter.wait()
        return _as_one(waiter.targets)

    async def cancel(self) -> list[Outcome]:
        refuse_if_unable(self.cluster, Verb.CANCEL)
        return await self.tracker.cancel([part.summary for part in await self.parts()])

    async def download(self, paths: Sequence[str], folder: Path | None, *, overwrite: bool) -> Download:
        cluster, job = self.cluster, (await self.look()).summary
        sources = await locate_sources(cluster, job, paths)
        into = folder or job_folder(self.tracker.workspace.config.download_dir, cluster.name, job.id)
        resuming = Resuming(
            lambda: Download(cluster, sources, into, overwrite=overwrite), self.tracker.remark
        )
        await resuming.run()
        return resuming.current

    async def pull(self) -> TransferReport:
        """Each task's results as it ends, until all have."""
        if not (self._pull and self._pull.harvest):
            raise UsageError(
                f"{self.cluster.name}:{self.job_ids[0]} has no results to pull",
                "Only the handle that submit returned knows them, from `results.pull` in its description.",
                "Name the paths to download instead.",
            )
        async with self._pulling:
            harvester = Harvester(self.cluster, self._pull.harvest)
            await Waiter(await self.parts_once_reached(), self.tracker.remark).wait_with(harvester.step)
        if self._kept:
            self._kept.remove()
        return harvester.report


def _as_one(parts: Sequence[Target]) -> Target:
    """The arrays of a sweep go by the id of the first."""
    first = parts[0]
    return Target(first.cluster, first.job_id, [job for part in parts for job in part.records], first.notes)
