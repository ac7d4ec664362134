"""Shows the beginning of the entry under the cursor, and more of it as the person scrolls."""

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

# So that holding a key down reads nothing.
_SETTLE_SECONDS = 0.06
_PAN_COLUMNS = 20

Previewed = tuple[Cluster, str, FileEntry]


class PreviewPane(LineView):
    def __init__(self) -> None:
        super().__init__()
        self.subject: Previewed | None = None
        self._lines: list[Line] = []
        self._asked_for = self._left = 0
        self._has_more = self._offline = False

    def show(self, subject: Previewed | None) -> None:
        before, self.subject = self.subject, subject
        if subject == before and not self._offline:
            return
        if not (subject and before and subject[:2] == before[:2]):
            self._asked_for = self._left = 0
            self._draw([], "")
            self.scroll_to(y=0, animate=False, immediate=True, force=True)
        self._read(max(self._asked_for, self.page_height))

    def pan(self, step: int) -> bool:
        """Returns whether it moved."""
        on_show = self._lines[self.scroll_offset.y :][: self.page_height]
        widest = max((self._strip(line).cell_length for line in on_show), default=0)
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
            Segment(text, self.tone(look) if isinstance(look, str) else plain + sgr_style(look))
            for text, look in line
            if text
        )

    def _read_ahead(self) -> None:
        needed = self.scroll_offset.y + self.page_height
        if self._has_more and needed >= len(self._lines) - 1 and needed >= self._asked_for:
            self._read(needed * 4)

    @work(exclusive=True)
    async def _read(self, lines: int) -> None:
        self._asked_for, self._has_more, self._offline = lines, False, False
        if self.subject is None:
            return
        await asyncio.sleep(_SETTLE_SECONDS)
        slow = self.set_timer(0.3, lambda: self.show_placeholder("Reading…"))
        try:
            preview, whole = await read_preview(*self.subject, lines)
        except SlurmtuiError as error:
            self._offline = isinstance(error, Unreachable)
            self._draw(self._lines if self._offline else [], str(error))
        else:
            self._show(preview, whole, lines)
        finally:
            slow.stop()

    def _show(self, preview: Preview, whole: bool, requested_resources: int) -> None:
        self._has_more = not whole and len(preview.lines) > requested_resources
        ending: list[Line] = [[(f"… a preview ends after {format_size(MOST_BYTES)}", "muted")]]
        self._draw(
            preview.lines + (ending if not whole and not self._has_more else []), "There is no text to show."
        )

    def _draw(self, lines: list[Line], placeholder: str) -> None:
        self._lines, self.placeholder = lines, placeholder
        self.virtual_size = Size(0, len(lines))
        self.refresh()


# Any text file, followed as a log.

_FOR_JOBS_ONLY = ("stderr", "pick_log", "pin", "zoom")


class FileLog(LogTab):
    BINDINGS: ClassVar[list[BindingType]] = []

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        return action not in (*_FOR_JOBS_ONLY, "save_log")


class FollowView(SideView):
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
        # The writer is unknown and may be at work, so to the log it is a job that runs.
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
        place = keep_end(f"{self._cluster.name}:{self._path}", self.size.width - len(state) - 4)
        self.bars.tally.show(line(place, bold=True), line(state, "muted"))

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
