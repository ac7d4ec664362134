"""What the job uses of what it asked for. The work is imported when the tab is first shown."""

import time
from functools import cached_property
from typing import TYPE_CHECKING

from rich.segment import Segment
from textual.geometry import Size
from textual.strip import Strip
from textual.timer import Timer

from slurmtui.base.units import format_age
from slurmtui.config.keys import Scope
from slurmtui.tui.jobs.pane import CaptionChanged, Subject
from slurmtui.tui.keys import Hints
from slurmtui.tui.widgets.lines import LineView

if TYPE_CHECKING:
    from slurmtui.services.usage import Meter, Meters
    from slurmtui.tui.usage.lines import Line

# Also how long the cursor must rest on a job before it is asked about.
_TICK = 0.3


class UsageTab(LineView):
    label = "Usage"
    scope = Scope.JOBS
    hints: Hints = (("back", "Back"), ("zoom", "Zoom"), ("refresh", "Refresh"))
    placeholder = "What a job uses of what it asked for appears here."
    caption = ("", "")
    path: str | None = None

    _meter: "Meter | None" = None
    _timer: Timer | None = None
    _lines: tuple["Line", ...] = ()

    @cached_property
    def _meters(self) -> "Meters":
        from slurmtui.services.usage import Meters

        return Meters()

    def show_job(self, subject: Subject | None) -> None:
        meter = subject and self._meters.of(subject.cluster, subject.job, subject.records or [subject.job])
        if meter is not self._meter:
            self._meter = meter
            if self._timer:
                self._timer.stop()
            self._timer = self.set_interval(_TICK, self._tick) if meter else None
            self.scroll_to(y=0, animate=False, immediate=True)
            self.on_key()
        self._draw()

    def reload(self) -> None:
        if self._meter:
            self._meter.hurry()

    def on_key(self) -> None:
        if self._meter:
            self._meter.pace.notice_activity()

    def on_resize(self) -> None:
        self._draw()

    def _tick(self) -> None:
        # Another view covers the pane without telling its tab.
        if self._meter and self.screen.is_active:
            if self._meters.is_due(self._meter):
                self.run_worker(self._read(self._meter))
            self._write_caption()

    async def _read(self, meter: "Meter") -> None:
        await self._meters.read_if_due(meter)
        self._draw()

    def _draw(self) -> None:
        lines: tuple[Line, ...] = ()
        if self._meter:
            from slurmtui.tui.usage.lines import lay_out

            lines = tuple(lay_out(self._meter, self.scrollable_content_region.width - 1))
        if lines != self._lines:
            self._lines = lines
            self.virtual_size = Size(0, len(lines))
            self.refresh()
        self._write_caption()

    def _write_caption(self) -> None:
        caption = (self._meter.job.ref, _freshness(self._meter)) if self._meter else ("", "")
        if caption != self.caption:
            self.caption = caption
            self.post_message(CaptionChanged())

    def render_line(self, y: int) -> Strip:
        if not self._lines:
            return self.placeholder_line(y)
        index = y + self.scroll_offset.y
        parts = self._lines[index] if index < len(self._lines) else ()
        segments = [Segment(" ", self.rich_style), *(Segment(text, self.tone(tone)) for text, tone in parts)]
        return Strip(segments).adjust_cell_length(self.size.width, self.rich_style)


def _freshness(meter: "Meter") -> str:
    if not meter.unsettled:
        return ""
    if not meter.has_figures or meter.taken_at is None:
        return "" if meter.error else "asking" if meter.cluster.connected else "not connected"
    age = time.time() - meter.taken_at
    return "just measured" if age < 15 else f"{format_age(age // 5 * 5)} old"
