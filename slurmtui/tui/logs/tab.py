"""Draws a live log, and follows its end until the person scrolls away."""

from functools import lru_cache
from typing import ClassVar

from rich.color import Color
from rich.segment import Segment
from rich.style import Style
from textual import work
from textual.binding import BindingType
from textual.geometry import Size
from textual.strip import Strip

from slurmtui.errors import NotFound
from slurmtui.model.keys import Scope
from slurmtui.model.pen import Colour, Pen
from slurmtui.model.units import format_size
from slurmtui.services.logs.live import LiveLog
from slurmtui.tui.jobs.pane import CaptionChanged, Subject
from slurmtui.tui.keys import bindings
from slurmtui.tui.widgets.lines import LineView

_PAN_COLUMNS = 20


class LogTab(LineView):
    BINDINGS: ClassVar[list[BindingType]] = bindings(Scope.LOG)

    label = "Log"
    scope = Scope.LOG
    hints: tuple[tuple[str, str], ...] = (
        ("back", "Back"),
        ("follow", "Follow"),
        ("stderr", "Stderr"),
        ("zoom", "Zoom"),
    )

    def __init__(self) -> None:
        super().__init__()
        self.following = True
        self._subject: Subject | None = None
        self._live: LiveLog | None = None
        self._dropped_lines = 0
        self._redraw()

    @property
    def caption(self) -> tuple[str, str]:
        live = self._live
        if live is None or live.file is None:
            return "", ""
        words = ["stderr"] if live.stderr else []
        if live.file.guess:
            words.append("a guess")
        if live.restarted:
            words.append("began again")
        if self.scroll_y == 0 and live.earlier_bytes + live.screen.dropped_lines:
            words.append(
                f"{format_size(live.earlier_bytes)} before this" if live.earlier_bytes else "tail only"
            )
        if live.problem and live.screen.height:
            words.append("file is gone" if isinstance(live.problem, NotFound) else "not updating")
        elif live.job.active and not live.problem:
            words.append("following" if self.following else "paused")
        return live.file.path.removeprefix(f"{live.job.workdir}/"), " · ".join(words)

    @property
    def path(self) -> str | None:
        return self._live.file.path if self._live and self._live.file else None

    def show_job(self, subject: Subject | None) -> None:
        self._subject = subject
        shown = self._live.job if self._live else None
        if (
            subject
            and self._live
            and shown
            and (shown.ref, shown.workdir) == (subject.writer.ref, subject.writer.workdir)
        ):
            self._live.update_job(subject.writer)
        elif subject or shown:
            self._open(stderr=False)

    def action_stderr(self) -> None:
        self._open(stderr=not (self._live and self._live.stderr))

    def action_follow(self) -> None:
        self.following = not self.following
        self._redraw()

    def action_pan_left(self) -> None:
        self.scroll_to(x=self.scroll_x - _PAN_COLUMNS, animate=False, force=True)

    def action_pan_right(self) -> None:
        self.scroll_to(x=self.scroll_x + _PAN_COLUMNS, animate=False, force=True)

    def on_resize(self) -> None:
        self._redraw()

    def watch_scroll_y(self, old_value: float, new_value: float) -> None:
        super().watch_scroll_y(old_value, new_value)
        if new_value != old_value and self.display and self.size.height:
            at_end = new_value >= self.max_scroll_y
            self.following = at_end if new_value > old_value or not at_end else self.following
            self.post_message(CaptionChanged())

    def render_line(self, y: int) -> Strip:
        screen = self._live.screen if self._live else None
        if screen is None or not screen.height:
            return self.placeholder_line(y)
        x, top = self.scroll_offset
        runs = screen.lines[top + y] if top + y < screen.height else []
        base = self.tone("plain")
        strip = Strip([Segment(" ", base), *(Segment(text, base + _style(pen)) for text, pen in runs)])
        return strip.crop_extend(x, x + self.size.width, base)

    def _open(self, *, stderr: bool) -> None:
        self.workers.cancel_node(self)
        subject = self._subject
        self._live = (
            LiveLog(subject.cluster, subject.writer, self._redraw, stderr=stderr) if subject else None
        )
        self._dropped_lines = 0
        self.scroll_to(0, 0, animate=False, immediate=True, force=True)
        self.following = True
        self._redraw()
        if self._live:
            self._read(self._live)

    @work
    async def _read(self, live: LiveLog) -> None:
        await live.run()

    def _redraw(self) -> None:
        live = self._live
        if live is None:
            self.placeholder = "A job's log appears here."
        elif live.loading:
            self.placeholder = "Reading the log…"
        else:
            self.placeholder = str(
                live.problem or ("No output yet." if live.job.active else "The log is empty.")
            )
        if not self.is_mounted:
            return
        following, top = self.following, self.scroll_y
        self.virtual_size = Size(live.screen.width + 2, live.screen.height) if live else Size(0, 0)
        if live:
            # A paused view stays on its lines as older ones are let go.
            top -= max(0, live.screen.dropped_lines - self._dropped_lines)
            self._dropped_lines = live.screen.dropped_lines
        self.scroll_to(y=self.max_scroll_y if following else top, animate=False, immediate=True, force=True)
        self.following = following
        self.refresh()
        self.post_message(CaptionChanged())


@lru_cache(maxsize=1024)
def _style(pen: Pen) -> Style:
    attributes = Style.parse(" ".join(pen.attributes)) if pen.attributes else Style()
    return attributes + Style(color=_colour(pen.foreground), bgcolor=_colour(pen.background))


def _colour(colour: Colour) -> Color | None:
    if colour is None:
        return None
    return Color.from_ansi(colour) if isinstance(colour, int) else Color.from_rgb(*colour)
