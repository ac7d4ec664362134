"""A job, or the arrays of one sweep, that a program holds on to. Calls made together share their cost."""

import asyncio
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from msgspec.structs import replace

from slurmtui.errors import NotFound, SlurmtuiError, UsageError
from slurmtui.model.change import Change, Verb
from slurmtui.model.completeness import tasks_out_of_sight
from slurmtui.model.job import Job
from slurmtui.model.outcome import Outcome
from slurmtui.model.run import Part, Pull, job_folder
from slurmtui.model.transfer import TransferReport
from slurmtui.remote.reconnect import Outage
from slurmtui.services.actions import act, refuse_if_unable
from slurmtui.services.cluster import Cluster
from slurmtui.services.job_records import Need
from slurmtui.services.jobs import Target, all_found, describe_connected
from slurmtui.services.rounds import Interest
from slurmtui.services.runs.expected_tasks import forgotten_tasks
from slurmtui.services.runs.pull import ResultsPull
from slurmtui.services.submit import Submitter
from slurmtui.services.submitting.planning import Request
from slurmtui.services.transfers.download import Download
from slurmtui.services.transfers.locating import locate_sources
from slurmtui.services.transfers.resuming import Resuming
from slurmtui.services.wait import Waiter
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

    async def look(self, job_ids: Sequence[str], need: Need = Need.STATE) -> list[Target | NotFound]:
        now, interest = time.monotonic(), Interest(self.cluster, job_ids if need is Need.STATE else ())
        await interest.connect()
        if need is not Need.STATE:
            return await describe_connected(self.cluster, job_ids, need)
        return (await interest.answers(newer_than=now))[1]

    async def submit(self, request: Request, *, allow_large_code: bool) -> "Tracked":
        """If only some parts are sent, the error's `job` is what is tracked of those."""

        async def may_upload(surprise: str) -> bool:
            if not allow_large_code:
                hint = "List what is not code in .gitignore, or pass allow_large_code=True."
                raise UsageError("The code to upload is unusually large", surprise, hint)
            return True

        owed = Pull.OWED if self._app_knows_it else Pull.OWED_TO_A_HANDLE
        submitter = Submitter(
            [self.cluster], request, self.workspace.config.download_dir, may_upload=may_upload, owed=owed
        )

        def tracked() -> Tracked:
            for notice in submitter.notices:
                self.remark(notice)
            sent = {part.job_id: part.made for part in submitter.parts if part.job_id}
            unsent = [part for part in submitter.parts if not part.job_id]
            return Tracked(self, sent, next(iter(submitter.take_pulls()), None), unsent)

        try:
            await submitter.submit(connect=Interest(self.cluster).connect)
            return tracked()
        except SlurmtuiError as error:
            error.job = tracked() if submitter.receipts else None
            raise
        finally:
            await submitter.close()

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
        jobs: Mapping[str, Callable[[Job], bool]],
        pull: ResultsPull | None = None,
        unsent: Sequence[Part] = (),
    ) -> None:
        """`jobs` tells for each id whether a record is of the job that is meant, since ids come round again.

        While it exists, the app leaves its `pull` alone.
        """
        self.tracker = tracker
        self.cluster = tracker.cluster
        self.job_ids = tuple(jobs)
        self._is_meant = jobs
        self._pull = pull
        self._unsent = unsent
        self._pulling = asyncio.Lock()

    async def parts(self, need: Need = Need.STATE, *, even_if_forgotten: bool = False) -> list[Target]:
        answers = await self.tracker.look(self.job_ids, need)
        for place, (job_id, answer) in enumerate(zip(self.job_ids, answers, strict=True)):
            if isinstance(answer, Target) and not any(map(self._is_meant[job_id], answer.records)):
                answers[place] = NotFound(
                    f"{self.cluster.name}:{job_id} now means another job",
                    hint="Attach again if you mean that one.",
                )
            if even_if_forgotten and self._pull and isinstance(answers[place], NotFound):
                records = await forgotten_tasks(self.cluster, self._pull.parts[place])
                answers[place] = Target(self.cluster, job_id, records)
        return all_found(answers)

    async def parts_once_reached(self, *, even_if_forgotten: bool = False) -> list[Target]:
        outage = Outage(self.tracker.remark)
        while True:
            async with outage.ride_out():
                return await self.parts(even_if_forgotten=even_if_forgotten)

    async def look(self, need: Need = Need.STATE) -> Target:
        return self._as_one(await self.parts(need))

    async def wait(self) -> Target:
        waiter = Waiter(await self.parts_once_reached(), self.tracker.remark)
        await waiter.wait()
        return self._as_one(waiter.targets)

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
        if not self._pull:
            raise UsageError(
                f"{self.cluster.name}:{self.job_ids[0]} has no results to pull",
                "Only the handle that submit returned knows them, from `results.pull` in its description.",
                "Name the paths to download instead.",
            )
        async with self._pulling:
            self._pull.start_afresh()
            parts = await self.parts_once_reached(even_if_forgotten=True)
            await self._pull.follow(Waiter(parts, self.tracker.remark))
        return self._pull.report

    def _as_one(self, parts: Sequence[Target]) -> Target:
        """The arrays of a sweep go by the id of the first, and so do its tasks that were not submitted."""
        records = [job for part in parts for job in part.records]
        return replace(parts[0], records=records + tasks_out_of_sight(records[0], self._unsent))
