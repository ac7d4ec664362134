"""The pinned logs, side by side."""

from typing import ClassVar

from textual.app import ComposeResult
from textual.binding import BindingType
from textual.containers import Container, Vertical
from textual.screen import Screen

from slurmtui.config.keys import Scope
from slurmtui.model.job import Job
from slurmtui.services.logs.live import Pins
from slurmtui.services.monitor import Monitor
from slurmtui.services.table_feed import TableFeed
from slurmtui.tui.keys import bindings_for
from slurmtui.tui.logs.tab import LogTab
from slurmtui.tui.pane import Selection
from slurmtui.tui.theme import STATE_LOOKS, line
from slurmtui.tui.transfer_controller import TransferController
from slurmtui.tui.views import Bars
from slurmtui.tui.widgets.bar import Bar


class Panel(Vertical):
    """One pinned log, under a heading with its job and state."""

    DEFAULT_CSS = """
    Panel > Bar { background: $foreground 8%; }
    Panel > Bar.current { background: $primary 30%; }
    Panel > LogTab { height: 1fr; }
    """

    def __init__(self, job: Job, transfers: TransferController) -> None:
        super().__init__()
        self.job = job
        self.tab = LogTab(transfers)
        self._heading = Bar()

    def compose(self) -> ComposeResult:
        yield from (self._heading, self.tab)

    def on_caption_changed(self) -> None:
        job = self.job
        state, tone = STATE_LOOKS[job.state]
        status = self.tab.caption[1] or state[2:].lower()
        self._heading.set_class(self.screen.focused is self.tab, "current")
        self._heading.show(
            line(state[:2], tone) + line(job.ref, bold=True) + line(f" {job.name}"), line(status, "muted")
        )

    on_descendant_focus = on_descendant_blur = on_caption_changed


class PinnedLogs(Screen[None], inherit_bindings=False):
    """The view that shows the pinned logs in a grid."""

    scope = Scope.LOG
    AUTO_FOCUS = "LogTab"
    BINDINGS: ClassVar[list[BindingType]] = bindings_for(
        "back", "pins", "pin", "next_pane", "zoom", "last_error", "refresh"
    )
    DEFAULT_CSS = """
    PinnedLogs {
        #panels { layout: grid; grid-gutter: 0 1; height: 1fr; }
        #panels.several { grid-size: 2; }
        Panel.wide { column-span: 2; }
    }
    """

    def __init__(self, monitor: Monitor, feed: TableFeed, pins: Pins, transfers: TransferController) -> None:
        super().__init__()
        self._monitor = monitor
        self._feed = feed
        self._pins = pins
        self._bars = Bars(monitor.workspace.config.keys, "jobs_view", transfers)
        self._panels = [Panel(job, transfers) for job in pins.jobs]
        self._box = Container(*self._panels, id="panels")
        self._zoomed = False

    @property
    def _current(self) -> Panel:
        return next((panel for panel in self._panels if panel.tab is self.focused), self._panels[0])

    def compose(self) -> ComposeResult:
        yield from (self._bars.title, self._bars.problems, self._box, self._bars.hints)

    def on_mount(self) -> None:
        self._arrange()
        self.set_interval(1, self._draw_bars)
        self.call_after_refresh(self.show_snapshots)

    def show_snapshots(self) -> None:
        self._pins.update(self._feed.snapshots)
        for panel, job in zip(self._panels, self._pins.jobs, strict=True):
            panel.job = job
            panel.tab.show_job(Selection(self._monitor.workspace.cluster(job.cluster), job, job))
            panel.on_caption_changed()
        self._draw_bars()

    def action_back(self) -> None:
        if self._current.tab.stop_searching():
            return
        if self._zoomed:
            self.action_zoom()
        else:
            self.dismiss()

    def action_pins(self) -> None:
        self.dismiss()

    async def action_pin(self) -> None:
        panel = self._current
        self._pins.toggle(panel.job)
        if not self._pins.jobs:
            self._panels.clear()
            self.dismiss()
            return
        self.action_next_pane()
        self._panels.remove(panel)
        self._arrange()
        await panel.remove()

    def action_next_pane(self) -> None:
        following = self._panels[(self._panels.index(self._current) + 1) % len(self._panels)]
        following.display = True
        self.set_focus(following.tab)
        self._arrange()

    def action_zoom(self) -> None:
        self._zoomed = not self._zoomed
        self._arrange()

    def action_last_error(self) -> None:
        self._current.tab.action_last_error()

    def action_refresh(self) -> None:
        self._monitor.refresh()
        for panel in self._panels:
            panel.tab.reload()

    def _arrange(self) -> None:
        shown = [self._current] if self._zoomed else self._panels
        self._box.set_class(len(shown) > 1, "several")
        for panel in self._panels:
            panel.display = panel in shown
            panel.set_class(len(shown) == 3 and panel is shown[-1], "wide")

    def _draw_bars(self) -> None:
        if self._panels:
            back, *others = (hint for hint in self._current.tab.hints if hint[0] != "pin")
            self._bars.show_clusters(self._feed.snapshots, self.size.width)
            self._bars.show_hints(
                (back, ("next_pane", "Next log"), ("pin", "Unpin"), *others), self.size.width
            )

    on_caption_changed = on_resize = on_descendant_focus = _draw_bars
