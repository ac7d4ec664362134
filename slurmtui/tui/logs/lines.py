"""Draws a live log, and follows its end until the user scrolls away."""

from functools import lru_cache

from rich.cells import cell_len
from rich.color import Color
from rich.segment import Segment
from rich.style import Style
from textual import events
from textual.strip import Strip

from slurmtui.services.logs.live import LiveLog
from slurmtui.services.logs.screen import Colour, LogRow, SgrState, StyledRun, highlighted
from slurmtui.services.logs.search import Search
from slurmtui.services.logs.window import Line, LogWindow, Viewport
from slurmtui.tui.pane import CaptionChanged
from slurmtui.tui.widgets.lines import LineView

_PAN_COLUMNS = 20
_WHEEL_LINES = 3
_MATCH = SgrState(16, 220)


class LogLines(LineView):
    """The visible lines of a log.

    It does its own scrolling, since only a part of the file is loaded and its length in lines is unknown.
    """

    DEFAULT_CSS = "LogLines { overflow-y: hidden; scrollbar-gutter: auto; }"

    def __init__(self) -> None:
        super().__init__()
        self.live: LiveLog | None = None
        self.search: Search | None = None
        self.match: int | None = None
        """The offset of the current match."""
        self.shown: list[Line] = []
        self._viewport = Viewport()
        self._left = 0
        self._match_is_new = False
        self.placeholder = self._why_empty()

    @property
    def window(self) -> LogWindow | None:
        return self.live.window if self.live else None

    @property
    def match_row(self) -> LogRow | None:
        """The row of the current match, or None if it is not loaded."""
        if (
            self.window
            and self.match is not None
            and self.window.screen.start <= self.match < self.window.screen.end
        ):
            return self.window.screen.rows[self.window.screen.index_at(self.match)]
        return None

    def show_log(self, live: LiveLog | None) -> None:
        self.live, self.match, self._left = live, None, 0
        self.redraw()

    def show_match(self, offset: int) -> None:
        self.match, self._match_is_new = offset, True
        self._viewport.put_anchor_on_line(self._viewport.height * 2 // 3)
        self._look_at(offset)

    def forget_match(self) -> None:
        if self.match is not None:
            self.match, self._left = None, 0
            self.redraw()

    def end_of(self, row: LogRow) -> int:
        """Returns the offset in the file at which a row ends."""
        assert self.window
        screen = self.window.screen
        index = screen.index_at(row.offset) + 1
        return screen.rows[index].offset if index < len(screen.rows) else screen.end

    def move(self, lines: int) -> None:
        # A step among the old rows would undo a jump whose rows are still on their way.
        if (window := self.window) and not window.is_jumping:
            anchor = self._viewport.moved(window.screen, window.anchor, lines)
            at_end = window.screen.end >= window.size and self._viewport.is_at_end(window.screen, anchor)
            following = window.anchor is None
            # Going up in a log that fits the view is no reason to stop following it.
            keeps_following = (lines > 0 and (at_end or following)) or (
                at_end and following and not window.screen.start
            )
            self._look_at(None if keeps_following else anchor)

    def action_top(self) -> None:
        self._left = 0
        if self.window and self.window.screen.start:
            self._viewport.put_anchor_on_line(0)
            self._look_at(0)
        else:
            super().action_top()

    def action_bottom(self) -> None:
        self._left = 0
        self._look_at(None)

    def action_follow(self) -> None:
        if window := self.window:
            self._look_at(self._viewport.moved(window.screen, None, 0) if window.anchor is None else None)

    def action_wrap(self) -> None:
        if self.window and self.window.anchor is not None and self.shown:
            self._viewport.put_anchor_on_line(0)
            self.window.look_at(self.shown[0].row.offset)
        self._viewport.wrap, self._left = not self._viewport.wrap, 0
        self.redraw()

    def action_pan_left(self) -> None:
        self._pan(self._left - _PAN_COLUMNS)

    def action_pan_right(self) -> None:
        self._pan(self._left + _PAN_COLUMNS)

    def on_mouse_scroll_up(self, event: events.MouseEvent) -> None:
        self.move(-_WHEEL_LINES)

    def on_mouse_scroll_down(self, event: events.MouseEvent) -> None:
        self.move(_WHEEL_LINES)

    def on_resize(self) -> None:
        self.redraw()

    def redraw(self) -> None:
        is_shorter = self.page_height < self._viewport.height
        self._viewport.width, self._viewport.height = max(2, self.size.width - 2), self.page_height
        # The pane shrinks as the grid fills, which must not hide the match.
        if is_shorter and self.window and self.match is not None and self.window.anchor == self.match:
            self._viewport.put_anchor_on_line(self._viewport.height * 2 // 3)
            self._match_is_new |= self._viewport.wrap
        if self._match_is_new and (row := self.match_row):
            self._match_is_new = False
            self._reveal_match_in(row)
        window = self.window
        self.shown = (
            self._viewport.lines(window.screen, window.anchor) if window and not window.is_jumping else []
        )
        self.placeholder = "" if any(line.row.runs for line in self.shown) else self._why_empty()
        if self.is_mounted:
            self.refresh()
            self.post_message(CaptionChanged())

    def render_line(self, y: int) -> Strip:
        if self.placeholder:
            return self.placeholder_line(y)
        base, width = self.tone("plain"), self._viewport.width
        if y >= len(self.shown):
            return Strip.blank(self.size.width, base)
        row, part = self.shown[y]
        parts = self._viewport.parts(self._runs_of(row))
        runs = parts[part] if part < len(parts) else ()
        text = Strip([Segment(text, base + sgr_style(sgr)) for text, sgr in runs])
        before = "▶" if row is self.match_row and not part else "‹" if self._left and runs else " "
        after = "›" if text.cell_length > self._left + width else " "
        edge = self.tone("accent")
        return Strip(
            [
                Segment(before, edge),
                *text.crop_extend(self._left, self._left + width, base),
                Segment(after, edge),
            ]
        )

    def _runs_of(self, row: LogRow) -> tuple[StyledRun, ...]:
        if self.search and self.match is not None:
            return highlighted(row.runs, self.search.spans_in(row.text), _MATCH)
        return row.runs

    def _reveal_match_in(self, row: LogRow) -> None:
        spans = self.search.spans_in(row.text) if self.search else []
        start, end = (cell_len(row.text[:index]) for index in (spans[0] if spans else (0, 0)))
        width = self._viewport.width
        if self._viewport.wrap:
            self._viewport.put_anchor_on_line(self._viewport.height * 2 // 3 - start // width)
        else:
            self._left = max(0, start - width // 2) if end > width else 0

    def _look_at(self, anchor: int | None) -> None:
        if self.live:
            self.live.look_at(anchor)
            self.redraw()

    def _pan(self, left: int) -> None:
        widest = max((cell_len(line.row.text) for line in self.shown), default=0)
        self._left = 0 if self._viewport.wrap else max(0, min(left, widest - self._viewport.width))
        self.refresh()

    def _why_empty(self) -> str:
        if self.live is None:
            return "A job's log appears here."
        if self.live.problem:
            return str(self.live.problem)
        if self.window is None or self.window.wants_more:
            return "Reading the log…"
        if self.window.size:
            return "There is no text in this part of the log."
        return "No output yet." if self.live.job.active else "The log is empty."


@lru_cache(maxsize=1024)
def sgr_style(sgr: SgrState) -> Style:
    """Returns the Rich style for the colours and attributes that ANSI escape codes have set."""
    attributes = Style.parse(" ".join(sgr.attributes)) if sgr.attributes else Style()
    return attributes + Style(color=_colour(sgr.foreground), bgcolor=_colour(sgr.background))


def _colour(colour: Colour) -> Color | None:
    if colour is None:
        return None
    return Color.from_ansi(colour) if isinstance(colour, int) else Color.from_rgb(*colour)
