"""One command running over an SSH connection."""

import asyncio
from contextlib import suppress

import asyncssh

# Beyond this the server's window closes, so a slow reader slows the sender.
_BUFFER_LIMIT = 4 << 20


class _Output:
    def __init__(self) -> None:
        self.chunks: list[bytes] = []
        self.size = 0
        self.readable = asyncio.Event()


class SshChannel(asyncssh.SSHClientSession[bytes]):
    _channel: asyncssh.SSHClientChannel[bytes]

    def __init__(self) -> None:
        self.ended = False
        self._stdout, self._stderr = _Output(), _Output()

    def write(self, data: bytes) -> None:
        with suppress(BrokenPipeError):
            self._channel.write(data)

    async def read(self) -> bytes:
        return await self._take(self._stdout)

    async def read_errors(self) -> bytes:
        return await self._take(self._stderr)

    def close(self) -> None:
        self._channel.write_eof()
        self._channel.close()
        self._end()

    def connection_made(self, chan: asyncssh.SSHClientChannel[bytes]) -> None:
        self._channel = chan

    def data_received(self, data: bytes, datatype: int | None) -> None:
        output = self._stdout if datatype is None else self._stderr
        output.chunks.append(data)
        output.size += len(data)
        output.readable.set()
        if output.size >= _BUFFER_LIMIT:
            self._channel.pause_reading()

    def eof_received(self) -> bool:
        self._end()
        return True

    def connection_lost(self, exc: Exception | None) -> None:
        self._end()

    def _end(self) -> None:
        self.ended = True
        self._stdout.readable.set()
        self._stderr.readable.set()

    async def _take(self, output: _Output) -> bytes:
        while not output.chunks and not self.ended:
            output.readable.clear()
            await output.readable.wait()
        data = b"".join(output.chunks)
        output.chunks, output.size = [], 0
        if not self.ended and max(self._stdout.size, self._stderr.size) < _BUFFER_LIMIT:
            self._channel.resume_reading()
        return data
