"""The preview of the entry under the cursor, and the view that follows a text file as a log."""

import asyncio
import posixpath
from typing import ClassVar

from rich.segment import Segment
from textual import work
from textual.app import ComposeResult
from textual.binding import BindingType
from textual.geometry import Size
from textual.strip import Strip

from slurmtui.base.units import format_size
from slurmtui.config.keys import Scope
from slurmtui.errors import SlurmtuiError, Unreachable
from slurmtui.model.files import FileEntry
from slurmtui.model.job import Job, State
from slurmtui.services.browse.preview import MOST_BYTES, Line, Preview, read_preview
from slurmtui.services.cluster import Cluster
from slurmtui.services.monitor import Monitor
from slurmtui.services.table_feed import TableFeed
from slurmtui.services.transfers.requests import destination_for
from slurmtui.tui.keys import Hints, bindings_for
from slurmtui.tui.logs.lines import sgr_style
from slurmtui.tui.logs.tab import LogTab
from slurmtui.tui.pane import Selection
from slurmtui.tui.theme import keep_end, line
from slurmtui.tui.transfer_controller import TransferController
from slurmtui.tui.views import SideView
from slurmtui.tui.widgets.lines import LineView

# Waiting this long means that holding a key down reads nothing.
_DEBOUNCE_SECONDS = 0.06
_PAN_COLUMNS = 20
_FOR_JOBS_ONLY = ("stderr", "pick_log", "pin", "zoom")

Previewed = tuple[Cluster, str, FileEntry]


class PreviewPane(LineView):
    """Shows the beginning of a file or folder, and reads more as the user scrolls."""

    def __init__(self) -> None:
        super().__init__()
        self.source: Previewed | None = None
        self._lines: list[Line] = []
        self._requested_lines = self._left = 0
        self._has_more = self._offline = False

    def show(self, source: Previewed | None) -> None:
        before, self.source = self.source, source
        if source == before and not self._offline:
            return
        if not (source and before and source[:2] == before[:2]):
            self._requested_lines = self._left = 0
            self._draw([], "")
            self.scroll_to(y=0, animate=False, immediate=True, force=True)
        self._read(max(self._requested_lines, self.page_height))

    def pan(self, step: int) -> bool:
        """Scrolls sideways, and returns whether it moved."""
        visible = self._lines[self.scroll_offset.y :][: self.page_height]
        widest = max((self._strip(line).cell_length for line in visible), default=0)
        before = self._left
        self._left = max(0, min(before + step * _PAN_COLUMNS, widest - self.size.width + 2))
        self.refresh()
        return self._left != before

    def on_resize(self) -> None:
        self._read_ahead()

    def watch_scroll_y(self, old_value: float, new_value: float) -> None:
        super().watch_scroll_y(old_value, new_value)
        self._read_ahead()

    def render_line(self, y: int) -> Strip:
        index = self.scroll_offset.y + y
        if not self._lines:
            return self.placeholder_line(y)
        if index >= len(self._lines):
            return Strip([])
        text = self._strip(self._lines[index]).crop(self._left)
        return Strip([Segment("‹" if self._left else " ", self.tone("accent")), *text])

    def _strip(self, line: Line) -> Strip:
        plain = self.tone("plain")
        return Strip(
            Segment(text, self.tone(style) if isinstance(style, str) else plain + sgr_style(style))
            for text, style in line
            if text
        )

    def _read_ahead(self) -> None:
        needed = self.scroll_offset.y + self.page_height
        if self._has_more and needed >= len(self._lines) - 1 and needed >= self._requested_lines:
            self._read(needed * 4)

    @work(exclusive=True)
    async def _read(self, lines: int) -> None:
        self._requested_lines, self._has_more, self._offline = lines, False, False
        if self.source is None:
            return
        await asyncio.sleep(_DEBOUNCE_SECONDS)
        slow = self.set_timer(0.3, lambda: self.show_placeholder("Reading…"))
        try:
            preview, whole = await read_preview(*self.source, lines)
        except SlurmtuiError as error:
            self._offline = isinstance(error, Unreachable)
            self._draw(self._lines if self._offline else [], str(error))
        else:
            self._show(preview, whole, lines)
        finally:
            slow.stop()

    def _show(self, preview: Preview, whole: bool, requested_lines: int) -> None:
        self._has_more = not whole and len(preview.lines) > requested_lines
        ending: list[Line] = [[(f"… a preview ends after {format_size(MOST_BYTES)}", "muted")]]
        self._draw(
            preview.lines + (ending if not whole and not self._has_more else []), "There is no text to show."
        )

    def _draw(self, lines: list[Line], placeholder: str) -> None:
        self._lines, self.placeholder = lines, placeholder
        self.virtual_size = Size(0, len(lines))
        self.refresh()


class FileLog(LogTab):
    """A log widget for any file, without the actions that need a job."""

    BINDINGS: ClassVar[list[BindingType]] = []

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        return action not in (*_FOR_JOBS_ONLY, "save_log")


class FollowView(SideView):
    """The view that follows any text file, as `tail -f` does."""

    AUTO_FOCUS = "FileLog"
    BINDINGS: ClassVar[list[BindingType]] = bindings_for("back", "last_error", "refresh", "save_log")
    DEFAULT_CSS = "FollowView FileLog { height: 1fr; }"

    scope = Scope.LOG
    opened_by = "files_view"

    def __init__(
        self,
        monitor: Monitor,
        feed: TableFeed,
        transfers: TransferController,
        cluster: Cluster,
        path: str,
        job: Job | None,
    ) -> None:
        super().__init__(monitor, feed, transfers)
        self._cluster, self._path, self._job = cluster, path, job
        self._log = FileLog(transfers)

    @property
    def hints(self) -> Hints:
        return tuple(hint for hint in self._log.hints if hint[0] not in _FOR_JOBS_ONLY)

    def compose(self) -> ComposeResult:
        yield from (self.bars.title, self.bars.tally, self.bars.problems, self._log, self.bars.hints)

    def on_mount(self) -> None:
        # The file may still be growing, so the log is given a stand-in job that is running.
        name = posixpath.basename(self._path).replace("[", "(")
        writer = Job(
            cluster=self._cluster.name,
            id=name,
            name=name,
            state=State.RUNNING,
            stdout=self._path,
            stderr=self._path,
        )
        self._log.show_job(Selection(self._cluster, writer, writer))

    def draw_bars(self) -> None:
        super().draw_bars()
        state = self._log.caption[1]
        location = keep_end(f"{self._cluster.name}:{self._path}", self.size.width - len(state) - 4)
        self.bars.tally.show(line(location, bold=True), line(state, "muted"))

    def on_caption_changed(self) -> None:
        self.draw_bars()

    def action_back(self) -> None:
        if not self._log.stop_searching():
            self.dismiss()

    def action_last_error(self) -> None:
        self._log.action_last_error()

    def action_save_log(self) -> None:
        folder = destination_for(
            self.transfers.download_dir, self._cluster, self._job, posixpath.dirname(self._path)
        )
        self.transfers.start(self._cluster, self._path, folder)
