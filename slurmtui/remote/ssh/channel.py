"""One command or TCP connection that runs over an SSH connection."""

import asyncio
from collections import deque
from contextlib import suppress

import asyncssh

from slurmtui.remote.local import shell_status
from slurmtui.remote.transport import Window

# Beyond this the server's window closes, so a slow reader slows the sender.
_BUFFER_LIMIT = 4 << 20
_READ_SIZE = 1 << 20


class _Output:
    def __init__(self) -> None:
        self.chunks: deque[bytes] = deque()
        self.size = 0
        self.readable = asyncio.Event()


class SshChannel(asyncssh.SSHClientSession[bytes]):
    _channel: asyncssh.SSHClientChannel[bytes]

    def __init__(self) -> None:
        self.ended = False
        self._stdout, self._stderr = _Output(), _Output()
        self._resuming = False
        self._gone = asyncio.Event()
        self._writable = asyncio.Event()
        self._writable.set()

    def write(self, data: bytes) -> None:
        with suppress(BrokenPipeError):
            self._channel.write(data)

    async def drain(self) -> None:
        if not self.ended:
            await self._writable.wait()

    async def read(self) -> bytes:
        return await self._take(self._stdout)

    async def read_errors(self) -> bytes:
        return await self._take(self._stderr)

    def end_input(self) -> None:
        self._channel.write_eof()

    def resize(self, window: Window) -> None:
        with suppress(OSError):
            self._channel.change_terminal_size(window.columns, window.rows)

    async def exit_status(self) -> int | None:
        await self._gone.wait()
        code = self._channel.get_returncode()
        return None if code is None else shell_status(code)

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
        if output.size >= _BUFFER_LIMIT and not self._resuming:
            self._channel.pause_reading()

    def pause_writing(self) -> None:
        self._writable.clear()

    def resume_writing(self) -> None:
        self._writable.set()

    def eof_received(self) -> bool:
        self._end()
        return True

    def connection_lost(self, exc: Exception | None) -> None:
        self._gone.set()
        self._end()

    def _end(self) -> None:
        self.ended = True
        self._writable.set()
        self._stdout.readable.set()
        self._stderr.readable.set()

    async def _take(self, output: _Output) -> bytes:
        while not output.chunks and not self.ended:
            output.readable.clear()
            await output.readable.wait()
        taken, left = [], max(0, output.size - _READ_SIZE)
        while output.chunks and output.size > left:
            taken.append(output.chunks.popleft())
            output.size -= len(taken[-1])
        if not self.ended and max(self._stdout.size, self._stderr.size) < _BUFFER_LIMIT:
            # asyncssh reopens the whole window at the first delivery. If we paused again before it had
            # delivered all, what it holds would grow without bound behind a slow disk.
            self._resuming = True
            self._channel.resume_reading()
            self._resuming = False
        return b"".join(taken)
