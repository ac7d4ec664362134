"""Which of one cluster's events are news: wanted, not old history, and not told before."""

import math
from collections.abc import Collection, Iterable, Mapping

from slurmtui.model.notification import Notification
from slurmtui.store.outbox import Outbox, OutboxEntry

_MOST_KEPT = 200_000


class EventFilter:
    def __init__(
        self,
        outbox: Outbox,
        identity: str,
        events: Collection[str],
        *,
        limit_warning: int,
        started: float,
        window: int,
    ) -> None:
        self.limit_warning = limit_warning
        self.clock_ahead = 0.0
        """By how much the cluster's is. Moments are given by that clock."""
        self._outbox = outbox
        self._identity = identity
        self._events = events
        self._started = started
        self._window = window
        self._since = math.inf
        self._told: set[str] = set()

    async def begin(self, channels: Collection[str]) -> None:
        since = await self._outbox.begin(self._identity, channels, self._started)
        # What only a wider window brings in is old history.
        self._since = max(since, self._started - self._window)

    async def move_on(self, since: float) -> None:
        await self._outbox.move_on(self._identity, since)

    def wants(self, event: str) -> bool:
        return event in self._events

    def is_new(self, moment: float) -> bool:
        return moment - self.clock_ahead > self._since

    def is_late(self, moment: float) -> bool:
        # A scheduler rounds its times down.
        return moment - self.clock_ahead + 1 <= self._started

    async def untold(self, keys: Iterable[str]) -> list[str]:
        """It only saves work. The outbox decides, as another process may be quicker."""
        if len(self._told) > _MOST_KEPT:
            self._told.clear()
        unsure = [key for key in keys if key not in self._told]
        self._told |= await self._outbox.known(self._identity, unsure)
        return [key for key in unsure if key not in self._told]

    async def tell(self, notifications: Mapping[str, Notification]) -> None:
        """By their keys."""
        self._told.update(notifications)
        await self._outbox.add(
            [OutboxEntry(self._identity, key, notification) for key, notification in notifications.items()]
        )
