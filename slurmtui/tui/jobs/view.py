"""The main view: the grid of jobs, the pane below it, and their keys."""

import asyncio
import time
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, ClassVar

from textual import events
from textual.app import ComposeResult
from textual.binding import BindingType
from textual.message import Message
from textual.screen import Screen
from textual.widgets import Static

from slurmtui.base.text import counted, printable
from slurmtui.base.units import format_span, parse_window
from slurmtui.config.keys import Scope
from slurmtui.errors import SlurmtuiError
from slurmtui.model.change import Change, Verb
from slurmtui.model.columns import Sort
from slurmtui.model.files import FileKind
from slurmtui.model.job import Job
from slurmtui.model.submission import SubmitResult
from slurmtui.services.logs.live import MOST_PINS, Pins
from slurmtui.services.monitor import Monitor
from slurmtui.services.preferences import SavedPreferences
from slurmtui.services.table_feed import TableFeed
from slurmtui.services.transfers.requests import destination_for
from slurmtui.tui import views
from slurmtui.tui.files.listing import FilesTab
from slurmtui.tui.jobs.filter_bar import FilterBar
from slurmtui.tui.jobs.grid import Causes, JobGrid
from slurmtui.tui.jobs.info_tab import InfoTab
from slurmtui.tui.keys import bindings
from slurmtui.tui.logs.tab import LogTab
from slurmtui.tui.pane import Pane, Selection, Tab
from slurmtui.tui.plot.tab import PlotTab
from slurmtui.tui.submit.controller import SubmitController
from slurmtui.tui.theme import line, paragraph
from slurmtui.tui.toasts import copy_with_toast, toast, warning_on_error
from slurmtui.tui.transfer_controller import TransferController
from slurmtui.tui.usage import UsageTab
from slurmtui.tui.views import FILTER_HINTS, GRID_HINTS, MARK_HINTS, Bars
from slurmtui.tui.widgets.grid import Grid

# What only a key needs is imported when it is pressed, for a quick start.
if TYPE_CHECKING:
    from slurmtui.services.jobs.actions import Chosen
    from slurmtui.tui.attach import Forwards, Shells
    from slurmtui.tui.jobs.changes import Changes

# The pane follows once the cursor rests, so that holding a key down neither repaints it nor queues reads.
_DEBOUNCE_SECONDS = 0.06
_WAIT_FOR_FIRST_ROWS = 0.08


class JobsView(Screen[None], inherit_bindings=False):
    """The default screen: the jobs of every cluster, above a pane for the one under the cursor."""

    AUTO_FOCUS = "JobGrid"
    BINDINGS: ClassVar[list[BindingType]] = bindings(Scope.JOBS)
    DEFAULT_CSS = """
    JobsView {
        overflow: hidden hidden;
        #banner { height: auto; padding: 0 1; background: $primary 20%; }
        JobGrid, Pane, Pane > .tab { height: 1fr; }
        &.zoomed JobGrid { display: none; }
    }
    """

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
        super().__init__()
        self._monitor = monitor
        self._workspace = monitor.workspace
        self._preferences = preferences
        self._banner = banner
        self._feed = feed
        self._transfers = transfers
        self._table = feed.table
        self.grid = JobGrid(self._table, monitor.explainer.known_cause)
        self._causes = Causes(self._workspace, self.grid, monitor.explainer)
        self._table.sort, self.grid.switched_columns = preferences.current.sort, preferences.current.columns
        self._bars = Bars(self._workspace.config.keys, "jobs_view", self._transfers)
        self._filter_bar = FilterBar()
        self._log_tab, self._info_tab, self._files_tab = (
            LogTab(self._transfers),
            InfoTab(monitor.explainer, self._bars.key("cure")),
            FilesTab(),
        )
        self._usage_tab, self._plot_tab = UsageTab(), PlotTab(monitor.workspace, self._table.tasks_beside)
        self.pane = Pane(self._log_tab, self._info_tab, self._files_tab, self._usage_tab, self._plot_tab)
        self._submits = SubmitController(self, monitor, self._land_on, first_script)
        self._pins = Pins()
        self._is_painted = False
        self._debounce: asyncio.TimerHandle | None = None

    @property
    def scope(self) -> Scope:
        return self.pane.tab.scope if self.pane.has_focus_within else Scope.GRID

    @cached_property
    def _changes(self) -> "Changes":
        from slurmtui.tui.jobs.changes import Changes

        return Changes(self, self._monitor, self.grid.clear_marks, self._bars.key("results"))

    @cached_property
    def _shells(self) -> "Shells":
        from slurmtui.tui.attach import Shells

        return Shells(self, self._monitor)

    @cached_property
    def _forwards(self) -> "Forwards":
        from slurmtui.tui.attach import Forwards

        forwards = Forwards(self)
        self._feed.listeners.append(lambda: forwards.close_ended(self._feed.snapshots))
        return forwards

    def compose(self) -> ComposeResult:
        yield self._bars.title
        if self._banner:
            yield Static(paragraph(self._banner), id="banner")
        yield from (
            self._bars.tally,
            self._bars.problems,
            self._filter_bar,
            self.grid,
            self.pane,
            self._bars.hints,
        )

    async def on_mount(self) -> None:
        self.set_interval(1, self._tick)
        self._show_snapshots()
        self._feed.listeners.append(lambda: self._show_snapshots() if self.is_running else None)
        self.run_worker(self._causes.run())
        # Painting an empty grid first would take longer than the store does.
        await self._monitor.until_opened(_WAIT_FOR_FIRST_ROWS)
        self.call_after_refresh(self._after_first_paint)

    def _after_first_paint(self) -> None:
        self._is_painted = True
        self._follow_cursor()

    def on_grid_cursor_moved(self) -> None:
        if self._debounce:
            self._debounce.cancel()
        self._debounce = asyncio.get_running_loop().call_later(
            _DEBOUNCE_SECONDS, self.call_next, self._follow_cursor
        )

    def on_grid_activated(self) -> None:
        self.action_open()

    def on_screen_resume(self, event: events.ScreenResume) -> None:
        # The first time, every widget has only just been given its styles.
        event.refresh_styles &= bool(self.stack_updates)
        self._follow_cursor()

    def on_grid_header_clicked(self, event: Grid.HeaderClicked) -> None:
        if event.grid is self.grid:
            self._sort(self._table.sort.by(event.key))

    def on_filter_bar_changed(self) -> None:
        self._table.filter = self._filter_bar.filter
        self.grid.rearrange()
        self._draw_bars()

    def on_filter_bar_left(self) -> None:
        self.set_focus(self.grid)

    def on_key(self) -> None:
        self.grid.hold_cursor()

    def on_descendant_focus(self) -> None:
        self._follow_cursor()

    def on_resize(self) -> None:
        self._draw_bars()

    def on_caption_changed(self) -> None:
        if self.pane.has_focus_within:
            self._draw_bars()

    def action_log(self) -> None:
        self._go_to(self._log_tab)

    def action_last_error(self) -> None:
        self._go_to(self._log_tab)
        self._log_tab.action_last_error()

    def action_usage(self) -> None:
        self._go_to(self._usage_tab)

    def action_plot(self) -> None:
        self._go_to(self._plot_tab)

    def action_info(self) -> None:
        self._go_to(self._info_tab)

    def action_files(self) -> None:
        job, tab = self.grid.current, self._files_tab
        if job is None:
            self.post_message(self.Browse(None))
        elif self.focused is tab and tab.folder:
            self.post_message(self.Browse(job, tab.folder.path, tab.current.name if tab.current else None))
        else:
            self.post_message(self.Browse(job))

    def action_previous_tab(self) -> None:
        self.pane.step(-1)

    def action_next_tab(self) -> None:
        self.pane.step(1)

    def action_open(self) -> None:
        if self.focused is self._files_tab:
            entry = self._files_tab.current
            is_folder = entry and entry.kind is FileKind.FOLDER
            (self._files_tab.action_enter_folder if is_folder else self.action_files)()
        elif not (self.focused is self.grid and self.grid.toggle_fold()) and not self.has_class("zoomed"):
            self.action_zoom()

    def action_zoom(self) -> None:
        self.toggle_class("zoomed")
        self._go_to(self.pane.tab)

    def action_back(self) -> None:
        """Undoes one thing at a time: ends a search, unmarks, clears the filter, or returns to the grid."""
        if self.focused is self._log_tab and self._log_tab.stop_searching():
            return
        if self.focused is self.grid and self._table.marks:
            self.grid.clear_marks()
        elif self.focused is self.grid or self._filter_bar.has_focus_within:
            self._bars.brief_problems |= self.focused is self.grid and not self._table.filter
            self._filter_bar.clear()
        self._go_to_grid()

    def action_next_pane(self) -> None:
        if self.focused is self.grid:
            self._go_to(self.pane.tab)
        else:
            self._go_to_grid()

    def action_refresh(self) -> None:
        self._bars.brief_problems = False
        self._monitor.refresh()
        self._files_tab.reload()
        for tab in (self._log_tab, self._info_tab, self._usage_tab, self._plot_tab):
            tab.reload()

    def action_filter(self) -> None:
        self.remove_class("zoomed")
        self._filter_bar.open()

    def action_preset(self) -> None:
        self._filter_bar.next_preset()

    def action_columns(self) -> None:
        from slurmtui.tui.dialogs.columns import ColumnsDialog

        def switch(columns: dict[str, bool]) -> None:
            self.grid.switched_columns = columns
            self.grid.show_table()
            self.remember(columns=columns)

        self.app.push_screen(ColumnsDialog(self._table.sort, self.grid.switched_columns, switch), self._sort)

    def action_sort_next(self) -> None:
        self._sort_by_adjacent(1)

    def action_sort_previous(self) -> None:
        self._sort_by_adjacent(-1)

    def action_window(self) -> None:
        from slurmtui.tui.dialogs.questions import Ask

        def change(seconds: int | None) -> None:
            if seconds:
                self._monitor.set_window(seconds)
                self.remember(window=seconds)
                self._draw_bars()

        text = "How far back to list finished jobs, such as 12h, 7d or 8w."
        self.app.push_screen(Ask("Time window", text, parse_window), change)

    def action_pin(self) -> None:
        if (selection := self._selection) is None:
            return
        try:
            pinned = self._pins.toggle(selection.writer)
        except SlurmtuiError as error:
            toast(self, str(error), "warning")
            return
        count = f"{len(self._pins.jobs)} of {MOST_PINS}; {self._bars.key('pins')} shows them"
        toast(
            self, f"Pinned {selection.writer.ref} ({count})" if pinned else f"Unpinned {selection.writer.ref}"
        )

    def action_pins(self) -> None:
        from slurmtui.tui.logs.pinned import PinnedLogs

        if self._pins.jobs:
            self.app.clear_notifications()
            self.app.push_screen(PinnedLogs(self._monitor, self._feed, self._pins, self._transfers))
        else:
            toast(self, f"No log is pinned. Press {self._bars.key('pin')} on up to {MOST_PINS} jobs first.")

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

    def action_copy(self) -> None:
        if self.pane.has_focus_within and (path := self.pane.tab.path):
            texts, what = [path], path
        else:
            texts = [job.ref for job, _ in self._chosen]
            what = texts[0] if len(texts) == 1 else counted(len(texts), "job id")
        if texts:
            copy_with_toast(self, printable(" ".join(texts)), what)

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
        if selection := self._selection:
            selection = selection._replace(job=self._table.as_one_job(selection.job))
            self.run_worker(self._changes.fix(selection, self._monitor.explainer, self._submits.rerun))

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
            self._transfers.offer_workdir(cluster, job)
        elif folder and entry:
            destination = destination_for(self._transfers.download_dir, cluster, job, folder.path)
            self._transfers.start(cluster, folder.path_of(entry), destination)

    def action_pull(self) -> None:
        if job := self.grid.current:
            self._transfers.pull_when_finished(self._workspace.cluster(job.cluster), job)

    def remember(self, **preferences: object) -> None:
        """Changes preferences, and saves them in the background."""

        async def save() -> None:
            with warning_on_error(self):
                await self._preferences.save()

        self._preferences.change(**preferences)
        self.run_worker(save())

    @property
    def _chosen(self) -> "Chosen":
        return self._table.chosen(self.grid.current)

    def _sort(self, sort: Sort | None) -> None:
        if sort:
            self._table.sort = sort
            self.grid.rearrange(to_top=True)
            self.remember(sort=sort)

    def _sort_by_adjacent(self, step: int) -> None:
        keys = [None, *(column.key for column in self.grid.columns)]
        index = keys.index(self._table.sort.column) if self._table.sort.column in keys else 0
        self._sort(Sort().by(keys[(index + step) % len(keys)]))

    def _go_to(self, tab: Tab) -> None:
        self.pane.select(tab)
        self.set_focus(self.pane.body)
        self._follow_cursor()

    def _go_to_grid(self) -> None:
        self.remove_class("zoomed")
        self.set_focus(self.grid)
        self._draw_bars()

    def _land_on(self, result: SubmitResult) -> None:
        if self._table.filter:
            self._filter_bar.clear()
        self._go_to_grid()
        self.pane.select(self._log_tab)
        self.grid.land_on(result.cluster, result.job_id)
        self._follow_cursor()

    def _show_snapshots(self) -> None:
        self.grid.show_snapshots(self._feed.snapshots)
        self._follow_cursor()

    @property
    def _selection(self) -> Selection | None:
        if (job := self.grid.current) is None:
            return None
        array = self._table.array_at(job)
        compares = self.pane.tab is self._plot_tab and bool(self._table.marks)
        marked = [record for _, records in self._chosen for record in records] if compares else ()
        writer, records = (array.representative, array.in_order) if array else (job, ())
        unfiltered = array.whole.counts if array and array.whole is not array else None
        in_part = compares and bool(self._table.marks.arrays_in_part)
        since = {
            snapshot.cluster: time.time() - self._monitor.window
            for snapshot in self._feed.snapshots
            if snapshot.polled_at and not (snapshot.loading_history or snapshot.remembered)
        }
        cluster = self._workspace.cluster(job.cluster)
        return Selection(cluster, job, writer, records, marked, unfiltered, in_part, since)

    def _follow_cursor(self) -> None:
        if self._is_painted:
            self.pane.show_job(self._selection)
        self._causes.note_rows()
        self._draw_bars()

    def _tick(self) -> None:
        self.grid.repaint_what_changed()
        if self._monitor.transfers.transfers or self._bars.changes_with_time:
            self._draw_bars()

    def _draw_bars(self) -> None:
        bars, snapshots, window = (
            self._bars,
            self._feed.snapshots,
            f"last {format_span(self._monitor.window)}",
        )
        bars.show_clusters(snapshots, self.size.width)
        loading = any(snapshot.loading_history and not snapshot.error for snapshot in snapshots)
        ending = line(f"loading the {window}" if loading else window, "muted")
        zoomed_job = self.grid.current if self.has_class("zoomed") else None
        bars.show_tally(self._table, zoomed_job, self._filter_bar.preset, ending)
        if self._filter_bar.has_focus_within:
            hints = FILTER_HINTS
        else:
            hints = (
                self.pane.tab.hints
                if self.pane.has_focus_within
                else MARK_HINTS
                if self._table.marks
                else GRID_HINTS
            )
        if self.grid.current and self.grid.current.never_starts and not self._table.marks:
            hints = (("cure", "Fix"), *hints)
        bars.show_hints(hints, self.size.width)
        if not self.grid.rows:
            empty = views.why_empty(snapshots, bars.key("submit"), bars.key("add_cluster"), window)
            filtered = f"No job matches. Press {bars.key('back')} to show all."
            self.grid.show_placeholder(filtered if self._table.counts.total() else empty)
