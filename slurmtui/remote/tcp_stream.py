"""A TCP connection on this machine, as a stream."""

import asyncio
from contextlib import suppress

_TCP_READ_SIZE = 1 << 16


class TcpStream:
    """Reading and draining raise OSError once the other side has reset it."""

    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._reader = reader
        self._writer = writer

    def write(self, data: bytes) -> None:
        self._writer.write(data)

    async def drain(self) -> None:
        await self._writer.drain()

    async def read(self) -> bytes:
        return await self._reader.read(_TCP_READ_SIZE)

    def end_input(self) -> None:
        with suppress(OSError):
            self._writer.write_eof()

    def close(self) -> None:
        self._writer.close()
