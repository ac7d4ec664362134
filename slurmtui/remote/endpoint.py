"""Our end of a socket or a pty. Unlike asyncio's streams, it opens and closes at once."""

import asyncio
import os

_READ_SIZE = 1 << 20


class Endpoint:
    """A non-blocking file descriptor with buffered writes."""

    def __init__(self, descriptor: int) -> None:
        os.set_blocking(descriptor, False)
        self.descriptor = descriptor
        self.closed = False
        self._loop = asyncio.get_running_loop()
        self._readable = asyncio.Event()
        self._unsent = bytearray()
        self._all_sent = asyncio.Event()

    async def read(self, size: int = _READ_SIZE) -> bytes:
        """Returns the next bytes, or empty bytes once either end is closed."""
        while not self.closed:
            await self.wait_readable()
            try:
                return b"" if self.closed else os.read(self.descriptor, size)
            except BlockingIOError:
                continue
            except OSError:
                break
        return b""

    async def wait_readable(self) -> None:
        if not self.closed:
            self._readable.clear()
            self._loop.add_reader(self.descriptor, self._wake)
            await self._readable.wait()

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
            self._loop.remove_writer(self.descriptor)
            self.closed = True
            os.close(self.descriptor)

    def _wake(self) -> None:
        self._loop.remove_reader(self.descriptor)
        self._readable.set()

    def _flush(self) -> None:
        try:
            del self._unsent[: os.write(self.descriptor, self._unsent)]
        except BlockingIOError:
            pass
        except OSError:
            self._unsent.clear()
        if self._unsent:
            self._loop.add_writer(self.descriptor, self._flush)
        else:
            self._loop.remove_writer(self.descriptor)
            self._all_sent.set()
