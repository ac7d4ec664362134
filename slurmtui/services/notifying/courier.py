"""Carries notices from the outbox to one channel, apart from the polls and from other channels."""

import asyncio
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from itertools import takewhile

from slurmtui.base.text import counted
from slurmtui.errors import ActionFailed
from slurmtui.model.notice_words import digest
from slurmtui.model.notification import Notice
from slurmtui.services.notifying.channel import Channel, TryLater, Unconfirmed
from slurmtui.store.outbox import Outbox, Pending

_LINES_IN_A_DIGEST = 12
_TRIED_FOR = 86400
_MOST_UNCONFIRMED_TRIES = 3
_TIME_TO_FINISH = 0.5


class Courier:
    """A notice stays in the outbox until it is sent. So a kill can repeat one, but never lose it."""

    def __init__(
        self, channel: Channel, outbox: Outbox, clusters: Sequence[str], remark: Callable[[str], None]
    ) -> None:
        self.channel = channel
        self.wanted = asyncio.Event()
        self._outbox = outbox
        self._clusters = clusters
        self._remark = remark
        self._trip: asyncio.Task[float | None] | None = None
        self._closed = False
        self._failures = self._unconfirmed = 0
        self._complaint = ""

    async def run(self) -> None:
        while not self._closed:
            await self.carry_all()
            await self.wanted.wait()

    async def carry_all(self) -> None:
        while not self._closed:
            self.wanted.clear()
            if not self.channel.events:
                return
            if self.channel.ready:
                await self.channel.ready.wait()
            self._trip = asyncio.create_task(self._carry(), name=f"notify by {self.channel.name}")
            # Shielded, or quitting could fall between sending a notice and recording that.
            if (pause := await asyncio.shield(self._trip)) is None:
                return
            await asyncio.sleep(pause)

    async def close(self) -> None:
        self._closed = True
        if self._trip:
            with suppress(TimeoutError, OSError):
                await asyncio.wait_for(self._trip, _TIME_TO_FINISH)

    async def _carry(self) -> float | None:
        """Returns how long to rest, or None if nothing is left."""
        channel = self.channel
        async with self._outbox.turn(channel.name):
            pending = await self._outbox.pending(
                channel.name, list(self._clusters), channel.events, channel.most_singly, channel.spacing
            )
            if not pending.notices or self._closed:
                return pending.pause or None
            notices = [each if channel.log_text else each.without_log_text() for each in pending.notices]
            try:
                for notice in (channel.bundle or _as_one)(notices):
                    await channel.send(notice)
            except TryLater as error:
                await self._put_off(pending, error)
                return channel.spacing
            except ActionFailed as error:
                # The signal that stops slurmtui may be what ended the command.
                if self._closed:
                    return None
                self._complain(f"A notification failed. {error}")
            else:
                self._complaint = ""
            self._failures = self._unconfirmed = 0
            await self._outbox.settle(channel.name, pending, len(notices))
        return channel.spacing

    async def _put_off(self, pending: Pending, error: TryLater) -> None:
        self._failures += 1
        self._unconfirmed += isinstance(error, Unconfirmed)
        dropped = len(list(takewhile(lambda each: time.time() - each.time > _TRIED_FOR, pending.notices)))
        why = "after a day"
        if self._unconfirmed == _MOST_UNCONFIRMED_TRIES:
            dropped, why = len(pending.notices), f"that may have arrived, after {self._unconfirmed} tries"
            self._unconfirmed, self._complaint = 0, ""
        if dropped:
            self._complain(f"Gave up on {counted(dropped, 'notification')} {why}. {error}")
        elif self._failures > 1:
            self._complain(f"Notifications wait, and are tried again. {error}")
        await self._outbox.settle(self.channel.name, pending, dropped, error.pause(self._failures))

    def _complain(self, text: str) -> None:
        if text != self._complaint:
            self._complaint = text
            self._remark(text)


def _as_one(notices: Sequence[Notice]) -> Sequence[Notice]:
    return notices if len(notices) == 1 else [digest(notices, _LINES_IN_A_DIGEST)]
