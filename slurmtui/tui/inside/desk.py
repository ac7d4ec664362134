"""."""

from textual.dom import DOMNode

from slurmtui.services.cluster import Cluster
from slurmtui.services.monitor import Monitor
from slurmtui.services.table_feed import TableFeed
from slurmtui.tui.jobs.pane import Subject


class InsideDesk:
    def __init__(self, owner: DOMNode, monitor: Monitor, feed: TableFeed) -> None:
        pass

    def shell(self, subject: Subject) -> None:
        pass

    def allocate(self, cluster: Cluster) -> None:
        pass

    def forward(self, subject: Subject) -> None:
        pass

    def notice_snapshots(self) -> None:
        pass
