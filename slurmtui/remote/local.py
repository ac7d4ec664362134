"""This machine, as a transport."""

import asyncio

from slurmtui.remote.process_channel import ProcessChannels
from slurmtui.remote.transport import Channel, SubsystemRefused


class LocalTransport:
    needs_traffic = False

    def __init__(self) -> None:
        self._channels = ProcessChannels()
        self._closed = asyncio.Event()
        self._closed.set()

    @property
    def connected(self) -> bool:
        return not self._closed.is_set()

    async def connect(self, *, may_ask: bool) -> None:
        self._closed.clear()

    async def wait_lost(self) -> None:
        await self._closed.wait()

    async def open(self, command_line: str) -> Channel:
        return await self._channels.open(["/bin/sh", "-c", command_line])

    async def open_subsystem(self, name: str) -> Channel:
        raise SubsystemRefused(name)

    async def close(self) -> None:
        self._closed.set()
        await self._channels.close()
