"""Decides which of one cluster's events to report: those wanted, not old history, and not reported before."""

import math
from collections.abc import Collection, Iterable, Mapping

from slurmtui.model.notification import Notification
from slurmtui.store.outbox import Outbox, OutboxEntry

_MAX_CACHED_KEYS = 200_000


class EventFilter:
    """Filters one cluster's events, and adds their notifications to the outbox."""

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
        """The seconds by which the cluster's clock is ahead. A `moment` is a time by that clock."""
        self._outbox = outbox
        self._identity = identity
        self._events = events
        self._started = started
        self._window = window
        self._since = math.inf
        self._reported: set[str] = set()

    async def begin(self, channels: Collection[str]) -> None:
        since = await self._outbox.begin(self._identity, channels, self._started)
        # What only a wider window brings in is old history.
        self._since = max(since, self._started - self._window)

    async def advance_since(self, since: float) -> None:
        """Records that all events before `since` are in the outbox, so the next run can skip them."""
        await self._outbox.advance_since(self._identity, since)

    def wants(self, event: str) -> bool:
        return event in self._events

    def is_new(self, moment: float) -> bool:
        return moment - self.clock_ahead > self._since

    def is_late(self, moment: float) -> bool:
        """Whether the moment was before this run started."""
        # A scheduler rounds its times down.
        return moment - self.clock_ahead + 1 <= self._started

    async def unreported(self, keys: Iterable[str]) -> list[str]:
        """Returns the keys that have not been reported yet.

        It only saves work. The outbox decides, as another process may be quicker.
        """
        if len(self._reported) > _MAX_CACHED_KEYS:
            self._reported.clear()
        unsure = [key for key in keys if key not in self._reported]
        self._reported |= await self._outbox.known(self._identity, unsure)
        return [key for key in unsure if key not in self._reported]

    async def report(self, notifications: Mapping[str, Notification]) -> None:
        """Adds the notifications to the outbox, under their keys."""
        self._reported.update(notifications)
        await self._outbox.add(
            [OutboxEntry(self._identity, key, notification) for key, notification in notifications.items()]
        )
