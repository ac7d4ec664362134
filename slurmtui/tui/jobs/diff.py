"""The page that shows what differs between two jobs."""

from collections.abc import Sequence
from typing import ClassVar

from rich.cells import chop_cells
from rich.segment import Segment
from textual import work
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.geometry import Size
from textual.strip import Strip

from slurmtui.base.text import printable
from slurmtui.errors import SlurmtuiError
from slurmtui.services.jobs.lookup import ResolvedJob
from slurmtui.services.runs.diff import DiffLine, compare
from slurmtui.tui.dialogs.dialog import Dialog
from slurmtui.tui.theme import Tone
from slurmtui.tui.widgets.lines import LineView

_TONES: dict[str, Tone] = {
    "heading": "accent",
    "same": "muted",
    "removed": "bad",
    "added": "good",
    "place": "muted",
    "unknown": "warning",
}


class _DiffView(LineView):
    """The lines of a comparison. A long one is wrapped, as what differs may be at its end."""

    placeholder = "Comparing…"

    def __init__(self) -> None:
        super().__init__()
        self._lines: Sequence[DiffLine] = ()
        self._wrapped: list[DiffLine] = []

    def show(self, lines: Sequence[DiffLine]) -> None:
        self._lines = lines
        self.on_resize()

    def on_resize(self) -> None:
        width = max(20, self.scrollable_content_region.width - 1)
        self._wrapped = [
            DiffLine(kind, piece)
            for kind, text in self._lines
            for piece in chop_cells(printable(text.expandtabs()), width) or [""]
        ]
        self.virtual_size = Size(0, len(self._wrapped))
        self.refresh()

    def render_line(self, y: int) -> Strip:
        if not self._wrapped:
            return self.placeholder_line(y)
        index = y + self.scroll_offset.y
        kind, text = self._wrapped[index] if index < len(self._wrapped) else DiffLine("context", "")
        style = self.tone(_TONES.get(kind, "plain"))
        return Strip([Segment(f" {text}", style)]).adjust_cell_length(self.size.width, self.rich_style)


class DiffPage(Dialog[None]):
    """The comparison of two jobs, over the whole screen."""

    AUTO_FOCUS = "LineView"
    BINDINGS: ClassVar[list[BindingType]] = [Binding("q", "close")]
    DEFAULT_CSS = """
    DiffPage {
        #frame { width: 100%; height: 100%; padding: 0; }
        #body { height: 1fr; max-height: 100%; padding: 0; }
        LineView { height: 1fr; background: $surface; }
    }
    """
    heading = "What differs"
    hints = (("j k", "Scroll"), ("Esc", "Close"))

    def __init__(self, first: ResolvedJob, second: ResolvedJob) -> None:
        super().__init__()
        self._jobs = (first, second)
        self._view = _DiffView()

    def compose_body(self) -> ComposeResult:
        yield self._view

    @work
    async def on_mount(self) -> None:
        try:
            self._view.show(await compare(*self._jobs))
        except SlurmtuiError as error:
            self._view.show_placeholder(str(error))
