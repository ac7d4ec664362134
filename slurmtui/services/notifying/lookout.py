"""The notifications of all the clusters that a monitor watches."""

import asyncio
import time
from collections.abc import Callable, Sequence
from contextlib import suppress

from slurmtui.base.units import parse_duration
from slurmtui.services.cluster import Cluster
from slurmtui.services.jobs.poller import Poller
from slurmtui.services.notifying.arrays import Arrays
from slurmtui.services.notifying.channel import TOAST, Channel
from slurmtui.services.notifying.courier import Courier
from slurmtui.services.notifying.news import News
from slurmtui.services.notifying.spotter import Spotter
from slurmtui.services.workspace import Workspace
from slurmtui.store.job_cache import identity_of
from slurmtui.store.outbox import POOLS, Outbox

_WAIT_FOR_ALL_CLUSTERS = 5


class Lookout:
    def __init__(
        self, workspace: Workspace, channels: Sequence[Channel], started: float, window: Callable[[], int]
    ) -> None:
        self._window = window
        self._started = started
        self._outbox = Outbox(workspace.database, workspace.runs.claims)
        self._identities = [POOLS]
        self._arrays: list[Arrays] = []
        self._couriers = [
            Courier(channel, self._outbox, self._identities, workspace.remark) for channel in channels
        ]
        config = workspace.config.notifications
        self._limit_warning = parse_duration(config.limit_warning) or 0
        # The toast's too, even with no screen: the app tells of them at its next start.
        self._channels = {TOAST, *(each.name for each in channels)}
        self._events = {*config.events_of(config.toast), *(e for each in channels for e in each.events)}

    async def run(self, watched: asyncio.Queue[tuple[Cluster, Poller]]) -> None:
        await self._outbox.begin(POOLS, self._channels, self._started)
        async with asyncio.TaskGroup() as group:
            first = [await self._spot(*watched.get_nowait(), self._started) for _ in range(watched.qsize())]
            for spotter in first:
                group.create_task(spotter.run())
            for courier in self._couriers:
                group.create_task(self._deliver(courier, first))
            while True:
                cluster, poller = await watched.get()
                group.create_task((await self._spot(cluster, poller, time.time())).run())

    async def close(self) -> None:
        """After `run` is cancelled. What has not been sent stays for the next run."""
        await asyncio.gather(*(courier.close() for courier in self._couriers))
        self._outbox.close()

    async def _spot(self, cluster: Cluster, poller: Poller, started: float) -> Spotter:
        identity = identity_of(cluster.config)
        news = News(
            self._outbox,
            identity,
            self._events,
            limit_warning=self._limit_warning,
            started=started,
            window=self._window(),
        )
        await news.begin(self._channels)
        if identity not in self._identities:
            self._identities.append(identity)
        self._arrays.append(Arrays(cluster, news, self._arrays))
        return Spotter(cluster, poller, news, self._arrays[-1], self._wake_couriers)

    async def _deliver(self, courier: Courier, spotters: Sequence[Spotter]) -> None:
        # So that what ended meanwhile comes as one message, and not one for each cluster.
        if courier.channel.most_singly is not None:
            with suppress(TimeoutError):
                async with asyncio.timeout(_WAIT_FOR_ALL_CLUSTERS):
                    for spotter in spotters:
                        await spotter.caught_up.wait()
        await courier.run()

    def _wake_couriers(self) -> None:
        """Also with nothing entered, since another process may have."""
        for courier in self._couriers:
            courier.wanted.set()
