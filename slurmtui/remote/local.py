"""This machine as a transport: local processes, terminals and TCP connections as channels."""

import asyncio
import os
import signal
import subprocess
import termios
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from functools import partial
from typing import NamedTuple

from slurmtui.remote.command import SIGNALLED
from slurmtui.remote.endpoint import Endpoint
from slurmtui.remote.transport import Channel, ChannelRefused, Stream, SubsystemRefused, Window

_READ_SIZE = 1 << 20

_PTY_POLL_SECONDS = 0.1

_TCP_READ_SIZE = 1 << 16


def shell_status(returncode: int) -> int:
    """Returns a return code as a shell would give it: 128 plus the signal's number, if one killed it."""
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
    """A channel to a local process."""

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
        """Waits for `close`, then closes the pipes, which a job that the process started may hold open."""
        await self._closing.wait()
        self._stdout.transport.close()
        self._stderr.transport.close()
        await self._process.wait()


class ProcessChannels:
    """Starts local processes as channels, and sees that none is left behind."""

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


class LocalTransport:
    """The transport for a cluster that is this machine."""

    needs_traffic = False
    fault = shared = None

    def __init__(self) -> None:
        self._channels = ProcessChannels()
        self._closed = asyncio.Event()
        self._closed.set()

    @property
    def connected(self) -> bool:
        return not self._closed.is_set()

    async def connect(self, *, may_ask: bool) -> None:
        self._closed.clear()

    async def borrow(self) -> bool:
        return self.connected

    async def wait_lost(self) -> None:
        await self._closed.wait()

    async def open(self, command_line: str, window: Window | None = None) -> Channel:
        argv = ["/bin/sh", "-c", command_line]
        if window is None:
            return await self._channels.open(argv)

        return PtyChannel(argv, window)

    async def dial(self, address: str, port: int) -> Stream:
        try:
            return TcpStream(*await asyncio.open_connection(address, port))
        except OSError as error:
            raise ChannelRefused(str(error)) from None

    async def open_subsystem(self, name: str) -> Channel:
        raise SubsystemRefused(name)

    async def close(self) -> None:
        self._closed.set()
        await self._channels.close()


def open_pty(window: Window) -> tuple[int, int]:
    """Opens a pty of this size, and returns our end and the program's."""
    ours, theirs = os.openpty()
    set_size(theirs, window)
    return ours, theirs


def set_size(descriptor: int, window: Window) -> None:
    termios.tcsetwinsize(descriptor, (window.rows, window.columns))


class PtyChannel(Endpoint):
    """A channel to a local process in a terminal of its own. Closing it hangs up on the process."""

    def __init__(
        self, argv: Sequence[str], window: Window, cwd: str | None = None, env: Mapping[str, str] = os.environ
    ) -> None:
        ours, theirs = open_pty(window)
        try:
            self._process = subprocess.Popen(
                argv, cwd=cwd, env={**env, "TERM": window.kind}, preexec_fn=partial(os.login_tty, theirs)
            )
        except BaseException:
            os.close(ours)
            raise
        finally:
            os.close(theirs)
        super().__init__(ours)

    async def read(self, size: int = 1 << 16) -> bytes:
        # What it left in the background keeps the terminal open, so the end of output is not enough.
        while True:
            ended = self._process.poll() is not None
            try:
                async with asyncio.timeout(_PTY_POLL_SECONDS):
                    return await super().read(size)
            except TimeoutError:
                if ended:
                    return b""

    async def read_errors(self) -> bytes:
        return b""

    def end_input(self) -> None:
        pass

    def resize(self, window: Window) -> None:
        if not self.closed:
            set_size(self.descriptor, window)

    async def exit_status(self) -> int:
        return shell_status(await asyncio.to_thread(self._process.wait))


class TcpStream:
    """A TCP connection from this machine. Reading and draining raise OSError once it has been reset."""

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
