"""What the views beside the job grid share: the bars around them, kept true as time passes."""

from textual.screen import Screen

from slurmtui.config.keys import Scope
from slurmtui.services.monitor import Monitor
from slurmtui.services.table_feed import TableFeed
from slurmtui.tui.jobs.bars import Bars
from slurmtui.tui.keys import Hints
from slurmtui.tui.transfers.desk import TransferDesk


class SideView(Screen[None], inherit_bindings=False):
    scope: Scope
    opened_by: str
    """The action whose name is lit in the title."""

    def __init__(self, monitor: Monitor, feed: TableFeed, transfers: TransferDesk) -> None:
        super().__init__()
        self.monitor = monitor
        self.feed = feed
        self.transfers = transfers
        self.bars = Bars(monitor.workspace.config.keys, self.opened_by, transfers)

    @property
    def hints(self) -> Hints:
        return ()

    def on_mount(self) -> None:
        self.set_interval(0.5, lambda: self.tick() if self.is_active else None)

    def tick(self) -> None:
        self.draw_bars()

    def show_snapshots(self) -> None:
        self.draw_bars()

    def draw_bars(self) -> None:
        self.bars.show_clusters(self.feed.snapshots, self.size.width)
        self.bars.show_hints(self.hints, self.size.width)

    def on_screen_resume(self) -> None:
        self.show_snapshots()

    def on_resize(self) -> None:
        self.draw_bars()

    def on_descendant_focus(self) -> None:
        self.draw_bars()

    def action_refresh(self) -> None:
        self.monitor.refresh()
