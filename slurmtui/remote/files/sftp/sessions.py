"""The SFTP sessions of one transport, opened when needed and again after they end."""

import asyncio

from slurmtui.errors import Unreachable
from slurmtui.remote.files.sftp.session import Session, not_offered, timed_out
from slurmtui.remote.transport import ChannelRefused, SubsystemRefused, Transport
from slurmtui.timings import timings


class Sessions:
    """One for bulk and one for the rest, or one for both where the server allows no more."""

    def __init__(self, host: str, transport: Transport, timeout: float) -> None:
        self._host = host
        self._transport = transport
        self._timeout = timeout
        self._by_bulk: dict[bool, Session] = {}
        self._opening = asyncio.Lock()

    async def get(self, *, bulk: bool) -> Session:
        if not (session := self._live(bulk)):
            async with self._opening:
                session = self._by_bulk[bulk] = self._live(bulk) or await self._open(bulk)
        await session.wait_ready()
        return session

    async def close(self) -> None:
        await asyncio.gather(*(session.close() for session in self._by_bulk.values()))

    def _live(self, bulk: bool) -> Session | None:
        session = self._by_bulk.get(bulk)
        return session if session and not session.ended else None

    async def _open(self, bulk: bool) -> Session:
        for pause in (0, *timings().sftp_retries):
            await asyncio.sleep(pause)
            try:
                async with asyncio.timeout(self._timeout):
                    channel = await self._transport.open_subsystem("sftp")
            except ChannelRefused:
                if other := self._live(not bulk):
                    return other
            except SubsystemRefused:
                raise not_offered(self._host) from None
            except TimeoutError:
                raise timed_out(self._host, self._timeout) from None
            else:
                return Session(self._host, self._transport, channel, self._timeout)
        raise Unreachable(
            f"{self._host} allows no further session for SFTP",
            hint="Ask its administrators to raise MaxSessions.",
        )
