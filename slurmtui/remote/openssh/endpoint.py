"""Our end of a unix socket. Unlike asyncio's streams, it opens and closes without a turn of the loop."""

import asyncio
import socket

_READ_SIZE = 1 << 18


class Endpoint:
    def __init__(self, connection: socket.socket) -> None:
        connection.setblocking(False)
        self.socket = connection
        self._loop = asyncio.get_running_loop()
        self._readable = asyncio.Event()
        self._unsent = bytearray()
        self._all_sent = asyncio.Event()

    @property
    def closed(self) -> bool:
        return self.socket.fileno() < 0

    async def read(self, size: int = _READ_SIZE) -> bytes:
        """Empty once either end is closed."""
        while not self.closed:
            self._readable.clear()
            self._loop.add_reader(self.socket.fileno(), self._wake)
            await self._readable.wait()
            try:
                return self.socket.recv(size)
            except BlockingIOError:
                continue
            except OSError:
                break
        return b""

    def write(self, data: bytes) -> None:
        if not self.closed:
            self._unsent += data
            self._flush()

    async def drain(self) -> None:
        while self._unsent and not self.closed:
            self._all_sent.clear()
            await self._all_sent.wait()

    def close(self) -> None:
        if not self.closed:
            self._wake()
            self._all_sent.set()
            self._loop.remove_writer(self.socket.fileno())
            self.socket.close()

    def _wake(self) -> None:
        self._loop.remove_reader(self.socket.fileno())
        self._readable.set()

    def _flush(self) -> None:
        try:
            del self._unsent[: self.socket.send(self._unsent)]
        except BlockingIOError:
            pass
        except OSError:
            self._unsent.clear()
        if self._unsent:
            self._loop.add_writer(self.socket.fileno(), self._flush)
        else:
            self._loop.remove_writer(self.socket.fileno())
            self._all_sent.set()
