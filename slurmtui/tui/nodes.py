"""What is free on each cluster, or which nodes are down. It asks only while it is on show."""

import time
from collections.abc import Callable, Sequence
from typing import ClassVar, NamedTuple, TypeVar

from rich.cells import cell_len
from textual.app import ComposeResult
from textual.binding import BindingType
from textual.containers import VerticalScroll
from textual.content import Content
from textual.widgets import Static

from slurmtui.base.text import counted, printable
from slurmtui.base.units import format_age, format_size, format_time
from slurmtui.config.keys import Scope
from slurmtui.model.nodes import Amount, FreeInPartition, NodeOutage
from slurmtui.services import nodes as report
from slurmtui.services.monitor import Monitor
from slurmtui.services.nodes import NodesPoller, NodesReport
from slurmtui.services.table_feed import TableFeed
from slurmtui.tui.dialogs.pages import Page
from slurmtui.tui.keys import Hints, bindings, bindings_for
from slurmtui.tui.theme import Cell, error_text, line
from slurmtui.tui.transfer_controller import TransferController
from slurmtui.tui.views import SideView
from slurmtui.tui.widgets.grid import Column, Grid

# The rows, columns and details of the Nodes view.

Row = TypeVar("Row")

_LONGEST_LIST = 4000


class PartitionRow(NamedTuple):
    survey: NodesReport
    partition: FreeInPartition
    kind: str | None
    first: bool
    """Each further type of GPU has a row of its own."""


class OutageRow(NamedTuple):
    survey: NodesReport
    outage: NodeOutage


def partition_rows(surveys: Sequence[NodesReport]) -> list[PartitionRow]:
    return [
        PartitionRow(survey, partition, kind, index == 0)
        for survey in surveys
        for partition in (survey.room.partitions if survey.room else ())
        for index, kind in enumerate(list(partition.gpus) or [None])
    ]


def outage_rows(surveys: Sequence[NodesReport]) -> list[OutageRow]:
    return [OutageRow(each, outage) for each in surveys if each.room for outage in each.room.outages]


def _fitted(
    title: str, cell: Callable[[Row], Cell], rows: Sequence[Row], *, least: int = 0, dropped: int = 0
) -> Column[Row]:
    """As wide as its cells. Figures stand to the right and are never cut; text may shrink to `least`."""
    width = max([len(title), *(cell_len(printable(cell(row)[0][:200])) for row in rows)])
    return Column(title, cell, min(least or width, width), width, right=not least, dropped=dropped)


def _free(row: PartitionRow, amount: Amount, text: str) -> Cell:
    return text, "plain" if amount.free and not row.survey.error else "muted"


def _gpus(row: PartitionRow) -> Cell:
    if row.kind is None:
        return "", "plain"
    amount = row.partition.gpus[row.kind]
    return report.format_gpus(row.kind, amount), "good" if amount.free and not row.survey.error else "muted"


def _most(it: FreeInPartition) -> str:
    most = [counted(it.most_cpus, "CPU"), format_size(it.most_memory)]
    most += [counted(it.most_gpus, "GPU")] if it.gpus else []
    return ", ".join(most) if it.most_cpus else ""


def partition_columns(rows: Sequence[PartitionRow]) -> list[Column[PartitionRow]]:
    def column(
        title: str, cell: Callable[[PartitionRow, FreeInPartition], Cell], least: int = 0, dropped: int = 0
    ) -> Column[PartitionRow]:
        def once(row: PartitionRow) -> Cell:
            return cell(row, row.partition) if row.first else ("", "plain")

        return _fitted(title, once, rows, least=least, dropped=dropped)

    return [
        column("Cluster", lambda row, _: (row.survey.cluster, "muted"), least=7),
        column(
            "Partition", lambda _, it: (report.partition_label(it), "warning" if it.closed else "plain"), 9
        ),
        column("Idle nodes", lambda row, it: _free(row, it.nodes, report.format_amount(it.nodes)), dropped=1),
        column("Down", lambda _, it: (str(it.unavailable or ""), "warning"), dropped=1),
        column("Free CPUs", lambda row, it: _free(row, it.cpus, report.format_amount(it.cpus))),
        column("Free memory", lambda row, it: _free(row, it.memory, report.format_memory(it.memory))),
        _fitted("Free GPUs", _gpus, rows, least=13),
        column("Time limit", lambda _, it: (report.format_limit(it), "muted"), dropped=2),
        column("Most free on one node", lambda _, it: (_most(it), "muted"), least=32, dropped=3),
    ]


def outage_columns(rows: Sequence[OutageRow]) -> list[Column[OutageRow]]:
    def age(row: OutageRow) -> Cell:
        return format_age(time.time() - row.outage.since) if row.outage.since else "", "muted"

    return [
        _fitted("Cluster", lambda row: (row.survey.cluster, "muted"), rows, least=7),
        _fitted("Nodes", lambda row: (row.outage.folded, "plain"), rows, least=10),
        _fitted("Count", lambda row: (str(len(row.outage.nodes)), "muted"), rows),
        _fitted("State", lambda row: (row.outage.state, "warning"), rows, least=8),
        _fitted("For", age, rows),
        _fitted("Why", lambda row: (row.outage.reason or "", "plain"), rows, least=24),
    ]


def _labelled(*fields: tuple[str, str]) -> Content:
    return Content("\n").join(line(f"{label:<13}", "muted") + line(text) for label, text in fields)


def partition_details(row: PartitionRow) -> Content:
    it = row.partition
    return _labelled(
        ("State", (it.closed or "up") + (", the default partition" if it.is_default else "")),
        ("Time limit", report.format_limit(it)),
        ("Nodes", f"{it.nodes.total:,}: {it.nodes.free:,} idle, {it.unavailable:,} down or reserved"),
        ("Free CPUs", report.format_amount(it.cpus)),
        ("Free memory", report.format_memory(it.memory)),
        *(("Free GPUs", report.format_gpus(*gpus)) for gpus in it.gpus.items()),
        ("On one node", f"at most {_most(it)}" if it.most_cpus else "nothing is free"),
    )


def outage_details(row: OutageRow) -> Content:
    it = row.outage
    facts = _labelled(
        ("State", it.state),
        ("Since", format_time(it.since) if it.since else "unknown"),
        ("Partitions", ", ".join(it.partitions)),
    )
    names = it.folded[:_LONGEST_LIST] + ("…" if it.folded[_LONGEST_LIST:] else "")
    return Content("\n\n").join([line(names, bold=True), line(it.reason or "No reason is given."), facts])


def cluster_line(survey: NodesReport, width: int, *, connected: bool) -> Content:
    """`width` is that of the longest name."""
    parts = []
    age = time.time() - survey.taken_at if survey.taken_at else 0
    if not survey.supported:
        parts.append(line(report.NOT_SUPPORTED, "muted"))
    elif survey.error:
        parts.append(line(survey.error.title, "bad"))
    elif not connected:
        parts.append(line("not connected", "warning"))
    elif survey.room is None:
        parts.append(line("asking…", "muted"))
    if survey.room:
        if down := sum(len(each.nodes) for each in survey.room.outages):
            parts.append(line(f"{counted(down, 'node')} down or reserved", "warning"))
        parts += [line(note, "warning") for note in survey.room.notes]
        parts += [] if survey.room.partitions else [line("no partition is visible to you", "warning")]
        parts += [line(survey.fair_share, "plain" if survey.shares else "muted")] if survey.fair_share else []
        if age >= 45 or survey.error or not connected:
            parts.append(line(f"{format_age(age)} old", "muted"))
    return line(f"{survey.cluster:<{width}}  ", bold=True) + line(" · ", "muted").join(parts)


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

    def __init__(self, monitor: Monitor, feed: TableFeed, transfers: TransferController) -> None:
        super().__init__(monitor, feed, transfers)
        self._pollers: dict[str, NodesPoller] = {}
        self._partitions: Grid[PartitionRow] = Grid(
            lambda row: f"{row.survey.cluster} {row.partition.name} {row.kind}", id="partitions"
        )
        self._outages: Grid[OutageRow] = Grid(lambda row: f"{row.survey.cluster} {row.outage.nodes[0]}")
        self._outages.display = False
        self._clusters = Static()
        self._shown_lines = Content()
        self._shown: list[NodesReport] = []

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
        for poller in self._pollers.values():
            poller.schedule.note_activity()

    on_grid_cursor_moved = on_key

    def tick(self) -> None:
        for cluster in self.monitor.workspace.clusters:
            if cluster.name not in self._pollers:
                self._pollers[cluster.name] = NodesPoller(cluster)
            # Ticks also reach a view that lies just under another.
            if self.is_active and self._pollers[cluster.name].is_due:
                self.run_worker(self._read(self._pollers[cluster.name]))
        self._draw()

    async def _read(self, poller: NodesPoller) -> None:
        await poller.read_if_due()
        self._draw()

    def _draw(self) -> None:
        surveys = [each.survey for each in self._pollers.values()]
        if list(map(id, surveys)) != list(map(id, self._shown)):
            self._shown = surveys
            partitions, outages = partition_rows(surveys), outage_rows(surveys)
            self._partitions.show(partitions, partition_columns(partitions))
            self._outages.show(outages, outage_columns(outages))
        none = "No cluster has listed its nodes." if surveys else "There is no cluster yet."
        answered = ", ".join(each.cluster for each in surveys if each.room)
        self._partitions.show_placeholder(none)
        self._outages.show_placeholder(f"No node is down on {answered}." if answered else none)
        width = max(map(len, self._pollers), default=0)
        lines = Content("\n").join(
            cluster_line(each.survey, width, connected=each.cluster.connected)
            for each in self._pollers.values()
        )
        if not lines.is_same(self._shown_lines):
            self._shown_lines = lines
            self._clusters.update(lines)
        self.draw_bars()

    def action_back(self) -> None:
        self.app.pop_screen()

    def action_refresh(self) -> None:
        super().action_refresh()
        for poller in self._pollers.values():
            poller.hurry()
        self.tick()

    def action_troubled_nodes(self) -> None:
        self._outages.display, self._partitions.display = self._partitions.display, self._outages.display
        self.set_focus(self._outages if self._outages.display else self._partitions)
        self.draw_bars()

    def action_open(self) -> None:
        """A cluster's failure is told in full here too, since its line has only the title."""
        heading, parts = "Nodes", []
        if self._outages.display and (down := self._outages.current):
            heading, parts = f"Down on {down.survey.cluster}", [outage_details(down)]
        elif self._partitions.display and (row := self._partitions.current):
            heading, parts = f"{row.partition.name} on {row.survey.cluster}", [partition_details(row)]
        if parts := parts + [error_text(each.error) for each in self._shown if each.error]:
            self.app.push_screen(Page(heading, lambda: Content("\n\n").join(parts)))

    on_grid_activated = action_open
