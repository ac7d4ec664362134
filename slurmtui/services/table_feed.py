"""Keeps a table in step with a monitor, without holding up the keyboard."""

import asyncio
from collections.abc import Callable

from slurmtui.model.job import Job
from slurmtui.model.snapshot import Snapshot
from slurmtui.model.table import JobTable
from slurmtui.schedulers.breathing import breathe
from slurmtui.services.monitor import Monitor


class TableFeed:
    def __init__(self, monitor: Monitor, table: JobTable, changed: Callable[[], None]) -> None:
        self._monitor = monitor
        self._table = table
        self._changed = changed
        self._shown = {each.cluster: Snapshot(each.cluster) for each in monitor.snapshots}
        self._news = asyncio.Event()

    @property
    def snapshots(self) -> list[Snapshot]:
        """Those that the table holds, so that no cluster is called live above its old rows."""
        return list(self._shown.values())

    def latest(self, row: Job) -> Job:
        """A row of the table as it is now, or as it was if it has left."""
        return self._table.latest(row) or row

    def notice_news(self) -> None:
        self._news.set()

    async def run(self) -> None:
        while True:
            self._news.clear()
            for snapshot in self._monitor.snapshots:
                if snapshot is not self._shown.get(snapshot.cluster):
                    for step, _ in enumerate(self._table.update(snapshot.cluster, snapshot.jobs)):
                        if step:
                            await breathe()
                    self._shown[snapshot.cluster] = snapshot
                    self._changed()
            await self._news.wait()
