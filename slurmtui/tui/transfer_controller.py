"""Hands transfers to the queue, and tells the user how each ended."""

import asyncio
import posixpath
from collections.abc import Callable
from functools import partial
from pathlib import Path
from weakref import WeakKeyDictionary

from textual.dom import DOMNode

from slurmtui.base.text import counted, first_few
from slurmtui.base.units import format_size
from slurmtui.errors import SlurmtuiError
from slurmtui.model.job import Job
from slurmtui.model.job_info import shorten_home
from slurmtui.model.question import attended
from slurmtui.model.run import job_folder
from slurmtui.model.transfer import TransferRequest
from slurmtui.services.cluster import Cluster
from slurmtui.services.monitor import Monitor
from slurmtui.services.transfer_queue import QueuedTransfer, TransferPhase
from slurmtui.services.transfers.paths import WholeHome, holds_home, holds_home_by_path
from slurmtui.services.transfers.requests import download_request, pull_request
from slurmtui.tui.keys import key_labels
from slurmtui.tui.theme import PATH_IN_A_DIALOG, keep_end
from slurmtui.tui.toasts import toast, warning_on_error

_LISTED = 3
_SLOW_AFTER = 0.7
_MEASURE_FOR = 3

_Callback = Callable[[QueuedTransfer], object]


class TransferController:
    """Starts the app's downloads, uploads and pulls, asking first where needed."""

    def __init__(self, owner: DOMNode, monitor: Monitor) -> None:
        self.download_dir = monitor.workspace.config.download_dir
        self._queue = monitor.transfers
        self._queue.on_end = self._announce
        self._owner = owner
        self._keys = monitor.workspace.config.keys
        # Weak, since one that is cancelled and cleared is never announced.
        self._callbacks: WeakKeyDictionary[QueuedTransfer, _Callback] = WeakKeyDictionary()

    @property
    def progress(self) -> str:
        """The progress for the title bar: a percentage, "…" until it is known, or "!" after a failure."""
        if not (transfers := self._queue.under_way):
            any_failed = any(
                transfer.phase in (TransferPhase.FAILED, TransferPhase.INCOMPLETE)
                for transfer in self._queue.transfers
            )
            return "!" if any_failed else ""
        reports = [transfer.report for transfer in transfers if transfer.report]
        total = sum(report.total_bytes for report in reports)
        return f"{100 * sum(report.done_bytes for report in reports) // total}%" if total else "…"

    def folder_for(self, job: Job) -> Path:
        return job_folder(self.download_dir, job.cluster, job.id)

    def start(self, cluster: Cluster, source: str, destination: Path) -> None:
        self.add(cluster, download_request(cluster, [source], destination))

    def add(
        self,
        cluster: Cluster,
        request: TransferRequest,
        then: _Callback | None = None,
        *,
        at_once: bool = False,
    ) -> None:
        transfer = self._queue.add(cluster, request, at_once=at_once)
        if then:
            self._callbacks[transfer] = then
        self._owner.app.set_timer(_SLOW_AFTER, lambda: self._toast_if_slow(transfer))

    def fetch_and_open(self, cluster: Cluster, source: str, destination: Path) -> None:
        def open_if_fetched(transfer: QueuedTransfer) -> None:
            if transfer.phase is TransferPhase.DONE:
                self.open(destination / posixpath.basename(source))

        self.add(cluster, download_request(cluster, [source], destination), open_if_fetched, at_once=True)

    def open(self, path: Path) -> None:
        from slurmtui.services.local import open_with_system

        async def work() -> None:
            with warning_on_error(self._owner):
                await open_with_system(path)

        self._owner.app.run_worker(work())

    def offer_download(self, cluster: Cluster, job: Job) -> None:
        """Offers a task's `{out}`, or else the job's working directory."""
        # Only a job of ours has an {out}, and for others the question need not wait for the cluster.
        if job.tag or job.sweep:
            self._owner.app.run_worker(self._offer_out(cluster, job), group="offer", exclusive=True)
        else:
            self._offer_workdir(cluster, job)

    async def _offer_out(self, cluster: Cluster, job: Job) -> None:
        from slurmtui.services.outputs import cleaned_up_note, own_out
        from slurmtui.tui.dialogs.questions import ConfirmLater

        with warning_on_error(self._owner), attended():
            if out := await own_out(cluster, job):
                folder = self.folder_for(job)
                source = keep_end(f"{job.cluster}:{shorten_home(out, cluster.home)}", PATH_IN_A_DIALOG)
                text = f"From  {source}\nInto  {folder / posixpath.basename(out)}\n"
                text += f"Size  {await _size_of(cluster, out)}"
                self._owner.app.push_screen(
                    ConfirmLater(f"Download the output of {job.ref}", text, "Download", "Not now"),
                    lambda agreed: self.start(cluster, out, folder) if agreed else None,
                )
            elif note := await cleaned_up_note(cluster, job):
                toast(self._owner, note)
            else:
                self._offer_workdir(cluster, job, is_late=True)

    def _offer_workdir(self, cluster: Cluster, job: Job, *, is_late: bool = False) -> None:
        from slurmtui.tui.dialogs.questions import Confirm, ConfirmLater

        if (workdir := job.workdir) is None:
            toast(self._owner, f"The working directory of {job.ref} is not known", "warning")
            return
        destination = self.folder_for(job)
        text = f"From  {job.cluster}:{shorten_home(workdir, cluster.home)}\nInto  {destination}"
        start = partial(self.start, cluster, workdir, destination)
        if holds_home_by_path(cluster, workdir):
            self._ask_about_home(job, WholeHome.of(job).title, start)
            return
        self._owner.app.push_screen(
            (ConfirmLater if is_late else Confirm)(
                f"Download the folder of {job.ref}", text, "Download", "Not now"
            ),
            lambda agreed: self._confirm_if_home(cluster, job, start) if agreed else None,
        )

    def _confirm_if_home(self, cluster: Cluster, job: Job, proceed: Callable[[], None]) -> None:
        """Calls `proceed`, asking first if the working directory is the home folder through a symlink.

        Only the cluster knows that.
        """

        async def work() -> None:
            try:
                with attended():
                    is_home = await holds_home(cluster, cluster.folder_of(job))
                    why = WholeHome.of(job).title if is_home else None
            except SlurmtuiError as error:
                why = f"{error.title}, so it is not known whether this is your whole home folder"
            if why:
                self._ask_about_home(job, why, proceed)
            else:
                proceed()

        self._owner.app.run_worker(work())

    def _ask_about_home(self, job: Job, why: str, proceed: Callable[[], None]) -> None:
        from slurmtui.tui.dialogs.questions import ConfirmLater

        text = f"{why}.\n\nFrom  {job.cluster}:{job.workdir}\nInto  {self.folder_for(job)}"
        self._owner.app.push_screen(
            ConfirmLater(f"Download the folder of {job.ref}", text, "Download all of it", "Not now"),
            lambda agreed: proceed() if agreed else None,
        )

    def pull_when_finished(self, cluster: Cluster, job: Job) -> None:
        from slurmtui.tui.dialogs.questions import Ask

        def add(request: TransferRequest) -> None:
            self._queue.add(cluster, request)
            toast(self._owner, f"Results will be pulled after {job.ref} ends, even if you restart slurmtui")

        def answered(request: TransferRequest | None) -> None:
            if request and request.sources == (offered,):
                self._confirm_if_home(cluster, job, partial(add, request))
            elif request:
                add(request)

        if waiting := self._queue.pull_for(job):
            self._queue.remove(waiting)
            toast(self._owner, f"Nothing will be pulled when {job.ref} ends")
            return
        if not job.active:
            toast(
                self._owner, f"{job.ref} has ended. Press {self._key('download')} to download its folder now."
            )
            return
        folder = self.folder_for(job)
        text = "Paths or patterns in its working directory, such as: results *.csv\n"
        offered = "" if holds_home_by_path(cluster, job.workdir) else "."
        whole = "all of it" if offered else "your whole home folder, .ssh too"
        text += f"A dot (.) means {whole}. They are saved in {folder}"
        question = Ask(
            f"Pull when {job.ref} ends",
            text,
            lambda typed: pull_request(cluster, job, typed, folder),
            offered,
        )
        self._owner.app.push_screen(question, answered)

    def _key(self, action: str) -> str:
        return key_labels(action, self._keys)[0]

    def _toast_if_slow(self, transfer: QueuedTransfer) -> None:
        if transfer.under_way:
            toast(
                self._owner,
                f"{transfer.label} is in progress. {self._key('transfers_view')} shows the transfers.",
            )

    def _announce(self, transfer: QueuedTransfer) -> None:
        report, request = transfer.report, transfer.request
        if transfer.error or report is None:
            toast(self._owner, f"{transfer.label} was not {request.direction}ed\n{transfer.error}", "error")
        else:
            destination = (
                request.destination
                if request.direction == "download"
                else f"{transfer.cluster.name}:{request.destination}"
            )
            lines = [report.summary, f"in {destination}", *first_few(report.problems + report.notes, _LISTED)]
            if report.kept:
                lines.append(
                    f"To replace kept files, press {self._key('transfers_view')} and {self._key('retry')}."
                )
            toast(self._owner, "\n".join(lines), "information" if report.complete else "warning")
        if then := self._callbacks.pop(transfer, None):
            then(transfer)


async def _size_of(cluster: Cluster, folder: str) -> str:
    try:
        found = await asyncio.wait_for(cluster.files.measure(folder), _MEASURE_FOR)
    except TimeoutError:
        return f"not known after {_MEASURE_FOR} s of counting"
    return (
        f"{'' if found.complete else 'at least '}{format_size(found.size)} in {counted(found.files, 'file')}"
    )
