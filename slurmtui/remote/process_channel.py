"""A channel that is a process on this machine."""

import asyncio
import os
import signal
from collections.abc import Mapping, Sequence
from contextlib import suppress

from slurmtui.remote.command import SIGNALLED
from slurmtui.remote.transport import Window

_READ_SIZE = 1 << 20


def shell_status(returncode: int) -> int:
    return returncode if returncode >= 0 else SIGNALLED - returncode


class ProcessChannel:
    def __init__(self, process: asyncio.subprocess.Process) -> None:
        assert process.stdin and process.stdout and process.stderr
        self._process = process
        self._stdin, self._stdout, self._stderr = process.stdin, process.stdout, process.stderr
        self._closing = asyncio.Event()

    def write(self, data: bytes) -> None:
        if not self._stdin.is_closing():
            self._stdin.write(data)

    async def drain(self) -> None:
        with suppress(OSError):
            await self._stdin.drain()

    async def read(self) -> bytes:
        return await self._stdout.read(_READ_SIZE)

    async def read_errors(self) -> bytes:
        return await self._stderr.read(_READ_SIZE)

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
        # wait() does not return while a pipe is open, and Process has no public way to close one.
        for descriptor in (1, 2):
            self._process._transport.get_pipe_transport(descriptor).close()  # type: ignore[attr-defined]
        await self._process.wait()


class ProcessChannels:
    """Starts channels, and sees that none is left behind."""

    def __init__(self) -> None:
        self._reaping: dict[ProcessChannel, asyncio.Task[None]] = {}

    async def open(self, argv: Sequence[str], env: Mapping[str, str] | None = None) -> ProcessChannel:
        pipe = asyncio.subprocess.PIPE
        process = await asyncio.create_subprocess_exec(
            *argv, stdin=pipe, stdout=pipe, stderr=pipe, env=env, start_new_session=True, limit=_READ_SIZE
        )
        channel = ProcessChannel(process)
        self._reaping[channel] = asyncio.create_task(channel.reap(), name="reap a process")
        self._reaping[channel].add_done_callback(lambda _: self._reaping.pop(channel))
        return channel

    async def close(self) -> None:
        for channel in self._reaping:
            channel.close()
        if self._reaping:
            await asyncio.wait(self._reaping.values(), timeout=1)
