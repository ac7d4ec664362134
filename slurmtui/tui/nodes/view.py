"""What is free on each cluster, or which nodes are down. It asks only while it is on show."""

from typing import ClassVar

from textual.app import ComposeResult
from textual.binding import BindingType
from textual.containers import VerticalScroll
from textual.content import Content
from textual.widgets import Static

from slurmtui.config.keys import Scope
from slurmtui.services.monitor import Monitor
from slurmtui.services.nodes import Survey, Surveyor
from slurmtui.services.table_feed import TableFeed
from slurmtui.tui.dialogs.pages import Page
from slurmtui.tui.keys import Hints, bindings, bindings_for
from slurmtui.tui.look import error_text
from slurmtui.tui.nodes import tables
from slurmtui.tui.nodes.tables import OutageRow, PartitionRow
from slurmtui.tui.transfers.desk import TransferDesk
from slurmtui.tui.views import SideView
from slurmtui.tui.widgets.grid import Grid


class NodesView(SideView):
    AUTO_FOCUS = "#partitions"
    BINDINGS: ClassVar[list[BindingType]] = [*bindings(Scope.NODES), *bindings_for("back", "open", "refresh")]
    DEFAULT_CSS = """
    NodesView {
        Grid { height: 1fr; }
        #clusters {
            height: auto; max-height: 35%; padding: 0 1;
            border-top: solid $foreground 20%; scrollbar-size-vertical: 1;
        }
    }
    """

    scope = Scope.NODES
    opened_by = "nodes_view"

    def __init__(self, monitor: Monitor, feed: TableFeed, transfers: TransferDesk) -> None:
        super().__init__(monitor, feed, transfers)
        self._surveyors: dict[str, Surveyor] = {}
        self._partitions: Grid[PartitionRow] = Grid(
            lambda row: f"{row.survey.cluster} {row.partition.name} {row.kind}", id="partitions"
        )
        self._outages: Grid[OutageRow] = Grid(lambda row: f"{row.survey.cluster} {row.outage.nodes[0]}")
        self._outages.display = False
        self._clusters = Static()
        self._shown_lines = Content()
        self._shown: list[Survey] = []

    @property
    def hints(self) -> Hints:
        other = "Partitions" if self._outages.display else "Nodes that are down"
        return (("back", "Back"), ("troubled_nodes", other), ("open", "Details"), ("refresh", "Refresh"))

    def compose(self) -> ComposeResult:
        yield from (self.bars.title, self.bars.problems, self._partitions, self._outages)
        yield VerticalScroll(self._clusters, id="clusters", can_focus=False)
        yield self.bars.hints

    def on_screen_resume(self) -> None:
        self.on_key()
        self.tick()

    def on_key(self) -> None:
        for surveyor in self._surveyors.values():
            surveyor.pace.notice_activity()

    on_grid_cursor_moved = on_key

    def tick(self) -> None:
        for cluster in self.monitor.workspace.clusters:
            if cluster.name not in self._surveyors:
                self._surveyors[cluster.name] = Surveyor(cluster)
            # Ticks also reach a view that lies just under another.
            if self.is_active and self._surveyors[cluster.name].is_due:
                self.run_worker(self._read(self._surveyors[cluster.name]))
        self._draw()

    async def _read(self, surveyor: Surveyor) -> None:
        await surveyor.read_if_due()
        self._draw()

    def _draw(self) -> None:
        surveys = [each.survey for each in self._surveyors.values()]
        if list(map(id, surveys)) != list(map(id, self._shown)):
            self._shown = surveys
            partitions, outages = tables.partition_rows(surveys), tables.outage_rows(surveys)
            self._partitions.show(partitions, tables.partition_columns(partitions))
            self._outages.show(outages, tables.outage_columns(outages))
        none = "No cluster has listed its nodes." if surveys else "There is no cluster yet."
        answered = ", ".join(each.cluster for each in surveys if each.room)
        self._partitions.show_placeholder(none)
        self._outages.show_placeholder(f"No node is down on {answered}." if answered else none)
        width = max(map(len, self._surveyors), default=0)
        lines = Content("\n").join(
            tables.cluster_line(each.survey, width, connected=each.cluster.connected)
            for each in self._surveyors.values()
        )
        if not lines.is_same(self._shown_lines):
            self._shown_lines = lines
            self._clusters.update(lines)
        self.draw_bars()

    def action_back(self) -> None:
        self.app.pop_screen()

    def action_refresh(self) -> None:
        super().action_refresh()
        for surveyor in self._surveyors.values():
            surveyor.hurry()
        self.tick()

    def action_troubled_nodes(self) -> None:
        self._outages.display, self._partitions.display = self._partitions.display, self._outages.display
        self.set_focus(self._outages if self._outages.display else self._partitions)
        self.draw_bars()

    def action_open(self) -> None:
        """A cluster's failure is told in full here too, since its line has only the title."""
        heading, parts = "Nodes", []
        if self._outages.display and (down := self._outages.current):
            heading, parts = f"Down on {down.survey.cluster}", [tables.outage_details(down)]
        elif self._partitions.display and (row := self._partitions.current):
            heading, parts = f"{row.partition.name} on {row.survey.cluster}", [tables.partition_details(row)]
        if parts := parts + [error_text(each.error) for each in self._shown if each.error]:
            self.app.push_screen(Page(heading, lambda: Content("\n\n").join(parts)))

    on_grid_activated = action_open
