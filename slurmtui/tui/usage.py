"""The Usage tab: what a job uses of what it asked for."""

import textwrap
import time
from collections.abc import Iterator
from functools import cached_property

from rich.segment import Segment
from textual.geometry import Size
from textual.strip import Strip
from textual.timer import Timer

from slurmtui.base.text import printable
from slurmtui.base.units import format_age
from slurmtui.config.keys import Scope
from slurmtui.services.usage import UNKNOWN, Gauge, UsagePoller, UsagePollers
from slurmtui.tui.keys import Hints
from slurmtui.tui.pane import CaptionChanged, Selection
from slurmtui.tui.theme import Tone
from slurmtui.tui.widgets.lines import LineView

# This is also how long the cursor must rest on a job before its usage is read.
_TICK = 0.3
Line = list[tuple[str, Tone]]

_LABEL_WIDTH = 8
_NEAR_THE_LIMIT = 0.9
_LEAST_CELLS, _MOST_CELLS = 8, 30


class UsageTab(LineView):
    """The tab with gauges of the job's time, CPU, memory and GPU use."""

    scope = Scope.JOBS
    hints: Hints = (("back", "Back"), ("zoom", "Zoom"), ("refresh", "Refresh"))
    placeholder = "A job's CPU, memory and GPU use appears here."
    caption = ("", "")
    path: str | None = None

    _poller: UsagePoller | None = None
    _timer: Timer | None = None
    _lines: tuple[Line, ...] = ()

    @cached_property
    def _pollers(self) -> UsagePollers:
        return UsagePollers()

    def show_job(self, selection: Selection | None) -> None:
        poller = selection and self._pollers.of(
            selection.cluster, selection.job, selection.records_on_cluster or [selection.job]
        )
        if poller is not self._poller:
            self._poller = poller
            if self._timer:
                self._timer.stop()
            self._timer = self.set_interval(_TICK, self._tick) if poller else None
            self.scroll_to(y=0, animate=False, immediate=True)
            self.on_key()
        self._draw()

    def reload(self) -> None:
        if self._poller:
            self._poller.hurry()

    def on_key(self) -> None:
        if self._poller:
            self._poller.schedule.note_activity()

    def on_resize(self) -> None:
        self._draw()

    def _tick(self) -> None:
        # Another view covers the pane without telling its tab.
        if self._poller and self.screen.is_active:
            if self._pollers.is_due(self._poller):
                self.run_worker(self._read(self._poller))
            self._write_caption()

    async def _read(self, poller: UsagePoller) -> None:
        await self._pollers.read_if_due(poller)
        self._draw()

    def _draw(self) -> None:
        lines: tuple[Line, ...] = ()
        if self._poller:
            lines = tuple(lay_out(self._poller, self.scrollable_content_region.width - 1))
        if lines != self._lines:
            self._lines = lines
            self.virtual_size = Size(0, len(lines))
            self.refresh()
        self._write_caption()

    def _write_caption(self) -> None:
        caption = (self._poller.job.ref, _freshness(self._poller)) if self._poller else ("", "")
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


def _freshness(poller: UsagePoller) -> str:
    if not poller.not_final:
        return ""
    if not poller.has_figures or poller.taken_at is None:
        return "" if poller.error else "asking" if poller.cluster.connected else "not connected"
    age = time.time() - poller.taken_at
    return "just measured" if age < 15 else f"{format_age(age // 5 * 5)} old"


def lay_out(poller: UsagePoller, width: int) -> list[Line]:
    """Returns the usage report as lines of coloured text."""
    report = poller.report
    lines = list(_wrapped(report.heading, "muted", width))
    # Until the first answer only the time is known, and the rest is not yet unknown.
    gauges = report.gauges if poller.has_figures or poller.error else report.gauges[:1]
    percent = max((len(gauge.percent) for gauge in gauges), default=0)
    percent = percent and max(percent, len("100%"))
    # By the width alone, so that the bars keep their length as the figures change.
    cells = max(_LEAST_CELLS, min(_MOST_CELLS, width - 60 - percent)) if percent else 0
    indent = _LABEL_WIDTH + (cells + percent + 3 if percent else 0)
    for gauge in gauges:
        head: Line = [(gauge.label.ljust(_LABEL_WIDTH), "muted")]
        if percent:
            head += [*_bar(gauge, cells), (f" {gauge.percent:>{percent}}  ", "plain")]
        tone: Tone = "muted" if gauge.text.startswith(UNKNOWN) else "plain"
        for text in _wrapped(gauge.text, tone, width - indent):
            lines.append(head + text)
            head = [(" " * indent, "plain")]
    lines += _wrapped(report.advice, "accent", width)
    if poller.error:
        lines += _wrapped(f"{poller.error.title}. {poller.error.hint}", "warning", width)
    for note in report.notes:
        lines += _wrapped(note, "muted", width)
    return lines


def _bar(gauge: Gauge, cells: int) -> Line:
    """Returns a gauge's bar. An unknown value gets none, since an empty bar would read as nothing used."""
    if gauge.parts is None:
        return [(" " * cells, "plain")]
    low, high = (round(min(1, part) * cells) for part in gauge.parts)
    tone: Tone = "warning" if gauge.is_limit and gauge.parts[1] >= _NEAR_THE_LIMIT else "accent"
    return [("▰" * low + "▱" * (high - low), tone), ("▱" * (cells - high), "muted")]


def _wrapped(text: str, tone: Tone, width: int) -> Iterator[Line]:
    return ([(piece, tone)] for piece in textwrap.wrap(printable(text), max(10, width)))
