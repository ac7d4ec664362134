"""Waiting for jobs to end, politely."""

import asyncio
import time
from collections.abc import Callable, Sequence

from slurmtui.errors import SlurmtuiError, Unreachable
from slurmtui.model.job import State
from slurmtui.services.jobs import Target, describe_each

_FIRST_POLL = 2
_SLOWEST_POLL = 30
_SLOWING = 1.25
_QUICKEST_RECONNECT = 0.5
# How long accounting gets to say how a job that left the queue ended.
_PATIENCE_WITH_UNKNOWN = 60


class Waiter:
    """Follows jobs of one cluster. It rides out a lost link, and asks about all of them at once."""

    def __init__(self, targets: Sequence[Target], remark: Callable[[str], None]) -> None:
        self.targets = list(targets)
        self._cluster = targets[0].cluster
        self._remark = remark
        self._interval = float(_FIRST_POLL)
        self._polled_at = self._active_at = time.monotonic()
        self._outage = 0.0

    @property
    def finished(self) -> bool:
        if any(target.active for target in self.targets):
            return False
        known = all(job.state is not State.UNKNOWN for target in self.targets for job in target.records)
        return known or time.monotonic() - self._active_at > _PATIENCE_WITH_UNKNOWN

    async def wait(self) -> None:
        while not self.finished:
            await self.rest()
            try:
                await self.poll_if_due()
            except Unreachable as error:
                await self.ride_out(error)

    async def rest(self) -> None:
        await asyncio.sleep(self._delay)

    async def poll_if_due(self) -> None:
        await self._cluster.connect()
        if self._delay > 0:
            return
        self._polled_at, self._interval = time.monotonic(), min(self._interval * _SLOWING, _SLOWEST_POLL)
        if any(target.active for target in self.targets):
            self._active_at = time.monotonic()
        answers = await describe_each(self._cluster, [target.job_id for target in self.targets])
        self.targets = [
            target.after_vanishing() if isinstance(answer, SlurmtuiError) else answer
            for target, answer in zip(self.targets, answers, strict=True)
        ]
        self._outage = 0

    async def ride_out(self, error: Unreachable) -> None:
        if not self._outage:
            self._remark(f"{error.title}; trying again")
        self._outage = min(self._outage * 2 or _QUICKEST_RECONNECT, _SLOWEST_POLL)
        await asyncio.sleep(self._outage)

    @property
    def _delay(self) -> float:
        interval = max(self._interval, self._cluster.config.min_poll_interval)
        return max(0, self._polled_at + interval - time.monotonic())
