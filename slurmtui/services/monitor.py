"""Watches every cluster of a workspace, each at its own speed."""

import asyncio
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from slurmtui.model.outcome import Outcome
from slurmtui.model.snapshot import Snapshot
from slurmtui.model.submission import Receipt
from slurmtui.services import cancel, submit
from slurmtui.services.cluster import Cluster
from slurmtui.services.poller import Poller
from slurmtui.services.workspace import Workspace


class Monitor:
    def __init__(self, workspace: Workspace, changed: Callable[[], object]) -> None:
        self.workspace = workspace
        self.actions_under_way = 0
        self._changed = changed
        self._pollers: dict[str, Poller] = {}
        self._unstarted: asyncio.Queue[Poller] = asyncio.Queue()
        for cluster in workspace.clusters:
            self.watch(cluster)

    @property
    def snapshots(self) -> list[Snapshot]:
        return [poller.snapshot for poller in self._pollers.values()]

    async def run(self) -> None:
        async with asyncio.TaskGroup() as group:
            while True:
                group.create_task((await self._unstarted.get()).run())

    def watch(self, cluster: Cluster) -> None:
        if cluster.name not in self._pollers:
            self._pollers[cluster.name] = Poller(cluster, self._changed)
            self._unstarted.put_nowait(self._pollers[cluster.name])

    def refresh(self) -> None:
        for poller in self._pollers.values():
            poller.refresh()

    def notice_activity(self) -> None:
        for poller in self._pollers.values():
            poller.notice_activity()

    async def submit(self, cluster: str, request: submit.SubmitRequest) -> Receipt:
        with self._acting_on(cluster):
            return await submit.submit(self.workspace.cluster(cluster), request)

    async def cancel(self, cluster: str, job_id: str) -> Outcome:
        self._pollers[cluster].expect_change()
        with self._acting_on(cluster):
            return await cancel.cancel(self.workspace.cluster(cluster), job_id)

    @contextmanager
    def _acting_on(self, cluster: str) -> Iterator[None]:
        self.actions_under_way += 1
        try:
            yield
        finally:
            self.actions_under_way -= 1
            self._pollers[cluster].expect_change()
