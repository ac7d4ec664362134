"""A connection that an `ssh` master holds: what it carries, and whether it is still alive."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from weakref import WeakSet

from slurmtui.remote.openssh.channel import MasterChannel
from slurmtui.remote.openssh.mux import MasterGone, MuxClient
from slurmtui.remote.ssh.hop import Hop
from slurmtui.remote.transport import ChannelRefused, Window

_QUIET_SECONDS_BEFORE_PROBE = 6.0
_SECONDS_TO_ANSWER_PROBE = 7.0
# The user's master may have no keepalive, and ServerAliveInterval on ours would also cut short the wait
# for a push to a phone. A subsystem that does not exist makes the server answer, and runs nothing.
_PROBE = "slurmtui-keepalive"


class Master:
    needs_traffic = True
    internal_error = None

    def __init__(self, hop: Hop, path: str, jump: "Master | None" = None) -> None:
        self.hop = hop
        self.path = path
        self.alive = True
        self.frozen = False
        self._jump = jump
        self._now = asyncio.get_running_loop().time
        self._last_heard = self._now()
        self._lifeline = MuxClient()
        self._in_use: WeakSet[MasterChannel | MuxClient] = WeakSet([self._lifeline])
        self._probe: MasterChannel | None = None
        self._patience: asyncio.Timeout | None = None
        self._watching: asyncio.Task[None] | None = None

    async def attach(self) -> None:
        """Raises MasterGone."""
        await self._lifeline.greet(self.path)

    async def round_trip(self) -> None:
        """Returns when the server has answered, if only with a refusal, or the connection has ended."""
        # The last probe is kept until now: with nobody to tell, the master reports on its own terminal.
        if self._probe:
            self._probe.close()
        with suppress(ChannelRefused):
            self._probe = await self.open(_PROBE, subsystem=True)

    def watch(self, afterwards: Callable[[], Awaitable[None]]) -> None:
        """From now on, notice a drop or a freeze."""
        self._watching = asyncio.create_task(self._watch(afterwards), name="watch an ssh master")

    async def open(
        self, request: str, *, subsystem: bool = False, window: Window | None = None
    ) -> MasterChannel:
        return await self._open(lambda channel: channel.start(request, subsystem=subsystem), window)

    async def open_tcp(self, address: str, port: int) -> MasterChannel:
        return await self._open(lambda channel: channel.start_tcp(address, port), None)

    async def _open(
        self, start: Callable[[MasterChannel], Awaitable[None]], window: Window | None
    ) -> MasterChannel:
        if not self.alive:
            raise ChannelRefused
        self._in_use.add(channel := MasterChannel(self, window))
        try:
            await start(channel)
        except MasterGone:
            self._let_go()
            raise ChannelRefused from None
        except ChannelRefused:
            self.hear()
            raise
        self.hear()
        return channel

    def hear(self) -> None:
        """Any byte counts as a sign of life: on a slow link, a probe's reply queues behind a download."""
        self._last_heard = self._now()
        if self._patience and not self._patience.expired():
            self._patience.reschedule(self._now() + _QUIET_SECONDS_BEFORE_PROBE + _SECONDS_TO_ANSWER_PROBE)
        if self._jump:
            self._jump.hear()

    async def check(self) -> None:
        """Brings `alive` up to date, without a word to the server."""
        self._in_use.add(client := MuxClient())
        try:
            await client.greet(self.path)
        except MasterGone:
            self._let_go()
        finally:
            client.close()

    async def wait_closed(self) -> None:
        if self._watching:
            await asyncio.shield(self._watching)

    async def close(self) -> None:
        self._let_go()
        await self.wait_closed()

    def _let_go(self) -> None:
        self.alive = False
        for each in list(self._in_use):
            each.close()

    async def _watch(self, afterwards: Callable[[], Awaitable[None]]) -> None:
        probing = asyncio.create_task(self._probe_until_frozen(), name="probe an ssh master")
        try:
            await self._lifeline.wait_closed()
        finally:
            self._let_go()
            probing.cancel()
            await asyncio.wait([probing])
            await afterwards()

    async def _probe_until_frozen(self) -> None:
        while self.alive:
            if (pause := self._last_heard + _QUIET_SECONDS_BEFORE_PROBE - self._now()) > 0:
                await asyncio.sleep(pause)
                continue
            try:
                async with asyncio.timeout(_SECONDS_TO_ANSWER_PROBE) as self._patience:
                    await self.round_trip()
            except TimeoutError:
                self.frozen = True
                self._let_go()
            finally:
                self._patience = None
