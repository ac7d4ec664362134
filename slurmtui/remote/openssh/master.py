"""Connections through an `ssh` ControlMaster, ours or the user's: channels, and keepalive probes."""

import asyncio
import functools
import os
import signal
import socket
import tty
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Protocol
from weakref import WeakSet

from slurmtui.remote.endpoint import Endpoint
from slurmtui.remote.local import open_pty, set_size
from slurmtui.remote.openssh.mux import MasterGone, MuxClient
from slurmtui.remote.ssh.config import Hop
from slurmtui.remote.transport import ChannelRefused, Window

# What ssh exits with when a signal ends the command: the master is not told which.
_KILLED = 255

_QUIET_SECONDS_BEFORE_PROBE = 6.0
_SECONDS_TO_ANSWER_PROBE = 7.0
# sshd logs each probe, but a router forgets a connection that is silent for some minutes.
_QUIET_SECONDS_WHILE_UNUSED = 180
# The user's master may have no keepalive, and ServerAliveInterval on ours would also cut short the wait
# for a push to a phone. A subsystem that does not exist makes the server answer, and runs nothing.
_PROBE = "slurmtui-keepalive"

_SECONDS_TO_ANSWER = 5.0


class ChannelOwner(Protocol):
    """What a channel needs of its `Master`."""

    hop: Hop
    path: str
    alive: bool

    def note_activity(self) -> None: ...

    async def check(self) -> None: ...


class MasterChannel:
    """One command or TCP connection that runs through a master."""

    def __init__(self, master: ChannelOwner, window: Window | None = None) -> None:
        self._master = master
        self._client = MuxClient()
        self._window = window
        self._master_pid = 0
        # The master takes a terminal's modes and size from the stdin that it is handed.
        pairs = (open_pty(window) if window else _pair(), _pair(), _pair())
        ours, self._theirs = zip(*pairs, strict=True)
        self._stdin, self._stdout, self._stderr = map(Endpoint, ours)

    async def start(self, request: str, *, subsystem: bool) -> None:
        """Starts a command line or a subsystem. Raises ChannelRefused or MasterGone."""
        hop = self._master.hop
        with self._handing_over():
            await self._client.greet(self._master.path)
            if self._window:
                self._master_pid = await self._client.master_pid()
            await self._client.open_session(
                request,
                self._theirs,
                subsystem=subsystem,
                terminal_type=self._window.kind if self._window else None,
                forward_agent=bool(hop.forwarded_agent),
                environment=[f"{name}={value}" for name, value in hop.sent_variables().items()],
            )
            if self._window:
                # Only now, or the far terminal would be raw too.
                tty.setraw(self._theirs[0])

    async def start_tcp(self, address: str, port: int) -> None:
        with self._handing_over():
            await self._client.greet(self._master.path)
            await self._client.open_tcp(address, port, self._theirs[:2])

    @contextmanager
    def _handing_over(self) -> Iterator[None]:
        try:
            yield
        except BaseException:
            self.close()
            raise
        finally:
            for stream in self._theirs:
                os.close(stream)

    def write(self, data: bytes) -> None:
        self._stdin.write(data)

    async def drain(self) -> None:
        await self._stdin.drain()

    async def read(self) -> bytes:
        if data := await self._stdout.read():
            self._master.note_activity()
        elif not self._stdout.closed:
            # The reader will ask next whether it was the command that ended, or the connection.
            await self._master.check()
        return data

    async def read_errors(self) -> bytes:
        if data := await self._stderr.read():
            self._master.note_activity()
        return data

    def end_input(self) -> None:
        self._stdin.close()

    def resize(self, window: Window) -> None:
        if self._window and not self._stdin.closed:
            set_size(self._stdin.descriptor, window)
        if self._master_pid and not self._stdin.closed:
            # As `ssh -S` does it: the protocol has no message for this.
            with suppress(OSError):
                os.kill(self._master_pid, signal.SIGWINCH)

    async def exit_status(self) -> int | None:
        try:
            return await self._client.exit_status()
        except MasterGone:
            await self._master.check()
            return _KILLED if self._master.alive else None

    def close(self) -> None:
        for part in (self._stdin, self._stdout, self._stderr, self._client):
            part.close()


def _pair() -> tuple[int, int]:
    ours, theirs = socket.socketpair()
    # The usual size, 8 KB on a Mac, would wake both processes for every piece of a download.
    with suppress(OSError):
        theirs.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 1 << 20)
    return ours.detach(), theirs.detach()


class Master:
    """A connection that an `ssh` master holds, used through its control socket."""

    needs_traffic = True
    is_unused = False
    internal_error = None

    def __init__(self, hop: Hop, path: str, jump: "Master | None" = None) -> None:
        self.hop = hop
        self.path = path
        self.alive = True
        self.frozen = False
        self._jump = jump
        self._now = asyncio.get_running_loop().time
        self._last_activity = self._now()
        self._lifeline = MuxClient()
        self._in_use: WeakSet[MasterChannel | MuxClient] = WeakSet([self._lifeline])
        self._probe: MasterChannel | None = None
        self._probe_timeout: asyncio.Timeout | None = None
        self._watching: asyncio.Task[None] | None = None

    async def attach(self) -> None:
        """Connects to the control socket. Raises MasterGone."""
        await self._lifeline.greet(self.path)

    async def round_trip(self) -> None:
        """Returns when the server has answered, if only with a refusal, or the connection has ended."""
        # The last probe stays open until now, or the master would report its failure on its own terminal.
        if self._probe:
            self._probe.close()
        with suppress(ChannelRefused):
            self._probe = await self.open(_PROBE, subsystem=True)

    async def confirm(self) -> None:
        if self._now() - self._last_activity > _QUIET_SECONDS_BEFORE_PROBE + 1:
            await self.round_trip()

    def watch(self, on_closed: Callable[[], Awaitable[None]] | None = None) -> None:
        """Starts to watch for a drop or a freeze, after which `on_closed` is called."""
        self._watching = asyncio.create_task(self._watch(on_closed), name="watch an ssh master")

    async def open(
        self, request: str, *, subsystem: bool = False, window: Window | None = None
    ) -> MasterChannel:
        return await self._open(lambda channel: channel.start(request, subsystem=subsystem), window)

    async def open_tcp(self, address: str, port: int) -> MasterChannel:
        return await self._open(lambda channel: channel.start_tcp(address, port), None)

    async def _open(
        self, start: Callable[[MasterChannel], Awaitable[None]], window: Window | None
    ) -> MasterChannel:
        if not self.alive:
            raise ChannelRefused
        self._in_use.add(channel := MasterChannel(self, window))
        try:
            await start(channel)
        except MasterGone:
            self.disconnect()
            raise ChannelRefused from None
        except ChannelRefused:
            self.note_activity()
            raise
        self.note_activity()
        return channel

    def note_activity(self) -> None:
        """Records a sign of life. Any byte counts, as a probe's reply may queue behind a slow download."""
        self._last_activity = self._now()
        if self._probe_timeout and not self._probe_timeout.expired():
            self._probe_timeout.reschedule(
                self._now() + _QUIET_SECONDS_BEFORE_PROBE + _SECONDS_TO_ANSWER_PROBE
            )
        if self._jump:
            self._jump.note_activity()

    async def check(self) -> None:
        """Updates `alive` by asking the master, with no traffic to the server."""
        self._in_use.add(client := MuxClient())
        try:
            await client.greet(self.path)
        except MasterGone:
            self.disconnect()
        finally:
            client.close()

    async def wait_closed(self) -> None:
        if self._watching:
            await asyncio.shield(self._watching)

    async def close(self) -> None:
        self.disconnect()
        await self.wait_closed()

    def disconnect(self) -> None:
        self.alive = False
        for client in list(self._in_use):
            client.close()

    async def _watch(self, on_closed: Callable[[], Awaitable[None]] | None) -> None:
        probing = asyncio.create_task(self._probe_until_frozen(), name="probe an ssh master")
        try:
            await self._wait_for_hang_up()
        finally:
            self.disconnect()
            probing.cancel()
            await asyncio.wait([probing])
            if on_closed:
                await on_closed()

    async def _wait_for_hang_up(self) -> None:
        await self._lifeline.wait_closed()

    async def _probe_until_frozen(self) -> None:
        while self.alive:
            quiet = _QUIET_SECONDS_WHILE_UNUSED if self.is_unused else _QUIET_SECONDS_BEFORE_PROBE
            if (pause := self._last_activity + quiet - self._now()) > 0:
                await asyncio.sleep(min(pause, _QUIET_SECONDS_BEFORE_PROBE))
                continue
            try:
                async with asyncio.timeout(_SECONDS_TO_ANSWER_PROBE) as self._probe_timeout:
                    await self.round_trip()
            except TimeoutError:
                self.frozen = True
                self.disconnect()
            finally:
                self._probe_timeout = None


# With the inode, since a new master may take over the path of a frozen one.
_Socket = tuple[str, int]


class UserMasters:
    """The user's own ControlMasters, which are reused but never started or stopped."""

    def __init__(self) -> None:
        self._frozen: dict[_Socket, asyncio.Task[None]] = {}

    async def borrow(self, hop: Hop) -> Master | None:
        """Returns the master for this host, if there is one and its server answers."""
        if not hop.control_path:
            return None
        try:
            found = await asyncio.to_thread(os.stat, hop.control_path)
        except OSError:
            return None
        socket = (hop.control_path, found.st_ino)
        # A ControlPath may lie in /tmp, where anybody can put a socket.
        if found.st_uid != os.getuid() or socket in self._frozen:
            return None
        master = Master(hop, hop.control_path)
        try:
            async with asyncio.timeout(_SECONDS_TO_ANSWER):
                await _reach_server(master)
        except TimeoutError:
            master.frozen = True
            await self._skip_while_frozen(master, socket)
        if not master.alive:
            return None
        master.watch(functools.partial(self._skip_while_frozen, master, socket))
        return master

    async def close(self) -> None:
        for waiting in self._frozen.values():
            waiting.cancel()
        await asyncio.gather(*self._frozen.values(), return_exceptions=True)

    async def _skip_while_frozen(self, master: Master, socket: _Socket) -> None:
        if master.frozen and socket not in self._frozen:
            waiting = asyncio.create_task(
                _wait_until_responsive(master.hop, master.path), name="wait for a thaw"
            )
            self._frozen[socket] = waiting
            waiting.add_done_callback(lambda _: self._frozen.pop(socket))


async def _reach_server(master: Master) -> None:
    try:
        await master.attach()
        await master.round_trip()
    except BaseException as error:
        await master.close()
        if not isinstance(error, MasterGone):
            raise


async def _wait_until_responsive(hop: Hop, path: str) -> None:
    await _reach_server(master := Master(hop, path))
    await master.close()
