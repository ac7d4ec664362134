"""A channel that is a process on this machine."""

import asyncio
import os
import signal
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from typing import NamedTuple

from slurmtui.remote.command import SIGNALLED
from slurmtui.remote.transport import Window

_READ_SIZE = 1 << 20


def shell_status(returncode: int) -> int:
    return returncode if returncode >= 0 else SIGNALLED - returncode


class _Output(NamedTuple):
    """A pipe from a process. It is our own, since asyncio's Process has no way to close one."""

    reader: asyncio.StreamReader
    transport: asyncio.ReadTransport


async def _open_pipe(their_ends: ExitStack, our_ends: ExitStack) -> tuple[_Output, int]:
    """Returns both ends of a new pipe, and leaves the closing of each to its stack."""
    ours, theirs = os.pipe()
    their_ends.callback(os.close, theirs)
    reader = asyncio.StreamReader(_READ_SIZE)
    transport, _ = await asyncio.get_running_loop().connect_read_pipe(
        lambda: asyncio.StreamReaderProtocol(reader), os.fdopen(ours, "rb", 0)
    )
    our_ends.callback(transport.close)
    return _Output(reader, transport), theirs


class ProcessChannel:
    def __init__(self, process: asyncio.subprocess.Process, stdout: _Output, stderr: _Output) -> None:
        assert process.stdin
        self._process = process
        self._stdin, self._stdout, self._stderr = process.stdin, stdout, stderr
        self._closing = asyncio.Event()

    def write(self, data: bytes) -> None:
        if not self._stdin.is_closing():
            self._stdin.write(data)

    async def drain(self) -> None:
        with suppress(OSError):
            await self._stdin.drain()

    async def read(self) -> bytes:
        return await self._stdout.reader.read(_READ_SIZE)

    async def read_errors(self) -> bytes:
        return await self._stderr.reader.read(_READ_SIZE)

    def end_input(self) -> None:
        self._stdin.close()

    def resize(self, window: Window) -> None:
        pass

    async def exit_status(self) -> int:
        return shell_status(await self._process.wait())

    def close(self) -> None:
        self._stdin.close()
        if self._process.returncode is None:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self._process.pid, signal.SIGKILL)
        self._closing.set()

    async def reap(self) -> None:
        """Once it is closed, let go of the pipes, which a job that it started may hold open."""
        await self._closing.wait()
        self._stdout.transport.close()
        self._stderr.transport.close()
        await self._process.wait()


class ProcessChannels:
    """Starts channels, and sees that none is left behind."""

    def __init__(self) -> None:
        self._reaping: dict[ProcessChannel, asyncio.Task[None]] = {}

    async def open(self, argv: Sequence[str], env: Mapping[str, str] | None = None) -> ProcessChannel:
        with ExitStack() as their_ends, ExitStack() as on_failure:
            stdout, their_stdout = await _open_pipe(their_ends, on_failure)
            stderr, their_stderr = await _open_pipe(their_ends, on_failure)
            process = await asyncio.create_subprocess_exec(
                *argv,
                stdin=asyncio.subprocess.PIPE,
                stdout=their_stdout,
                stderr=their_stderr,
                env=env,
                start_new_session=True,
            )
            on_failure.pop_all()
        channel = ProcessChannel(process, stdout, stderr)
        self._reaping[channel] = asyncio.create_task(channel.reap(), name="reap a process")
        self._reaping[channel].add_done_callback(lambda _: self._reaping.pop(channel))
        return channel

    async def close(self) -> None:
        for channel in self._reaping:
            channel.close()
        if self._reaping:
            await asyncio.wait(self._reaping.values(), timeout=1)
