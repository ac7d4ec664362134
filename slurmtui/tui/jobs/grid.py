"""The grid of every cluster's jobs."""

from collections.abc import Mapping, Sequence
from typing import ClassVar

from textual.binding import BindingType

from slurmtui.config.keys import Scope
from slurmtui.model.job import Job
from slurmtui.model.snapshot import Health, Snapshot
from slurmtui.services.jobs.marks import Marks
from slurmtui.services.jobs.run_row import RunRow
from slurmtui.services.jobs.table import JobTable
from slurmtui.tui.jobs.columns import Cells
from slurmtui.tui.keys import bindings
from slurmtui.tui.theme import Cell
from slurmtui.tui.toasts import toast
from slurmtui.tui.widgets.grid import Grid

# Columns are sized for the first block of rows and the blocks in view, so a long table costs no more.
_BLOCK = 64
# The grid keeps a few blank lines, so that the pane does not move with each job that comes or goes.
_SPARE_LINES, _MOST_SPARE_LINES = 2, 4
_TALLER_THAN_ANY_SCREEN = 500


class JobGrid(Grid[Job]):
    """The grid of jobs, with marks and runs that fold."""

    BINDINGS: ClassVar[list[BindingType]] = bindings(Scope.GRID)

    margin_width = 4

    def __init__(self, table: JobTable) -> None:
        super().__init__(lambda job: job.ref)
        self.table = table
        self.switched_columns: Mapping[str, bool] = {}
        self._cells = Cells(self.table)
        self._formatted: dict[int, tuple[Cell, ...]] = {}
        """The cells by row, as of the last change or tick, so that scrolling formats only the new rows."""
        self._on_run = False
        self._awaited: tuple[str, str, str] | None = None
        self._stays_at_top = True
        self._sized_for = range(0)
        self._most_lines = _TALLER_THAN_ANY_SCREEN

    @property
    def visible_jobs(self) -> list[Job]:
        """The rows on screen, without those that sum up several tasks."""
        rows = self.rows[self.scroll_offset.y : self.scroll_offset.y + self.page_height]
        return [row for row in rows if not self.table.tasks_at(row)]

    def show_snapshots(self, snapshots: Sequence[Snapshot]) -> None:
        self._cells.snapshots = {snapshot.cluster: snapshot for snapshot in snapshots}
        self.show_table()
        if self._stays_at_top:
            self.place_cursor(0)
            self._stays_at_top = (
                any(snapshot.health is Health.CONNECTING for snapshot in snapshots) or not self.rows
            )
        self._go_to_awaited()

    @property
    def forwarded(self) -> Sequence[tuple[Job, int]]:
        """The ports that are forwarded to this machine, each with its job."""
        return self._cells.forwarded

    def show_forwarded(self, ports: Sequence[tuple[Job, int]]) -> None:
        self._cells.forwarded = ports
        self.show_table()

    def show_table(self) -> None:
        """Shows the table's rows. The cursor stays on its job, or where it was if that is gone."""
        table, index = self.table, self.cursor
        if self.current and table.rows is not self.rows:
            found = table.index_of(self.current, self._on_run)
            index = index if found is None else found
        self._formatted.clear()
        self._sized_for = blocks = self._blocks_in_view(len(table.rows))
        sample = table.rows[:_BLOCK] + table.rows[blocks.start : blocks.stop]
        self.show_at(table.rows, self._cells.columns(sample, self.switched_columns, table.sort), index)

    def fit_columns_to_view(self) -> None:
        """Sizes the columns again if other rows have been scrolled into view."""
        if self.rows is self.table.rows and self._blocks_in_view(len(self.rows)) != self._sized_for:
            self.show_table()

    def fit_height(self, *, may_shrink: bool) -> None:
        """Gives the lines that a short table does not need to the pane."""
        needed = min(len(self.rows) + 1, _TALLER_THAN_ANY_SCREEN)
        if not self.rows:
            # Room for the text that says why there is none.
            lines = max(self._most_lines, 5)
        elif needed > self._most_lines or (may_shrink and self._most_lines > needed + _MOST_SPARE_LINES):
            lines = needed + _SPARE_LINES
        else:
            return
        if lines != self._most_lines:
            self.styles.max_height = self._most_lines = lines

    def _blocks_in_view(self, count: int) -> range:
        """Returns the indexes of the blocks in view, other than the first block."""
        top = max(0, min(self.scroll_offset.y, count - self.page_height))
        return range(max(_BLOCK, top - top % _BLOCK), ((top + self.page_height) // _BLOCK + 1) * _BLOCK)

    def rearrange(self, *, to_top: bool = False) -> None:
        self.table.arrange()
        self.show_table()
        if to_top:
            self.place_cursor(0)
        self._go_to_awaited()
        self.post_message(self.CursorMoved())

    def hold_cursor(self) -> None:
        """Stops keeping the cursor on the top row, as is done while the clusters load."""
        self._stays_at_top = self._stays_at_top and not self.rows

    def land_on(self, cluster: str, job_id: str, tag: str) -> None:
        """Moves the cursor to a job as soon as it is listed, unless the user moves it first."""
        self._awaited = (cluster, job_id, tag)
        self._go_to_awaited()

    def go_to_task(self, task: Job) -> bool:
        """Opens the task's run and moves the cursor to it. Returns whether it has a row."""
        if (run := self.table.run_of(task)) and not run.is_one_job:
            self.table.opened.add(run.key)
            self.rearrange()
        index = self.table.index_of(task, False)
        # For a task that has no row, that is the index of its run's.
        if index is None or self.table.tasks_at(self.rows[index]):
            return False
        self.move(index - self.cursor)
        return True

    def move(self, lines: int) -> None:
        self._awaited = None
        self.hold_cursor()
        super().move(lines)

    def cursor_placed(self) -> None:
        self._on_run = bool(self.current and self.table.run_at(self.current))

    def cells_at(self, index: int) -> tuple[Cell, ...]:
        if (cells := self._formatted.get(index)) is None:
            cells = self._formatted[index] = super().cells_at(index)
        return cells

    def repaint_what_changed(self) -> None:
        self._formatted.clear()
        super().repaint_what_changed()

    def on_resize(self) -> None:
        self._formatted.clear()

    def margin_text(self, row: Job) -> str:
        return self._cells.margin(row)

    @property
    def current_run(self) -> RunRow | None:
        """The run whose row, task or earlier attempt is under the cursor."""
        row = self.current
        return self.table.run_at(row) or self.table.run_above(row) if row else None

    def toggle_fold(self) -> bool:
        """Folds or unfolds the tasks of the row under the cursor, and returns whether it has any."""
        if run := self.current and self.table.tasks_at(self.current):
            self.table.opened ^= {run.key}
            self.rearrange()
        return bool(run)

    def action_unfold(self) -> None:
        if run := self.current and self.table.run_at(self.current):
            self.table.opened.add(run.key)
            self.rearrange()

    def action_fold(self) -> None:
        if run := self.current_run:
            self.table.opened.discard(run.key)
            self.rearrange()

    def action_attempts(self) -> None:
        table, run = self.table, self.current_run
        if not run or not run.earlier:
            toast(self, "No earlier attempt at this job is listed")
            return
        if not table.shows_attempts(run):
            table.opened.add(run.key)
            table.with_attempts.add(run.key)
        else:
            (table.opened if run.is_one_job else table.with_attempts).discard(run.key)
        self.rearrange()

    def action_mark(self) -> None:
        if row := self.current:
            self.table.mark(row, not self.table.is_marked(row))
            self.refresh()
            self.move(1)

    def action_mark_all(self) -> None:
        if self.table.marks:
            self.clear_marks()
        else:
            self.table.mark_all_that_match()
            self.refresh()
            self.move(0)

    def clear_marks(self) -> None:
        self.table.marks = Marks()
        self.refresh()
        self.move(0)

    def _go_to_awaited(self) -> None:
        if self._awaited and (index := self.table.index_of_job(*self._awaited)) is not None:
            self._awaited, self._stays_at_top = None, False
            self.place_cursor(index)
