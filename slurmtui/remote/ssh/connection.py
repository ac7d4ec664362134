"""A connection to one host through asyncssh: how it is dialled, its channels, and its keepalive probes."""

import asyncio
import os
import socket
from collections import deque
from collections.abc import Callable, Coroutine
from contextlib import suppress
from functools import partial
from typing import Any, TypeVar, cast

import asyncssh

from slurmtui.remote.local import shell_status
from slurmtui.remote.ssh.compat import PatchedConnection
from slurmtui.remote.ssh.config import Hop
from slurmtui.remote.ssh.process import Subprocess
from slurmtui.remote.ssh.tcp import GREETING, Sockets, acknowledge_now
from slurmtui.remote.transport import ChannelRefused, SubsystemRefused, TerminalRefused, Window

# Beyond this the server's window closes, so a slow reader slows the sender.
_BUFFER_LIMIT = 4 << 20
_READ_SIZE = 1 << 20

# The window limits a download at high latency. At low latency, sshd reads ahead by as much as the
# window allows, and growing its buffer to that size takes it seconds.
_WINDOW = 32 << 20
_NARROWEST_WINDOW = 2 << 20
_FASTEST_BYTES_A_SECOND = 600 << 20
# Each packet costs Python the same whatever its size. Some servers cannot send one of 256 KiB.
_LARGEST_PACKET = 128 << 10
_QUIET_SECONDS_BEFORE_PROBE = 3.0
_SECONDS_TO_ANSWER_PROBE = 9.0

_Opened = TypeVar(
    "_Opened", bound=tuple[asyncssh.SSHClientChannel[bytes] | asyncssh.SSHTCPChannel[bytes], object]
)


class _Output:
    def __init__(self) -> None:
        self.chunks: deque[bytes] = deque()
        self.size = 0
        self.readable = asyncio.Event()


class SshChannel(asyncssh.SSHClientSession[bytes]):
    """One command or TCP connection that runs over an SSH connection."""

    _channel: asyncssh.SSHClientChannel[bytes]

    def __init__(self, link_writable: asyncio.Event) -> None:
        self.ended = False
        self._link_writable = link_writable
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
        # On a slow link, a poll would otherwise queue behind the whole window of every upload's channel.
        while not self.ended and not self._link_writable.is_set():
            await self._link_writable.wait()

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


class Connection:
    """One asyncssh connection: direct, through a jump host, or through a ProxyCommand."""

    needs_traffic = is_unused = False

    def __init__(self, patched: PatchedConnection, jump: "Connection | None") -> None:
        self.patched = patched
        self.proxy: Subprocess | None = None
        self._jump = jump
        self._opening: set[asyncio.Task[Any]] = set()
        self._watching: asyncio.Task[None] | None = None

    @property
    def alive(self) -> bool:
        return not self.patched.is_closed()

    @property
    def internal_error(self) -> BaseException | None:
        return self.patched.bug or (self._jump.internal_error if self._jump else None)

    async def dial(self, hop: Hop, sockets: Sockets, on_proxy_output: Callable[[bytes], None]) -> None:
        loop = asyncio.get_running_loop()
        if self._jump:
            await self._jump._tunnel(self.patched, hop)
        elif hop.proxy_command:
            ours, theirs = socket.socketpair()
            try:
                argv = [os.environ.get("SHELL") or "/bin/sh", "-c", hop.proxy_command]
                with theirs:
                    self.proxy = await Subprocess.start(
                        argv, theirs.fileno(), theirs.fileno(), None, on_proxy_output
                    )
            except BaseException:
                ours.close()
                raise
            await loop.create_connection(lambda: self.patched, sock=ours)
        else:
            tcp = await sockets.connect(hop)
            self.patched.sent_greeting = GREETING
            # sshd confirms the first channel only once its last notice is acknowledged, which takes 40 ms.
            self.patched.on_data = partial(acknowledge_now, tcp)
            await loop.create_connection(lambda: self.patched, sock=tcp)

    def watch(self) -> None:
        """Starts to probe the connection, and ends it if it freezes."""
        self._watching = asyncio.create_task(self._watch(), name="watch an SSH connection")

    async def open(
        self, request: str, *, subsystem: bool = False, window: Window | None = None
    ) -> SshChannel:
        """Starts a command line or a subsystem. Raises a refusal also when the connection has ended."""
        fitting = int(self.patched.round_trip_seconds * _FASTEST_BYTES_A_SECOND)
        try:
            _, channel = await self._open(
                self.patched.create_session(
                    partial(SshChannel, self.patched.writable),
                    None if subsystem else request,
                    subsystem=request if subsystem else None,
                    request_pty="force" if window else False,
                    term_type=window.kind if window else None,
                    term_size=(window.columns, window.rows) if window else (),
                    encoding=None,
                    max_pktsize=_LARGEST_PACKET,
                    window=min(max(fitting, _NARROWEST_WINDOW), _WINDOW),
                )
            )
        except (asyncssh.Error, OSError) as error:
            got_session = getattr(error, "code", None) == asyncssh.OPEN_REQUEST_SESSION_FAILED
            if subsystem and got_session:
                raise SubsystemRefused(request) from None
            if getattr(error, "code", None) == asyncssh.OPEN_REQUEST_PTY_FAILED:
                raise TerminalRefused from None
            raise ChannelRefused(str(error)) from None
        return cast(SshChannel, channel)

    async def open_tcp(self, address: str, port: int) -> SshChannel:
        channel = SshChannel(self.patched.writable)
        session = cast(asyncssh.SSHTCPSession[bytes], channel)
        try:
            await self._open(self.patched.create_connection(lambda: session, address, port, window=_WINDOW))
        except (asyncssh.Error, OSError) as error:
            raise ChannelRefused(str(error)) from None
        return channel

    async def confirm(self) -> None:
        if asyncio.get_running_loop().time() - self.patched.last_activity > _QUIET_SECONDS_BEFORE_PROBE + 1:
            await self.patched.round_trip()

    async def wait_closed(self) -> None:
        await self.patched.wait_closed()

    async def close(self) -> None:
        try:
            await self.patched.hang_up()
        finally:
            await (asyncio.shield(self._watching) if self._watching else self._end_proxy())
        await asyncio.gather(*self._opening, return_exceptions=True)

    async def _tunnel(self, patched: PatchedConnection, hop: Hop) -> None:
        session = cast(asyncssh.SSHTCPSession[bytes], patched)
        await self._open(
            self.patched.create_connection(
                lambda: session, hop.hostname, hop.port, window=_WINDOW, max_pktsize=_LARGEST_PACKET
            )
        )

    async def _open(self, opening: Coroutine[None, None, _Opened]) -> _Opened:
        """Opens a channel, and closes it if cancelled, as asyncssh does not and servers allow few."""
        task = asyncio.create_task(opening, name="open an SSH channel")
        self._opening.add(task)
        task.add_done_callback(self._opening.discard)
        try:
            return await asyncio.shield(task)
        except asyncio.CancelledError:
            task.add_done_callback(_close_unwanted)
            raise
        except Exception as error:
            if error is self.patched.bug:
                raise asyncssh.ConnectionLost("Connection lost") from error
            raise
        finally:
            self.patched.on_data = None

    async def _watch(self) -> None:
        probing = self.patched.start_task(self._probe_until_frozen())
        try:
            await self.patched.wait_closed()
        finally:
            probing.cancel()
            await self._end_proxy()

    async def _probe_until_frozen(self) -> None:
        """Aborts once a probe goes unanswered. Any byte counts, as a reply may queue behind a download."""
        now = asyncio.get_running_loop().time
        while self.alive:
            if (pause := self.patched.last_activity + _QUIET_SECONDS_BEFORE_PROBE - now()) > 0:
                await asyncio.sleep(pause)
                continue
            reply = self.patched.start_task(self.patched.round_trip())
            if self._jump:
                # That download may be another cluster's, so the time starts once the jump host answers.
                await self._jump.patched.round_trip()
            asked = now()
            while not reply.done():
                start = max(asked, self.patched.last_activity + _QUIET_SECONDS_BEFORE_PROBE)
                if (left := start + _SECONDS_TO_ANSWER_PROBE - now()) <= 0:
                    self.patched.abort()
                    return
                await asyncio.wait([reply], timeout=left)

    async def _end_proxy(self) -> None:
        if self.proxy:
            await self.proxy.end()


def _close_unwanted(opening: asyncio.Task[_Opened]) -> None:
    if not opening.cancelled() and not opening.exception():
        opening.result()[0].close()
