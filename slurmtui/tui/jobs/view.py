"""The main view, and what its keys do to the selected jobs."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from typing import TYPE_CHECKING, ClassVar

from textual.binding import BindingType
from textual.message import Message

from slurmtui.base.text import counted, printable
from slurmtui.config.keys import Scope
from slurmtui.errors import SlurmtuiError
from slurmtui.model.change import Change, Verb
from slurmtui.model.files import FileKind
from slurmtui.model.job import Job
from slurmtui.model.job_id import natural_order
from slurmtui.model.run import Part
from slurmtui.model.run_key import array_key
from slurmtui.services.monitor import Monitor
from slurmtui.services.preferences import SavedPreferences
from slurmtui.services.table_feed import TableFeed
from slurmtui.services.transfers.requests import destination_for
from slurmtui.tui.jobs.screen import JobsScreen
from slurmtui.tui.keys import bindings
from slurmtui.tui.submit.controller import SubmitController
from slurmtui.tui.toasts import copy_with_toast, toast
from slurmtui.tui.transfer_controller import TransferController

# What only a key needs is imported when it is pressed, for a quick start.
if TYPE_CHECKING:
    from slurmtui.services.logs.live import Pins
    from slurmtui.tui.attach import Forwards, Shells
    from slurmtui.tui.jobs.changes import Changes


class JobsView(JobsScreen, inherit_bindings=False):
    """The default screen, with the actions that open, submit, change and download jobs."""

    BINDINGS: ClassVar[list[BindingType]] = bindings(Scope.JOBS)

    @dataclass
    class Browse(Message):
        """Asks the app to open the file browser."""

        job: Job | None
        folder: str | None = None
        name: str | None = None

    def __init__(
        self,
        monitor: Monitor,
        feed: TableFeed,
        transfers: TransferController,
        preferences: SavedPreferences,
        banner: str,
        first_script: str,
    ) -> None:
        super().__init__(monitor, feed, transfers, preferences, banner)
        self._submits = SubmitController(self, monitor, self._land_on, first_script)

    @cached_property
    def _pins(self) -> "Pins":
        from slurmtui.services.logs.live import Pins

        return Pins()

    @cached_property
    def _changes(self) -> "Changes":
        from slurmtui.tui.jobs.changes import Changes

        return Changes(
            self,
            self._monitor,
            self.grid.clear_marks,
            lambda: self._table.unlisted(self.grid.current),
            self._bars.key("results"),
        )

    @cached_property
    def _shells(self) -> "Shells":
        from slurmtui.tui.attach import Shells

        return Shells(self, self._monitor)

    @cached_property
    def _forwards(self) -> "Forwards":
        from slurmtui.tui.attach import Forwards

        forwards = Forwards(self, self.grid.show_forwarded)
        self._feed.listeners.append(lambda: forwards.close_ended(self._feed.snapshots))
        return forwards

    def on_grid_activated(self) -> None:
        self.action_open()

    def action_files(self) -> None:
        job, tab = self.grid.current, self._files_tab
        if job is None:
            self.post_message(self.Browse(None))
        elif self.focused is tab and tab.folder:
            self.post_message(self.Browse(job, tab.folder.path, tab.current.name if tab.current else None))
        else:
            self._with_one_job(
                job, "Open the folder of which job?", lambda one: self.post_message(self.Browse(one))
            )

    def _with_one_job(
        self, row: Job, question: str, act: Callable[[Job], object], *, awaits_end: bool = False
    ) -> None:
        """Calls `act` with the row's job. If no one job can stand for the row's run, it asks which."""
        from slurmtui.tui.jobs.pick_job import PickJob

        def answered(job: Job | None) -> None:
            if job:
                act(job)

        run = self._table.tasks_at(row)
        jobs = run.jobs if run else []
        is_spread = len({(job.cluster, job.workdir) for job in jobs}) > 1
        if (
            run
            and jobs
            and (is_spread or run.unlisted or (awaits_end and sum(job.active for job in jobs) > 1))
        ):
            self.app.push_screen(PickJob(question, run), answered)
        else:
            act(row)

    def action_open(self) -> None:
        if self.focused is self._files_tab:
            entry = self._files_tab.current
            is_folder = entry and entry.kind is FileKind.FOLDER
            (self._files_tab.action_enter_folder if is_folder else self.action_files)()
        elif self.focused is self._plot_tab and (task := self._plot_tab.chosen_task):
            if self.grid.go_to_task(task):
                self._go_to_grid()
            else:
                toast(self, f"{task.ref} is not listed. Clear the filter, or widen the window.", "warning")
        elif not (self.focused is self.grid and self.grid.toggle_fold()) and not self.has_class("zoomed"):
            self.action_zoom()

    def action_pin(self) -> None:
        if (selection := self._selection) is None:
            return
        try:
            pinned = self._pins.toggle(selection.writer)
        except SlurmtuiError as error:
            toast(self, str(error), "warning")
            return
        count = f"{len(self._pins.jobs)} of {self._pins.MOST}; {self._bars.key('pins')} shows them"
        toast(
            self, f"Pinned {selection.writer.ref} ({count})" if pinned else f"Unpinned {selection.writer.ref}"
        )

    def action_pins(self) -> None:
        from slurmtui.tui.logs.pinned import PinnedLogs

        if self._pins.jobs:
            self.app.clear_notifications()
            self.app.push_screen(PinnedLogs(self._monitor, self._feed, self._pins, self._transfers))
        else:
            toast(
                self,
                f"No log is pinned. Press {self._bars.key('pin')} on up to {self._pins.MOST} jobs first.",
            )

    def action_links(self) -> None:
        from slurmtui.tui.plot.dialogs import offer_links

        if selection := self._selection:
            offer_links(self, selection)

    def action_shell(self) -> None:
        if selection := self._selection:
            self._shells.enter(selection.cluster, selection.writer)

    def action_allocate(self) -> None:
        if clusters := self._workspace.clusters:
            self._shells.allocate(selection.cluster if (selection := self._selection) else clusters[0])

    def action_forward(self) -> None:
        if selection := self._selection:
            self._forwards.ask(selection.cluster, selection.writer)

    def action_code(self) -> None:
        from slurmtui.tui.attach import open_code

        if selection := self._selection:
            self.app.run_worker(open_code(self, self._workspace, selection.cluster, selection.writer))

    def action_copy(self) -> None:
        if self.pane.has_focus_within and (path := self.pane.tab.path):
            texts, what = [path], path
        else:
            texts = [job.ref for job, _ in self._chosen]
            what = texts[0] if len(texts) == 1 else counted(len(texts), "job id")
        if texts:
            copy_with_toast(self, printable(" ".join(texts)), what)

    def action_diff(self) -> None:
        from slurmtui.services.jobs.lookup import ResolvedJob
        from slurmtui.tui.jobs.diff import DiffPage

        table = self._table
        marked = filter(table.is_marked, table.rows if table.marks else ())
        # The tasks of a marked run are marked with it.
        tops = (
            row
            for row in marked
            if not ((run := table.run_above(row)) and run.speaks_for_it(row) and table.is_marked(run.summary))
        )
        rows = list(islice(tops, 3))
        if len(rows) == 1 and self.grid.current and self.grid.current is not rows[0]:
            rows.append(self.grid.current)
        if len(rows) != 2:
            toast(self, f"Mark two jobs with {self._bars.key('mark')} to see what differs between them.")
            return
        older, newer = (
            ResolvedJob(self._workspace.cluster(row.cluster), row.id, self._records_of(row))
            for row in sorted(rows, key=lambda row: (row.submit or 0, natural_order(row.id)))
        )
        self.app.push_screen(DiffPage(older, newer))

    def action_note(self) -> None:
        from slurmtui.tui.dialogs.questions import Ask

        if (row := self.grid.current) is None:
            return
        job, notes = self._records_of(row)[0], self._workspace.run_notes

        async def save(text: str) -> None:
            await notes.set(job, text)
            self._feed.show_notes()

        text = "Info shows the note, and the filter finds it. Leave it empty to remove it."
        self.app.push_screen(Ask(f"Note on {row.ref} {row.name}", text, save, notes.of(job) or ""))

    def _records_of(self, row: Job) -> Sequence[Job]:
        """Returns the records of the row's own job or array, of the several that a run can have."""
        run = self._table.tasks_at(row)
        return [job for job in (run.in_order if run else ()) if array_key(job) == array_key(row)] or [row]

    def action_submit(self) -> None:
        if self._workspace.clusters:
            marked = [job for job, _ in self._chosen] if self._table.marks else []
            self._submits.open_form(self.grid.current, marked)
        else:
            toast(
                self, f"There is no cluster to submit to. Press {self._bars.key('add_cluster')} to add one."
            )

    def action_rerun(self) -> None:
        if job := self.grid.current and self._as_one_job(self.grid.current):
            self._submits.rerun(job)

    def _as_one_job(self, row: Job) -> Job | None:
        if not (job := self._table.as_one_job(row)):
            toast(
                self,
                "The matching tasks are not in one listed job. Clear the filter, or add an id.",
                "warning",
            )
        return job

    def action_cancel(self) -> None:
        self._changes.offer(Change(Verb.CANCEL), self._chosen)

    def action_cure(self) -> None:
        if not (selection := self._selection):
            return
        if job := self._as_one_job(selection.job) if selection.unfiltered else selection.job:
            selection = selection._replace(job=job)
            self.run_worker(self._changes.fix(selection, self._monitor.explainer, self._submits.rerun))

    def action_hold(self) -> None:
        self._changes.hold_or_release(self._chosen)

    def action_requeue(self) -> None:
        self._changes.requeue(self._chosen, self._table.named(self.grid.current))

    def action_remove(self) -> None:
        self._changes.offer(Change(Verb.REMOVE), self._table.chosen(self.grid.current, with_earlier=True))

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
            self._with_one_job(job, "Download the folder of which job?", self._offer_download)
        elif folder and entry:
            destination = destination_for(self._transfers.download_dir, cluster, job, folder.path)
            self._transfers.start(cluster, folder.path_of(entry), destination)

    def _offer_download(self, job: Job) -> None:
        self._transfers.offer_download(self._workspace.cluster(job.cluster), job)

    def action_pull(self) -> None:
        def pull(job: Job) -> None:
            self._transfers.pull_when_finished(self._workspace.cluster(job.cluster), job)

        if row := self.grid.current:
            self._with_one_job(row, "Pull from which job when it ends?", pull, awaits_end=True)

    def _land_on(self, part: Part) -> None:
        if self._table.filter:
            self._filter_bar.clear()
        self._go_to_grid()
        self.pane.select("Log")
        self.grid.land_on(part.cluster, part.job_id, part.tag)
        self._follow_cursor()
