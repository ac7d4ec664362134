"""Lays out the main view, and turns its keys into calls on the services."""

from typing import ClassVar

from textual import work
from textual.app import ComposeResult
from textual.binding import BindingType
from textual.screen import Screen
from textual.widgets import Static

from slurmtui.errors import SlurmtuiError
from slurmtui.model.change import Change, Verb
from slurmtui.model.effects import naming
from slurmtui.model.job import Job
from slurmtui.model.keys import Scope
from slurmtui.model.outcome import Effect
from slurmtui.model.snapshot import DEFAULT_WINDOW
from slurmtui.model.submission import Receipt
from slurmtui.model.text import counted
from slurmtui.services.monitor import Monitor
from slurmtui.services.transfers.download import usual_destination
from slurmtui.tui.dialogs.confirm import Confirm
from slurmtui.tui.dialogs.submit import SubmitForm
from slurmtui.tui.files.tab import FilesTab
from slurmtui.tui.jobs import status
from slurmtui.tui.jobs.grid import JobGrid
from slurmtui.tui.jobs.info_tab import InfoTab
from slurmtui.tui.jobs.pane import Pane, Tab
from slurmtui.tui.keys import bindings, key_labels
from slurmtui.tui.logs.tab import LogTab
from slurmtui.tui.look import key_hints, line, paragraph
from slurmtui.tui.toasts import toast
from slurmtui.tui.transfers.downloads import Downloads
from slurmtui.tui.widgets.bar import Bar

_GRID_HINTS = (
    *(("submit", "Submit"), ("cancel", "Cancel"), ("download", "Download")),
    *(("log", "Log"), ("info", "Info"), ("files", "Files")),
)
_WINDOW = f"last {counted(DEFAULT_WINDOW // 86400, 'day')}"


class JobsView(Screen[None], inherit_bindings=False):
    AUTO_FOCUS = "JobGrid"
    BINDINGS: ClassVar[list[BindingType]] = bindings(Scope.JOBS)
    DEFAULT_CSS = """
    JobsView {
        overflow: hidden hidden;
        #title, #hints { background: $panel; }
        #notice { height: auto; padding: 0 1; background: $primary 20%; }
        #problems { height: auto; max-height: 40%; padding: 0 1; background: $warning 10%; }
        JobGrid, Pane, Pane > LineView { height: 1fr; }
        &.zoomed JobGrid { display: none; }
    }
    """

    def __init__(self, monitor: Monitor, notice: str = "", first_script: str = "") -> None:
        super().__init__()
        self._monitor = monitor
        self._workspace = monitor.workspace
        self._notice = notice
        self._first_script = first_script
        self.downloads = Downloads(self)
        self.grid = JobGrid()
        self._log_tab, self._info_tab, self._files_tab = LogTab(), InfoTab(), FilesTab()
        self.pane = Pane(self._log_tab, self._info_tab, self._files_tab)
        self._tally = line("")
        self._brief_problems = False

    @property
    def scope(self) -> Scope:
        return self.pane.tab.scope if self.pane.has_focus_within else Scope.JOBS

    def compose(self) -> ComposeResult:
        yield Bar(id="title")
        if self._notice:
            yield Static(paragraph(self._notice), id="notice")
        yield Bar(id="tally")
        yield Static(id="problems")
        yield self.grid
        yield self.pane
        yield Bar(id="hints")

    def on_mount(self) -> None:
        self.set_interval(1, self._tick)
        self.show_snapshots()

    def show_snapshots(self) -> None:
        snapshots = self._monitor.snapshots
        self.grid.placeholder = status.why_empty(
            snapshots, self._key("submit"), self._key("add_cluster"), _WINDOW
        )
        self.grid.show_snapshots(snapshots)
        self._tally = status.tally_line(self.grid.rows)
        problems = status.problems(snapshots, self._key("refresh"), brief=self._brief_problems)
        banner = self.query_one("#problems", Static)
        banner.display = bool(problems)
        if problems:
            banner.update(problems)
        self._follow_cursor()

    def on_grid_cursor_moved(self) -> None:
        self._follow_cursor()

    def on_grid_activated(self) -> None:
        self.action_open()

    def on_key(self) -> None:
        self.grid.hold_cursor()

    def on_descendant_focus(self) -> None:
        self._draw_bars()

    def on_resize(self) -> None:
        self._draw_bars()

    def action_log(self) -> None:
        self._go_to(self._log_tab)

    def action_info(self) -> None:
        self._go_to(self._info_tab)

    def action_files(self) -> None:
        self._go_to(self._files_tab)

    def action_previous_tab(self) -> None:
        self.pane.step(-1)

    def action_next_tab(self) -> None:
        self.pane.step(1)

    def action_open(self) -> None:
        if self.focused is self._files_tab:
            self._files_tab.action_enter_folder()
        elif not self.has_class("zoomed"):
            self.action_zoom()

    def action_zoom(self) -> None:
        self.set_focus(self.pane.body)
        self.toggle_class("zoomed")
        self._draw_bars()

    def action_back(self) -> None:
        if self.focused is self.grid:
            self._brief_problems = True
            self.show_snapshots()
        self.remove_class("zoomed")
        self.set_focus(self.grid)

    def action_next_pane(self) -> None:
        if self.focused is self.grid:
            self.set_focus(self.pane.body)
        else:
            self.action_back()

    def action_refresh(self) -> None:
        self._brief_problems = False
        self._monitor.refresh()
        self._files_tab.reload()

    def action_submit(self) -> None:
        if self._workspace.clusters:
            near = self.grid.current
            self.app.push_screen(
                SubmitForm(self._monitor, near.cluster if near else None, self._first_script), self._land_on
            )
        else:
            toast(self, f"There is no cluster to submit to. Press {self._key('add_cluster')} to add one.")

    def _land_on(self, receipt: Receipt | None) -> None:
        if receipt:
            text = "\n".join([f"Submitted {receipt.ref}", *receipt.notices])
            toast(self, text, "warning" if receipt.notices else "information")
            self.action_back()
            self.pane.select(self._log_tab)
            self.grid.land_on(receipt.cluster, receipt.job_id)
            self._follow_cursor()

    def action_cancel(self) -> None:
        if (job := self.grid.current) is None:
            return
        try:
            self._workspace.cluster(job.cluster).refuse_if_read_only()
        except SlurmtuiError as error:
            toast(self, str(error), "warning")
            return
        if job.has_ended:
            toast(self, f"{job.ref} has already finished ({job.state})")
            return
        question = Confirm("Cancel job", f"Cancel {naming(job, job.task_count)}?", "Cancel it", "Keep it")

        def proceed(agreed: bool | None) -> None:
            if agreed:
                self._cancel(job)

        self.app.push_screen(question, proceed)

    @work
    async def _cancel(self, job: Job) -> None:
        try:
            (outcome,) = await self._monitor.act(Change(Verb.CANCEL), [job])
        except SlurmtuiError as error:
            toast(self, f"{job.ref} was not cancelled\n{error}", "error")
        else:
            toast(self, str(outcome), "error" if outcome.effect is Effect.FAILED else "information")

    def action_download(self) -> None:
        if (job := self.grid.current) is None:
            return
        cluster = self._workspace.cluster(job.cluster)
        destination = usual_destination(self._workspace.config.download_dir, job)
        if self.focused is self._files_tab:
            if source := self._files_tab.selected_path:
                self.downloads.start(cluster, source, destination)
        elif (workdir := job.workdir) is None:
            toast(self, f"The working directory of {job.ref} is not known", "warning")
        else:
            # It asks, since a working directory can be the whole home folder.
            text = f"From  {job.cluster}:{workdir}\nInto  {destination}"
            self.app.push_screen(
                Confirm(f"Download the folder of {job.ref}", text, "Download", "Not now"),
                lambda agreed: self.downloads.start(cluster, workdir, destination) if agreed else None,
            )

    def _go_to(self, tab: Tab) -> None:
        self.pane.select(tab)
        self.set_focus(self.pane.body)

    def _follow_cursor(self) -> None:
        job = self.grid.current
        self.pane.show_job((self._workspace.cluster(job.cluster), job) if job else None)
        self._draw_bars()

    def _tick(self) -> None:
        self._draw_bars()
        self.grid.refresh()

    def _draw_bars(self) -> None:
        title = line("slurmtui", "accent", bold=True)
        room = self.size.width - title.cell_length - 4
        self.query_one("#title", Bar).show(title, status.badges(self._monitor.snapshots, room))
        job = self.grid.current
        left = status.job_line(job) if job and self.has_class("zoomed") else self._tally
        self.query_one("#tally", Bar).show(left, self.downloads.progress or line(_WINDOW, "muted"))
        hints = self.pane.tab.hints if self.pane.has_focus_within else _GRID_HINTS
        self.query_one("#hints", Bar).show(
            key_hints(*((self._key(action), label) for action, label in hints)),
            key_hints((self._key("help"), "Help"), (self._key("quit"), "Quit")),
        )

    def _key(self, action: str) -> str:
        return key_labels(action, self._workspace.config.keys)[0]
