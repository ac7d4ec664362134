"""Carries notices from the outbox to one channel, apart from the polls and from other channels."""

import asyncio
import time
from collections.abc import Callable, Sequence
from contextlib import suppress

from slurmtui.errors import ActionFailed
from slurmtui.model.notice import Notice
from slurmtui.model.notice_words import digest
from slurmtui.model.text import counted
from slurmtui.services.notifying.channel import Channel, TryLater
from slurmtui.store.outbox import Addressed, Outbox

_LINES_IN_A_DIGEST = 12
_TRIED_FOR = 86400
_TIME_TO_FINISH = 0.5


class Courier:
    """A notice is taken before it is sent, and put back only if it is known not to have arrived."""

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
        self._failures = 0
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
            self._trip = asyncio.create_task(self._carry(), name=f"notify by {self.channel.name}")
            # Shielded, or quitting could fall between taking a notice and sending it.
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
        taken, pause = await self._outbox.take(
            channel.name, list(self._clusters), channel.events, channel.most_singly, channel.spacing
        )
        if not taken:
            return pause or None
        if self._closed:
            await self._outbox.add_for(channel.name, taken)
            return None
        try:
            for notice in (channel.bundle or _as_one)([notice for _, notice in taken]):
                await channel.send(notice)
        except TryLater as error:
            await self._put_back(taken, error)
        except ActionFailed as error:
            self._complain(f"A notification failed. {error}")
        else:
            self._failures, self._complaint = 0, ""
        return channel.spacing

    async def _put_back(self, taken: Sequence[Addressed], error: TryLater) -> None:
        self._failures += 1
        fresh = [each for each in taken if time.time() - each[1].time < _TRIED_FOR]
        await self._outbox.add_for(self.channel.name, fresh, error.pause(self._failures))
        if dropped := len(taken) - len(fresh):
            self._complain(f"Gave up on {counted(dropped, 'notification')} after a day. {error}")
        elif self._failures > 1:
            self._complain(f"Notifications wait, and are tried again. {error}")

    def _complain(self, text: str) -> None:
        if text != self._complaint:
            self._complaint = text
            self._remark(text)


def _as_one(notices: Sequence[Notice]) -> Sequence[Notice]:
    return notices if len(notices) == 1 else [digest(notices, _LINES_IN_A_DIGEST)]
