"""The dialog that picks a recent launch for the submit form."""

import time
from collections.abc import Sequence

from slurmtui.base.units import format_age
from slurmtui.services.submit.recent import RecentLaunch
from slurmtui.tui.dialogs.questions import Pick
from slurmtui.tui.widgets.grid import Column


class PickLaunch(Pick[RecentLaunch]):
    """The dialog that asks which launch to fill the form from."""

    DEFAULT_CSS = "PickLaunch #frame { width: 96%; max-width: 120; }"
    heading = "Recent launches"
    hints = (("Enter", "Fill the form"), ("Esc", "Close"))

    def __init__(self, launches: Sequence[RecentLaunch]) -> None:
        super().__init__(lambda launch: launch.tag)
        self._launches = launches

    def on_mount(self) -> None:
        now, widest = time.time(), max(len(", ".join(launch.clusters)) for launch in self._launches)
        columns: list[Column[RecentLaunch]] = [
            Column("When", lambda launch: (f"{format_age(now - launch.submitted_at)} ago", "muted"), 8),
            Column("Cluster", lambda launch: (", ".join(launch.clusters), "muted"), min(max(7, widest), 20)),
            Column("Launched as", lambda launch: (launch.summary, "plain"), 30, 100),
        ]
        self.offer(self._launches, columns, self._launches[0].tag)
