"""Takes the job view's requests to get inside a job. All else is imported late, for a quick start."""

from functools import cached_property
from typing import TYPE_CHECKING

from textual.dom import DOMNode

from slurmtui.services.cluster import Cluster
from slurmtui.services.monitor import Monitor
from slurmtui.services.table_feed import TableFeed
from slurmtui.tui.jobs.pane import Subject

if TYPE_CHECKING:
    from slurmtui.tui.inside.forwards import Forwards
    from slurmtui.tui.inside.shells import Shells


class InsideDesk:
    def __init__(self, owner: DOMNode, monitor: Monitor, feed: TableFeed) -> None:
        self._owner = owner
        self._monitor = monitor
        self._feed = feed
        self._forwards: Forwards | None = None

    def shell(self, subject: Subject) -> None:
        self._shells.enter(subject.cluster, subject.writer)

    def allocate(self, cluster: Cluster) -> None:
        self._shells.allocate(cluster)

    def forward(self, subject: Subject) -> None:
        from slurmtui.tui.inside.forwards import Forwards

        self._forwards = self._forwards or Forwards(self._owner)
        self._forwards.ask(subject.cluster, subject.writer)

    def notice_snapshots(self) -> None:
        if self._forwards:
            self._forwards.close_ended(self._feed.snapshots)

    @cached_property
    def _shells(self) -> "Shells":
        from slurmtui.tui.inside.shells import Shells

        return Shells(self._owner, self._monitor)
