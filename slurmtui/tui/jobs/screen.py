"""The layout of the jobs view: the grid, the pane that follows its cursor, the filter and the bars."""

import asyncio
import time
from functools import cached_property
from typing import TYPE_CHECKING

from textual import events
from textual.app import ComposeResult
from textual.screen import Screen
from textual.widgets import Static

from slurmtui.base.units import format_span, parse_window
from slurmtui.config.keys import Scope
from slurmtui.model.columns import Sort
from slurmtui.services.monitor import Monitor
from slurmtui.services.preferences import SavedPreferences
from slurmtui.services.table_feed import TableFeed
from slurmtui.tui import views
from slurmtui.tui.jobs.filter_bar import FilterBar
from slurmtui.tui.jobs.grid import JobGrid
from slurmtui.tui.jobs.hints import grid_hints, mark_hints, pane_hints, row_hints
from slurmtui.tui.keys import Hints
from slurmtui.tui.pane import Pane, Selection
from slurmtui.tui.theme import line, paragraph
from slurmtui.tui.toasts import warning_on_error
from slurmtui.tui.transfer_controller import TransferController
from slurmtui.tui.views import FILTER_HINTS, Bars
from slurmtui.tui.widgets.grid import Grid

# The tabs are made when they are first opened, for a quick start.
if TYPE_CHECKING:
    from slurmtui.services.jobs.actions import Chosen
    from slurmtui.tui.files.listing import FilesTab
    from slurmtui.tui.jobs.info_tab import InfoTab
    from slurmtui.tui.logs.tab import LogTab
    from slurmtui.tui.plot.tab import PlotTab
    from slurmtui.tui.usage import UsageTab

# The pane follows once the cursor rests, so that holding a key down neither repaints it nor queues reads.
_DEBOUNCE_SECONDS = 0.06


class JobsScreen(Screen[None], inherit_bindings=False):
    """The jobs of every cluster, above a pane for the one under the cursor."""

    AUTO_FOCUS = "JobGrid"
    DEFAULT_CSS = """
    JobsScreen {
        overflow: hidden hidden;
        #banner { height: auto; padding: 0 1; background: $primary 20%; }
        JobGrid, Pane, Pane > .tab { height: 1fr; }
        &.zoomed JobGrid { display: none; }
    }
    """

    def __init__(
        self,
        monitor: Monitor,
        feed: TableFeed,
        transfers: TransferController,
        preferences: SavedPreferences,
        banner: str,
    ) -> None:
        super().__init__()
        self._monitor = monitor
        self._workspace = monitor.workspace
        self._preferences = preferences
        self._banner = banner
        self._feed = feed
        self._transfers = transfers
        self._table = feed.table
        self.grid = JobGrid(self._table)
        self._table.sort, self.grid.switched_columns = preferences.current.sort, preferences.current.columns
        self._bars = Bars(self._workspace.config.keys, "jobs_view", self._transfers)
        self._filter_bar = FilterBar(self._workspace.run_notes.of)
        self.pane = Pane(
            {
                "Log": lambda: self._log_tab,
                "Info": lambda: self._info_tab,
                "Files": lambda: self._files_tab,
                "Usage": lambda: self._usage_tab,
                "Plot": lambda: self._plot_tab,
            }
        )
        self._is_painted = False
        self._debounce: asyncio.TimerHandle | None = None

    @cached_property
    def _log_tab(self) -> "LogTab":
        from slurmtui.tui.logs.tab import LogTab

        return LogTab(self._transfers)

    @cached_property
    def _info_tab(self) -> "InfoTab":
        from slurmtui.tui.jobs.info_tab import InfoTab

        return InfoTab(self._workspace, self._monitor.explainer, self._bars.key("cure"))

    @cached_property
    def _files_tab(self) -> "FilesTab":
        from slurmtui.tui.files.listing import FilesTab

        return FilesTab()

    @cached_property
    def _usage_tab(self) -> "UsageTab":
        from slurmtui.tui.usage import UsageTab

        return UsageTab()

    @cached_property
    def _plot_tab(self) -> "PlotTab":
        from slurmtui.tui.plot.tab import PlotTab

        return PlotTab(self._workspace, self._table.tasks_beside)

    @property
    def scope(self) -> Scope:
        return self.pane.tab.scope if self.pane.has_focus_within else Scope.GRID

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

    def on_mount(self) -> None:
        self.set_interval(1, self._tick)
        self._show_snapshots()
        self._feed.listeners.append(lambda: self._show_snapshots() if self.is_running else None)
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
        self._go_to("Log")

    def action_last_error(self) -> None:
        self._go_to("Log")
        self._log_tab.action_last_error()

    def action_usage(self) -> None:
        self._go_to("Usage")

    def action_plot(self) -> None:
        self._go_to("Plot")

    def action_info(self) -> None:
        self._go_to("Info")

    def action_previous_tab(self) -> None:
        self.pane.step(-1)

    def action_next_tab(self) -> None:
        self.pane.step(1)

    def action_zoom(self) -> None:
        self.toggle_class("zoomed")
        self._go_to(self.pane.label)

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
            self._go_to(self.pane.label)
        else:
            self._go_to_grid()

    def action_refresh(self) -> None:
        self._bars.brief_problems = False
        self._monitor.refresh()
        for tab in self.pane.opened:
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

    def _go_to(self, label: str) -> None:
        self.pane.select(label)
        self.set_focus(self.pane.body)
        self._follow_cursor()

    def _go_to_grid(self) -> None:
        self.remove_class("zoomed")
        self.set_focus(self.grid)
        self._draw_bars()

    def _show_snapshots(self) -> None:
        self.grid.show_snapshots(self._feed.snapshots)
        self._follow_cursor()

    @property
    def _selection(self) -> Selection | None:
        if (job := self.grid.current) is None:
            return None
        run = self._table.tasks_at(job)
        compares = self.pane.label == "Plot" and bool(self._table.marks)
        marked = [record for _, records in self._chosen for record in records] if compares else ()
        writer, records = (run.representative, run.in_order) if run else (job, ())
        unfiltered = run.whole.counts if run and run.whole is not run else None
        in_part = compares and bool(self._table.marks.runs_in_part)
        since = {
            snapshot.cluster: time.time() - self._monitor.window
            for snapshot in self._feed.snapshots
            if snapshot.polled_at and not (snapshot.loading_history or snapshot.remembered)
        }
        cluster = self._workspace.cluster(job.cluster)
        return Selection(cluster, job, writer, records, marked, unfiltered, in_part, since)

    def _follow_cursor(self) -> None:
        self.grid.fit_columns_to_view()
        # Not with each letter of a filter.
        self.grid.fit_height(may_shrink=not self._filter_bar.has_focus_within)
        if self._is_painted:
            self.pane.show_job(self._selection)
            self._find_causes()
        self._draw_bars()

    def _find_causes(self) -> None:
        self._monitor.find_causes(self.grid.visible_jobs, self.grid.current)

    def _tick(self) -> None:
        self._find_causes()
        self.grid.fit_columns_to_view()
        self.grid.repaint_what_changed()
        if self._monitor.transfers.transfers or self._bars.changes_with_time:
            self._draw_bars()

    @property
    def _hints(self) -> Hints:
        if self._filter_bar.has_focus_within:
            return FILTER_HINTS
        job, has_marks = self.grid.current, bool(self._table.marks)
        row: Hints = ()
        # These need the scheduler, whose import would hold up the first rows.
        if job and not has_marks and self._is_painted:
            row = row_hints(job, self._workspace.cluster(job.cluster))
        if self.pane.has_focus_within:
            return pane_hints(self.pane.tab.hints, row)
        if has_marks:
            row = mark_hints(self._workspace.clusters)
        run = self._table.tasks_at(job) if job else None
        is_open = run.key in self._table.opened if run else None
        if (around := self.grid.current_run) and around.earlier:
            row = (*row[:2], ("attempts", "Attempts"), *row[2:])
        return grid_hints(row, has_marks=has_marks, is_open=is_open, width=self.size.width)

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
        bars.show_hints(self._hints, self.size.width)
        if not self.grid.rows:
            empty = views.why_empty(snapshots, bars.key("submit"), bars.key("add_cluster"), window)
            filtered = f"No job matches. Press {bars.key('back')} to show all."
            self.grid.show_placeholder(filtered if self._table.counts.total() else empty)
