"""Carries out a plan: uploads the code, submits each part once, and remembers them."""

import time
from collections.abc import Awaitable, Callable
from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec.structs import replace

from slurmtui.errors import LoginRefused, NameTaken, SlurmtuiError, Unreachable
from slurmtui.model.run import Harvest, Results, Run
from slurmtui.model.spec import out_stem
from slurmtui.model.submission import Receipt, Submission
from slurmtui.model.transfer import TransferReport
from slurmtui.model.transfer_order import Order
from slurmtui.schedulers.containers import Replaces
from slurmtui.schedulers.once import NotTaken
from slurmtui.services.cluster import Cluster
from slurmtui.services.submitting.origin import Origin
from slurmtui.services.submitting.planning import Part, Plan
from slurmtui.services.transfers.requests import job_folder
from slurmtui.store.memory import identity_of

if TYPE_CHECKING:
    from slurmtui.services.submitting.code import Code, CodeCopy


def is_refusal(error: SlurmtuiError) -> bool:
    """Only then may the next try have a new tag. Any other error leaves an earlier doubt standing."""
    return isinstance(error, NotTaken) or not isinstance(error, Unreachable | LoginRefused)


class Sending:
    """What it has done stays readable if it fails half-way, and the same plan then goes on from there."""

    def __init__(
        self,
        download_dir: str,
        accepted: Callable[[Receipt], None] = lambda _: None,
        may_replace: Callable[[NameTaken], Awaitable[bool]] | None = None,
    ) -> None:
        self._may_replace = may_replace
        self.receipts: list[Receipt] = []
        self.notices: list[str] = []
        self.upload: TransferReport | None = None
        """While code is on its way."""
        self._download_dir = download_dir
        self._accepted = accepted
        self._runs: dict[Cluster, list[Run]] = {}
        self._uploaded: set[Cluster] = set()
        self._clean_up_tag: str | None = None

    @property
    def pulls(self) -> list[tuple[Cluster, Order]]:
        """For the caller to see through, or to leave for the app."""
        return [
            (
                cluster,
                Order(
                    direction="download",
                    cluster=cluster.name,
                    identity=identity_of(cluster.config),
                    sources=results.pull,
                    destination=results.destination,
                    after_job=runs[0].job_id,
                    workdir=runs[0].workdir,
                    harvest=Harvest(runs=tuple(runs), clean_up_tag=self._clean_up_tag),
                ),
            )
            for cluster, runs in self._runs.items()
            if (results := runs[0].results)
        ]

    async def send(self, plan: Plan, code: "Code | None" = None) -> None:
        for part in plan.parts:
            part.cluster.refuse_if_read_only()
        self.notices += (notice for notice in plan.notices if notice not in self.notices)
        copy = None
        if code:
            from slurmtui.services.submitting.code import CodeCopy

            copy = CodeCopy(code, plan.request.tag)
        try:
            for _, parts in groupby(plan.parts[len(self.receipts) :], lambda part: part.cluster):
                await self._send_to_one(plan, list(parts), copy)
        except SlurmtuiError as error:
            if self.receipts:
                sent = ", ".join(receipt.ref for receipt in self.receipts)
                done = f"The first {len(self.receipts)} of {len(plan.parts)} parts were submitted: {sent}"
                error.detail = f"{error.detail}\n{done}".strip()
                error.hint = "Cancel those before you submit the whole sweep again."
            raise
        finally:
            if copy:
                await copy.discard()
        self._clean_up_tag = plan.request.tag if plan.request.spec.clean_up else None

    async def send_again(self, cluster: Cluster, submission: Submission, origin: Origin) -> None:
        def run(job_id: str) -> Run:
            return origin.next_run(cluster, submission, job_id, self._folder_for(cluster, job_id))

        await self._send_part(cluster, submission, run)

    async def _send_part(self, cluster: Cluster, submission: Submission, run: Callable[[str], Run]) -> None:
        """`run` describes it, given its id."""
        cluster.refuse_if_read_only()
        try:
            receipt = await cluster.scheduler.submit(submission)
        except NameTaken as taken:
            scheduler = cluster.scheduler
            if not (isinstance(scheduler, Replaces) and self._may_replace and await self._may_replace(taken)):
                raise
            receipt = await scheduler.replace(submission)
        self.receipts.append(receipt)
        self.notices += (notice for notice in receipt.notices if notice not in self.notices)
        self._accepted(receipt)
        self._runs.setdefault(cluster, []).append(run(receipt.job_id))
        await cluster.runs.remember(self._runs[cluster][-1], submission)

    def _folder_for(self, cluster: Cluster, job_id: str) -> Path:
        """All the parts of a sweep share the first one's."""
        first = self.receipts[0] if self.receipts else Receipt(cluster.name, job_id)
        return job_folder(self._download_dir, first.cluster, first.job_id)

    async def _send_to_one(self, plan: Plan, parts: list[Part], copy: "CodeCopy | None") -> None:
        spec, cluster = plan.request.spec, parts[0].cluster
        if copy and cluster not in self._uploaded:
            self.notices += await copy.upload(cluster, parts[0].submission.workdir, self._watch)
            self.upload = None
            self._uploaded.add(cluster)
        for part in parts:
            if plan.request.origin:
                await self.send_again(cluster, part.submission, plan.request.origin)
                continue

            def run(job_id: str, part: Part = part) -> Run:
                folder = str(self._folder_for(cluster, job_id))
                return Run(
                    job_id=job_id,
                    submitted_at=int(time.time()),
                    workdir=part.submission.workdir,
                    sweep=spec.sweep,
                    share=part.share,
                    split=plan.request.tag if len(plan.parts) > 1 else None,
                    results=Results(pull=spec.pull, destination=folder, out_stem=out_stem(spec))
                    if spec.pull
                    else None,
                )

            # Each array has the whole cap, so they take turns.
            before = self._runs.get(cluster, [])[-1:] if part.share and part.share.max_running else []
            after_end = (*part.submission.after_end, *(each.job_id for each in before))
            await self._send_part(cluster, replace(part.submission, after_end=after_end), run)

    def _watch(self, report: TransferReport) -> None:
        self.upload = report
