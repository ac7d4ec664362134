"""The Nodes view: what is free on each cluster, or which nodes are down."""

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
from slurmtui.model.nodes import Amount, FreeInPartition, FreeResources, NodeOutage
from slurmtui.services.monitor import Monitor
from slurmtui.services.nodes import (
    NOT_SUPPORTED,
    Device,
    NodesPoller,
    NodesReport,
    devices,
    format_amount,
    format_gpus,
    format_limit,
    format_memory,
    partition_label,
)
from slurmtui.services.table_feed import TableFeed
from slurmtui.tui.dialogs.pages import Page
from slurmtui.tui.keys import Hints, bindings, bindings_for
from slurmtui.tui.theme import Cell, error_text, line
from slurmtui.tui.transfer_controller import TransferController
from slurmtui.tui.views import SideView
from slurmtui.tui.widgets.grid import Column, Grid

Row = TypeVar("Row")

_LONGEST_LIST = 4000


class PartitionRow(NamedTuple):
    """A row of the partitions table: one partition, and one of its GPU types (`kind`)."""

    report: NodesReport
    partition: FreeInPartition
    kind: str | None
    first: bool
    """Whether it is the partition's first row. Each further type of GPU has a row of its own."""


class OutageRow(NamedTuple):
    """A row of the table of nodes that are down."""

    report: NodesReport
    outage: NodeOutage


class DeviceRow(NamedTuple):
    """A row of the table of boxes: the CPUs of one, which come `first`, or one of its GPUs."""

    report: NodesReport
    device: Device
    first: bool


def device_rows(reports: Sequence[NodesReport]) -> list[DeviceRow]:
    return [
        DeviceRow(report, device, index == 0)
        for report in reports
        if report.free and report.free.box
        for index, device in enumerate(devices(report.free.box))
    ]


def partition_rows(reports: Sequence[NodesReport]) -> list[PartitionRow]:
    return [
        PartitionRow(report, partition, kind, index == 0)
        for report in reports
        for partition in (report.free.partitions if report.free else ())
        for index, kind in enumerate(list(partition.gpus) or [None])
    ]


def outage_rows(reports: Sequence[NodesReport]) -> list[OutageRow]:
    return [OutageRow(report, outage) for report in reports if report.free for outage in report.free.outages]


def _fitted(
    title: str, cell: Callable[[Row], Cell], rows: Sequence[Row], *, least: int = 0, drop_order: int = 0
) -> Column[Row]:
    """Returns a column as wide as its cells.

    Numbers are right-aligned and never cut; text may shrink to `least`.
    """
    width = max([len(title), *(cell_len(printable(cell(row)[0][:200])) for row in rows)])
    return Column(title, cell, min(least or width, width), width, right=not least, drop_order=drop_order)


def _free(row: PartitionRow, amount: Amount, text: str) -> Cell:
    return text, "plain" if amount.free and not row.report.error else "muted"


def _gpus(row: PartitionRow) -> Cell:
    if row.kind is None:
        return "", "plain"
    amount = row.partition.gpus[row.kind]
    return format_gpus(row.kind, amount), "good" if amount.free and not row.report.error else "muted"


def _most_free(partition: FreeInPartition) -> str:
    most = [counted(partition.most_cpus, "CPU"), format_size(partition.most_memory)]
    most += [counted(partition.most_gpus, "GPU")] if partition.gpus else []
    return ", ".join(most) if partition.most_cpus else ""


def partition_columns(rows: Sequence[PartitionRow]) -> list[Column[PartitionRow]]:
    def column(
        title: str, cell: Callable[[PartitionRow, FreeInPartition], Cell], least: int = 0, drop_order: int = 0
    ) -> Column[PartitionRow]:
        def once(row: PartitionRow) -> Cell:
            return cell(row, row.partition) if row.first else ("", "plain")

        return _fitted(title, once, rows, least=least, drop_order=drop_order)

    return [
        column("Cluster", lambda row, _: (row.report.cluster, "muted"), least=7),
        column(
            "Partition", lambda _, free: (partition_label(free), "warning" if free.closed else "plain"), 9
        ),
        column(
            "Idle nodes", lambda row, free: _free(row, free.nodes, format_amount(free.nodes)), drop_order=1
        ),
        column("Down", lambda _, free: (str(free.unavailable or ""), "warning"), drop_order=1),
        column("Free CPUs", lambda row, free: _free(row, free.cpus, format_amount(free.cpus))),
        column("Free memory", lambda row, free: _free(row, free.memory, format_memory(free.memory))),
        _fitted("Free GPUs", _gpus, rows, least=13),
        column("Time limit", lambda _, free: (format_limit(free), "muted"), drop_order=2),
        column("Most free on one node", lambda _, free: (_most_free(free), "muted"), least=32, drop_order=3),
    ]


def outage_columns(rows: Sequence[OutageRow]) -> list[Column[OutageRow]]:
    def age(row: OutageRow) -> Cell:
        return format_age(time.time() - row.outage.since) if row.outage.since else "", "muted"

    return [
        _fitted("Cluster", lambda row: (row.report.cluster, "muted"), rows, least=7),
        _fitted("Nodes", lambda row: (row.outage.folded, "plain"), rows, least=10),
        _fitted("Count", lambda row: (str(len(row.outage.nodes)), "muted"), rows),
        _fitted("State", lambda row: (row.outage.state, "warning"), rows, least=8),
        _fitted("For", age, rows),
        _fitted("Why", lambda row: (row.outage.reason or "", "plain"), rows, least=24),
    ]


def device_columns(rows: Sequence[DeviceRow]) -> list[Column[DeviceRow]]:
    def users(row: DeviceRow) -> Cell:
        return row.device.users, "muted" if row.report.error else "good" if row.device.is_free else "plain"

    return [
        _fitted("Box", lambda row: (row.report.cluster if row.first else "", "muted"), rows, least=7),
        _fitted("Device", lambda row: (row.device.label, "plain"), rows, least=9),
        _fitted("Model", lambda row: (row.device.model, "muted"), rows, least=10, drop_order=1),
        _fitted("Load", lambda row: (row.device.load, "plain"), rows),
        _fitted("Free memory", lambda row: (row.device.memory, "plain"), rows),
        _fitted("Used by", users, rows, least=20),
    ]


def _labelled(*fields: tuple[str, str]) -> Content:
    return Content("\n").join(line(f"{label:<13}", "muted") + line(text) for label, text in fields)


def partition_details(row: PartitionRow) -> Content:
    free = row.partition
    return _labelled(
        ("State", (free.closed or "up") + (", the default partition" if free.is_default else "")),
        ("Time limit", format_limit(free)),
        ("Nodes", f"{free.nodes.total:,}: {free.nodes.free:,} idle, {free.unavailable:,} down or reserved"),
        ("Free CPUs", format_amount(free.cpus)),
        ("Free memory", format_memory(free.memory)),
        *(("Free GPUs", format_gpus(*gpus)) for gpus in free.gpus.items()),
        ("On one node", f"at most {_most_free(free)}" if free.most_cpus else "nothing is free"),
    )


def device_details(device: Device) -> Content:
    fields = {
        "Model": device.model,
        "Load": device.load,
        "Free memory": device.memory,
        "Used by": device.users,
    }
    return _labelled(*((label, text) for label, text in fields.items() if text))


def outage_details(row: OutageRow) -> Content:
    outage = row.outage
    fields = _labelled(
        ("State", outage.state),
        ("Since", format_time(outage.since) if outage.since else "unknown"),
        ("Partitions", ", ".join(outage.partitions)),
    )
    names = outage.folded[:_LONGEST_LIST] + ("…" if outage.folded[_LONGEST_LIST:] else "")
    return Content("\n\n").join([line(names, bold=True), line(outage.reason or "No reason given."), fields])


def _summary(free: FreeResources) -> list[Content]:
    if not free.box:
        return [] if free.partitions else [line("no partition is visible to you", "warning")]
    if not any(gpu.is_checked for gpu in free.box.gpus):
        return [] if free.notes else [line("no nvidia-smi", "muted")]
    count = sum(device.is_free for device in devices(free.box))
    return [line(f"{count} of {counted(len(free.box.gpus), 'GPU')} free")]


def cluster_line(report: NodesReport, width: int, *, connected: bool) -> Content:
    """Returns a cluster's status line. `width` is that of the longest cluster name."""
    parts = []
    age = time.time() - report.taken_at if report.taken_at else 0
    if not report.supported:
        parts.append(line(NOT_SUPPORTED, "muted"))
    elif report.error:
        parts.append(line(report.error.title, "bad"))
    elif not connected:
        parts.append(line("not connected", "warning"))
    elif report.free is None:
        parts.append(line("asking…", "muted"))
    if report.free:
        if down := sum(len(outage.nodes) for outage in report.free.outages):
            parts.append(line(f"{counted(down, 'node')} down or reserved", "warning"))
        parts += [line(note, "warning") for note in report.free.notes]
        parts += _summary(report.free)
        parts += [line(report.fair_share, "plain" if report.shares else "muted")] if report.fair_share else []
        if age >= 45 or report.error or not connected:
            parts.append(line(f"{format_age(age)} old", "muted"))
    return line(f"{report.cluster:<{width}}  ", bold=True) + line(" · ", "muted").join(parts)


class NodesView(SideView):
    """The view of partitions and boxes, and of nodes that are down. It polls only while it is visible."""

    AUTO_FOCUS = "#partitions"
    BINDINGS: ClassVar[list[BindingType]] = [
        *bindings(Scope.NODES),
        *bindings_for("back", "open", "refresh", "next_pane"),
    ]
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
            lambda row: f"{row.report.cluster} {row.partition.name} {row.kind}", id="partitions"
        )
        self._outages: Grid[OutageRow] = Grid(lambda row: f"{row.report.cluster} {row.outage.nodes[0]}")
        self._boxes: Grid[DeviceRow] = Grid(lambda row: f"{row.report.cluster} {row.device.label}")
        self._outages.display = self._boxes.display = False
        self._has_moved = False
        self._clusters = Static()
        self._shown_lines = Content()
        self._shown: list[NodesReport] = []

    @property
    def hints(self) -> Hints:
        other = "What is free" if self._outages.display else "Nodes that are down"
        switch = (("next_pane", "Other table"),) if self._boxes.display and self._partitions.display else ()
        return (
            ("back", "Back"),
            *switch,
            ("troubled_nodes", other),
            ("open", "Details"),
            ("refresh", "Refresh"),
        )

    def compose(self) -> ComposeResult:
        yield from (self.bars.title, self.bars.problems, self._partitions, self._boxes, self._outages)
        yield VerticalScroll(self._clusters, id="clusters", can_focus=False)
        yield self.bars.hints

    def on_screen_resume(self) -> None:
        self._note_activity()
        self.tick()

    def on_key(self) -> None:
        self._has_moved = True
        self._note_activity()

    def _note_activity(self) -> None:
        for poller in self._pollers.values():
            poller.schedule.note_activity()

    on_grid_cursor_moved = _note_activity
    on_click = on_key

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
        reports = [poller.report for poller in self._pollers.values()]
        if list(map(id, reports)) != list(map(id, self._shown)):
            self._shown = reports
            partitions, outages = partition_rows(reports), outage_rows(reports)
            self._partitions.show(partitions, partition_columns(partitions))
            self._outages.show(outages, outage_columns(outages))
            boxes = device_rows(reports)
            self._boxes.show(boxes, device_columns(boxes))
            self._arrange()
        none = "No cluster has listed its nodes." if reports else "There is no cluster yet."
        answered = ", ".join(report.cluster for report in reports if report.free)
        self._partitions.show_placeholder(none)
        self._outages.show_placeholder(f"No node is down on {answered}." if answered else none)
        width = max(map(len, self._pollers), default=0)
        lines = Content("\n").join(
            cluster_line(poller.report, width, connected=poller.cluster.connected)
            for poller in self._pollers.values()
        )
        if not lines.is_same(self._shown_lines):
            self._shown_lines = lines
            self._clusters.update(lines)
        self.draw_bars()

    def _arrange(self) -> None:
        """Shows the nodes that are down, or else the partitions above the boxes, where there are any."""
        is_free = not self._outages.display
        self._boxes.display = is_free and bool(self._boxes.current)
        self._partitions.display = is_free and bool(self._partitions.current or not self._boxes.current)
        both = self._boxes.display and self._partitions.display
        # Its rows, its header and a gap.
        self._partitions.styles.max_height = len(partition_rows(self._shown)) + 2 if both else None
        shown = [grid for grid in (self._partitions, self._boxes, self._outages) if grid.display]
        # Not whichever answered first, unless the user has begun to move in it.
        if self.focused not in shown or not self._has_moved:
            self.set_focus(shown[0])

    def action_back(self) -> None:
        self.app.pop_screen()

    def action_next_pane(self) -> None:
        self.focus_next(Grid)

    def action_refresh(self) -> None:
        super().action_refresh()
        for poller in self._pollers.values():
            poller.hurry()
        self.tick()

    def action_troubled_nodes(self) -> None:
        self._outages.display = not self._outages.display
        self._arrange()
        self.draw_bars()

    def action_open(self) -> None:
        """Shows the row's details, and each cluster's error in full, since its line has only the title."""
        heading, parts = "Nodes", []
        if self._outages.display and (down := self._outages.current):
            heading, parts = f"Down on {down.report.cluster}", [outage_details(down)]
        elif self.focused is self._boxes and (box := self._boxes.current):
            heading, parts = f"{box.device.label} on {box.report.cluster}", [device_details(box.device)]
        elif self._partitions.display and (row := self._partitions.current):
            heading, parts = f"{row.partition.name} on {row.report.cluster}", [partition_details(row)]
        if parts := parts + [error_text(report.error) for report in self._shown if report.error]:
            self.app.push_screen(Page(heading, lambda: Content("\n\n").join(parts)))

    on_grid_activated = action_open
