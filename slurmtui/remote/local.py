"""This machine, as a transport."""

import asyncio

from slurmtui.remote.process_channel import ProcessChannels
from slurmtui.remote.transport import Channel, ChannelRefused, Stream, SubsystemRefused, Window


class LocalTransport:
    needs_traffic = False
    fault = None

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

    async def open(self, command_line: str, window: Window | None = None) -> Channel:
        argv = ["/bin/sh", "-c", command_line]
        if window is None:
            return await self._channels.open(argv)
        from slurmtui.remote.pty_channel import PtyChannel

        return PtyChannel(argv, window)

    async def dial(self, address: str, port: int) -> Stream:
        from slurmtui.remote.tcp_stream import TcpStream

        try:
            return TcpStream(*await asyncio.open_connection(address, port))
        except OSError as error:
            raise ChannelRefused(str(error)) from None

    async def open_subsystem(self, name: str) -> Channel:
        raise SubsystemRefused(name)

    async def close(self) -> None:
        self._closed.set()
        await self._channels.close()
