"""Runs downloads behind the view, and tells the person how each ended."""

from pathlib import Path

from textual.content import Content
from textual.dom import DOMNode

from slurmtui.errors import SlurmtuiError
from slurmtui.model.job import Job
from slurmtui.model.text import counted, first_few
from slurmtui.model.transfer import TransferReport
from slurmtui.model.units import format_size
from slurmtui.services.cluster import Cluster
from slurmtui.services.transfers.download import Download, usual_destination
from slurmtui.tui.dialogs.confirm import Confirm
from slurmtui.tui.look import line
from slurmtui.tui.toasts import toast

_LISTED = 5


class Downloads:
    def __init__(self, owner: DOMNode, download_dir: str) -> None:
        self._owner = owner
        self._download_dir = download_dir
        self.running: list[Download] = []

    @property
    def progress(self) -> Content:
        reports = [download.report for download in self.running]
        done = format_size(sum(report.copied_bytes for report in reports))
        total = format_size(sum(report.total_bytes for report in reports))
        return line(f"↓ {done} of {total}", "accent") if reports else Content()

    def folder_for(self, job: Job) -> Path:
        return usual_destination(self._download_dir, job)

    def start(self, cluster: Cluster, source: str, destination: Path) -> None:
        if any(download.cluster is cluster and source in download.sources for download in self.running):
            toast(self._owner, f"{source} is already being downloaded")
        else:
            self._owner.run_worker(self._run(cluster, source, destination), group="downloads")

    async def _run(self, cluster: Cluster, source: str, destination: Path) -> None:
        try:
            report = await self._transfer(Download(cluster, [source], destination))
            if report.kept and await self._may_replace(report.kept):
                report = await self._transfer(Download(cluster, [source], destination, overwrite=True))
        except SlurmtuiError as error:
            toast(self._owner, f"{source} was not downloaded\n{error}", "error")
            return
        text = "\n".join(
            [report.summary, f"in {destination}", *first_few(report.problems + report.notes, _LISTED)]
        )
        toast(self._owner, text, "information" if report.complete else "warning")

    async def _transfer(self, download: Download) -> TransferReport:
        self.running.append(download)
        try:
            return await download.run()
        finally:
            self.running.remove(download)

    async def _may_replace(self, kept: list[Path]) -> bool:
        text = "\n".join(
            ["These differ from the cluster's:", "", *first_few([str(path) for path in kept], _LISTED)]
        )
        question = Confirm(f"Replace {counted(len(kept), 'local file')}?", text, "Replace", "Keep")
        return bool(await self._owner.app.push_screen_wait(question))
