"""The main view: its layout, with the keys that act on jobs."""

from functools import cached_property
from typing import TYPE_CHECKING, ClassVar

from textual.binding import BindingType

from slurmtui.errors import SlurmtuiError
from slurmtui.model.change import Change, Verb
from slurmtui.model.keys import Scope
from slurmtui.model.submission import Receipt
from slurmtui.model.text import counted, printable
from slurmtui.services.logs.pins import MOST_PINS, Pins
from slurmtui.services.monitor import Monitor
from slurmtui.services.preferences import KeptPreferences
from slurmtui.services.transfers.requests import destination_for
from slurmtui.tui.inside.desk import InsideDesk
from slurmtui.tui.jobs.layout import JobsLayout
from slurmtui.tui.keys import bindings
from slurmtui.tui.submit.desk import SubmitDesk
from slurmtui.tui.toasts import copy_and_tell, toast

if TYPE_CHECKING:
    from slurmtui.tui.jobs.changes import Changes


class JobsView(JobsLayout, inherit_bindings=False):
    BINDINGS: ClassVar[list[BindingType]] = bindings(Scope.JOBS)

    def __init__(
        self, monitor: Monitor, preferences: KeptPreferences, notice: str, first_script: str
    ) -> None:
        super().__init__(monitor, preferences, notice)
        self._submits = SubmitDesk(self, monitor, self.transfers, self._land_on, first_script)
        self._pins = Pins()
        self._inside = InsideDesk(self, monitor, self.feed)

    @cached_property
    def _changes(self) -> "Changes":
        from slurmtui.tui.jobs.changes import Changes

        return Changes(self, self._monitor, self.grid.clear_marks, self._bars.key("results"))

    def action_pin(self) -> None:
        if (subject := self._subject) is None:
            return
        try:
            pinned = self._pins.toggle(subject.writer)
        except SlurmtuiError as error:
            toast(self, str(error), "warning")
            return
        count = f"{len(self._pins.jobs)} of {MOST_PINS}; {self._bars.key('pins')} shows them"
        toast(self, f"Pinned {subject.writer.ref} ({count})" if pinned else f"Unpinned {subject.writer.ref}")

    def action_pins(self) -> None:
        from slurmtui.tui.logs.wall import Wall

        if self._pins.jobs:
            self.app.clear_notifications()
            self.app.push_screen(Wall(self._monitor, self.feed, self._pins, self.transfers))
        else:
            toast(self, f"No log is pinned. Press {self._bars.key('pin')} on up to {MOST_PINS} jobs first.")

    def action_links(self) -> None:
        from slurmtui.tui.plot.links import offer_links

        if subject := self._subject:
            offer_links(self, subject)

    def action_shell(self) -> None:
        if subject := self._subject:
            self._inside.shell(subject)

    def action_allocate(self) -> None:
        if clusters := self._workspace.clusters:
            self._inside.allocate(subject.cluster if (subject := self._subject) else clusters[0])

    def action_forward(self) -> None:
        if subject := self._subject:
            self._inside.forward(subject)

    def action_copy(self) -> None:
        if self.pane.has_focus_within and (path := self.pane.tab.path):
            words, what = [path], path
        else:
            words = [job.ref for job, _ in self._chosen]
            what = words[0] if len(words) == 1 else counted(len(words), "job id")
        if words:
            copy_and_tell(self, printable(" ".join(words)), what)

    def action_submit(self) -> None:
        if self._workspace.clusters:
            marked = [job for job, _ in self._chosen] if self._table.marks else []
            self._submits.open_form(self.grid.current, marked)
        else:
            toast(
                self, f"There is no cluster to submit to. Press {self._bars.key('add_cluster')} to add one."
            )

    def action_rerun(self) -> None:
        if job := self.grid.current:
            self._submits.rerun(self._table.as_one_job(job))

    def action_cancel(self) -> None:
        self._changes.offer(Change(Verb.CANCEL), self._chosen)

    def action_cure(self) -> None:
        if subject := self._subject:
            subject = subject._replace(job=self._table.as_one_job(subject.job))
            self.run_worker(self._changes.cure(subject, self._explainer, self._submits.rerun))

    def action_hold(self) -> None:
        self._changes.hold_or_release(self._chosen)

    def action_requeue(self) -> None:
        self._changes.requeue(self._chosen, self._table.named(self.grid.current))

    def action_signal(self) -> None:
        self._changes.signal(self._chosen)

    def action_time_limit(self) -> None:
        self._changes.set_time_limit(self._chosen)

    def action_results(self) -> None:
        self._changes.show_results()

    def action_download(self) -> None:
        if (job := self.grid.current) is None:
            return
        cluster, folder, entry = (
            self._workspace.cluster(job.cluster),
            self._files_tab.folder,
            self._files_tab.current,
        )
        if self.focused is not self._files_tab:
            self.transfers.offer_workdir(cluster, job)
        elif folder and entry:
            destination = destination_for(self.transfers.download_dir, cluster, job, folder.path)
            self.transfers.start(cluster, folder.path_of(entry), destination)

    def action_pull(self) -> None:
        if job := self.grid.current:
            self.transfers.pull_when_finished(self._workspace.cluster(job.cluster), job)

    def _land_on(self, receipt: Receipt) -> None:
        if self._table.filter:
            self._filter_bar.clear()
        self._go_to_grid()
        self.pane.select(self._log_tab)
        self.grid.land_on(receipt.cluster, receipt.job_id)
        self._follow_cursor()

    def _show_snapshots(self) -> None:
        super()._show_snapshots()
        self._inside.notice_snapshots()
