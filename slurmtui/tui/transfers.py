"""The Transfers view: the queue, with the details of the transfer under the cursor."""

from pathlib import Path
from typing import ClassVar

from textual.app import ComposeResult
from textual.binding import BindingType
from textual.containers import VerticalScroll
from textual.content import Content
from textual.widgets import Static

from slurmtui.base.text import counted, first_few
from slurmtui.base.units import format_duration, format_size
from slurmtui.config.keys import Scope
from slurmtui.services.monitor import Monitor
from slurmtui.services.table_feed import TableFeed
from slurmtui.services.transfer_queue import QueuedTransfer, TransferPhase
from slurmtui.tui.dialogs.pages import Page
from slurmtui.tui.dialogs.questions import Confirm
from slurmtui.tui.keys import Hints, bindings, bindings_for
from slurmtui.tui.theme import Cell, error_text, line
from slurmtui.tui.transfer_controller import TransferController
from slurmtui.tui.views import SideView
from slurmtui.tui.widgets.grid import Column, Grid

_GAUGE_CELLS = 10
_LISTED_BELOW, _LISTED_IN_FULL = 4, 500
_PHASE_CELLS: dict[TransferPhase, Cell] = {
    TransferPhase.QUEUED: ("○ Queued", "muted"),
    TransferPhase.OFFLINE: ("◌ Offline", "warning"),
    TransferPhase.DONE: ("✓ Done", "muted"),
    TransferPhase.INCOMPLETE: ("! Incomplete", "warning"),
    TransferPhase.FAILED: ("✗ Failed", "bad"),
    TransferPhase.CANCELLED: ("⊘ Cancelled", "muted"),
}


class TransfersView(SideView):
    """The view of queued, running and finished transfers."""

    AUTO_FOCUS = "Grid"
    BINDINGS: ClassVar[list[BindingType]] = [
        *bindings(Scope.TRANSFERS),
        *bindings_for("back", "open", "refresh"),
    ]
    DEFAULT_CSS = """
    TransfersView {
        Grid { height: 1fr; }
        #details { height: 9; padding: 0 1; border-top: solid $foreground 20%; scrollbar-size-vertical: 1; }
    }
    """

    scope = Scope.TRANSFERS
    opened_by = "transfers_view"
    _just_opened = True

    def __init__(self, monitor: Monitor, feed: TableFeed, transfers: TransferController) -> None:
        super().__init__(monitor, feed, transfers)
        self._queue = monitor.transfers
        self._grid: Grid[QueuedTransfer] = Grid(lambda transfer: str(id(transfer)))
        self._details = Static()
        self._shown = Content()

    @property
    def hints(self) -> Hints:
        return (
            *(("back", "Back"), ("cancel_transfer", "Cancel"), ("retry", "Retry"), ("open", "Details")),
            *(("clear_transfers", "Clear finished"), ("open_destination", "Open folder")),
        )

    def compose(self) -> ComposeResult:
        yield from (self.bars.title, self.bars.problems, self._grid)
        yield VerticalScroll(self._details, id="details", can_focus=False)
        yield self.bars.hints

    def on_screen_resume(self) -> None:
        self.tick()
        incomplete = (
            index
            for index, transfer in enumerate(self._grid.rows)
            if transfer.phase is TransferPhase.INCOMPLETE
        )
        if self._just_opened:
            self._just_opened = False
            self._grid.place_cursor(next(incomplete, 0))
            self.tick()

    def reset_cursor(self) -> None:
        """Makes the view open with the cursor on the newest incomplete transfer, or else on the newest."""
        self._just_opened = True

    def tick(self) -> None:
        key = self.bars.key
        self._grid.show_placeholder(
            f"No transfers. In the files, {key('download_files')} downloads and {key('upload')} uploads.\n"
            f"On a job, {key('pull')} pulls its results once it has ended."
        )
        self._grid.show(self._queue.transfers[::-1], _COLUMNS)
        details = _details(self._grid.current, _LISTED_BELOW) if self._grid.current else Content()
        if not details.is_same(self._shown):
            self._shown = details
            self._details.update(details)
        self.draw_bars()

    def on_grid_cursor_moved(self) -> None:
        self.tick()

    def action_back(self) -> None:
        self.app.pop_screen()

    def action_open(self) -> None:
        if transfer := self._grid.current:
            self.app.push_screen(Page(transfer.label, lambda: _details(transfer, _LISTED_IN_FULL)))

    on_grid_activated = action_open

    def action_cancel_transfer(self) -> None:
        if transfer := self._grid.current:
            self._queue.cancel(transfer)
            self.tick()

    def action_retry(self) -> None:
        def retry(overwrite: bool | None) -> None:
            if transfer in self._queue.transfers:
                self._queue.retry(transfer, overwrite=bool(overwrite))

        if (transfer := self._grid.current) is None:
            return
        if transfer.has_ended and transfer.report and (kept := transfer.report.kept):
            side = "local" if transfer.request.direction == "download" else "remote"
            text = "\n".join(
                [
                    "These files differ, and were not copied by slurmtui or were edited since:",
                    "",
                    *first_few(list(map(str, kept)), 8),
                ]
            )
            self.app.push_screen(
                Confirm(f"Replace {counted(len(kept), f'{side} file')}?", text, "Replace", "Keep"), retry
            )
        else:
            retry(False)
            self.tick()

    def action_clear_transfers(self) -> None:
        for transfer in [transfer for transfer in self._queue.transfers if transfer.has_ended]:
            self._queue.remove(transfer)
        self.tick()

    def action_open_destination(self) -> None:
        if transfer := self._grid.current:
            request = transfer.request
            self.transfers.open(
                Path(request.destination)
                if request.direction == "download"
                else Path(request.sources[0]).parent
            )


def _state(transfer: QueuedTransfer) -> Cell:
    report = transfer.report
    if transfer.phase is TransferPhase.AFTER_JOB:
        return f"○ After {transfer.request.after_job}", "muted"
    if transfer.phase is not TransferPhase.RUNNING:
        return _PHASE_CELLS[transfer.phase]
    if report is None or not report.total_bytes:
        return "● Listing", "good"
    part = min(1, report.done_bytes / report.total_bytes)
    filled = int(part * _GAUGE_CELLS)
    return f"{'▰' * filled}{'▱' * (_GAUGE_CELLS - filled)} {int(part * 100)}%", "good"


def _size(transfer: QueuedTransfer) -> Cell:
    return format_size(transfer.report.total_bytes) if transfer.report else "", "plain"


def _rate(transfer: QueuedTransfer) -> Cell:
    rate = transfer.report.rate if transfer.report and transfer.phase is TransferPhase.RUNNING else None
    return "" if rate is None else f"{format_size(rate)}/s", "muted"


def _left(transfer: QueuedTransfer) -> Cell:
    left = (
        transfer.report.seconds_left if transfer.report and transfer.phase is TransferPhase.RUNNING else None
    )
    return "" if left is None or left > 99 * 3600 else format_duration(left), "muted"


_COLUMNS: list[Column[QueuedTransfer]] = [
    Column("Cluster", lambda transfer: (transfer.cluster.name, "muted"), 7, 14, drop_order=1),
    Column(
        "What",
        lambda transfer: (
            f"{'↓' if transfer.request.direction == 'download' else '↑'} {transfer.label}",
            "plain",
        ),
        14,
        60,
    ),
    Column("State", _state, 15),
    Column("Size", _size, 9, right=True),
    Column("Rate", _rate, 11, right=True),
    Column("Left", _left, 8, right=True),
]


def _details(transfer: QueuedTransfer, listed: int) -> Content:
    request, report, cluster = transfer.request, transfer.report, f"{transfer.cluster.name}:"
    there, here = (cluster, "") if request.direction == "download" else ("", cluster)
    sources = (
        request.sources[0] if len(request.sources) == 1 else " ".join(first_few(list(request.sources), 3))
    )
    parts = [
        line("From  ", "muted")
        + line(f"{there}{request.workdir}: {sources}" if request.workdir else there + sources),
        line("To    ", "muted") + line(here + request.destination),
    ]
    if transfer.phase is TransferPhase.OFFLINE:
        elsewhere = transfer.cluster.config.files_host and transfer.cluster.connected
        awaited = transfer.cluster.name + ("'s files host" if elsewhere else "")
        parts.append(line(f"It resumes once {awaited} is connected.", "warning"))
    if transfer.error:
        parts.append(error_text(transfer.error))
    if report:
        parts.append(line(report.summary + ("" if transfer.has_ended else " so far")))
        warnings = [
            *report.problems[:listed],
            *(f"{path}: not overwritten, as it differs" for path in report.kept[:listed]),
        ]
        parts += (
            line(text, "warning")
            for text in first_few(warnings, listed, len(report.problems) + len(report.kept))
        )
        parts += (line(text, "muted") for text in first_few(report.notes, listed))
    return Content("\n").join(parts)
