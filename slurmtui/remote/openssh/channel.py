"""One command or TCP connection that runs through a master."""

import os
import signal
import socket
import tty
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from fnmatch import fnmatchcase
from typing import Protocol

from slurmtui.remote.endpoint import Endpoint
from slurmtui.remote.local import open_pty, set_size
from slurmtui.remote.openssh.mux import MasterGone, MuxClient
from slurmtui.remote.ssh.hop import Hop
from slurmtui.remote.transport import Window

# What ssh exits with when a signal ends the command: the master is not told which.
_KILLED = 255


class Carrier(Protocol):
    hop: Hop
    path: str
    alive: bool

    def hear(self) -> None: ...

    async def check(self) -> None: ...


class MasterChannel:
    def __init__(self, master: Carrier, window: Window | None = None) -> None:
        self._master = master
        self._client = MuxClient()
        self._window = window
        self._master_pid = 0
        # The master takes a terminal's modes and size from the stdin that it is handed.
        pairs = (open_pty(window) if window else _pair(), _pair(), _pair())
        ours, self._theirs = zip(*pairs, strict=True)
        self._stdin, self._stdout, self._stderr = map(Endpoint, ours)

    async def start(self, request: str, *, subsystem: bool) -> None:
        """Raises ChannelRefused or MasterGone."""
        hop = self._master.hop
        sent = [name for name in os.environ if any(fnmatchcase(name, wanted) for wanted in hop.send_env)]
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
                environment=[f"{name}={os.environ[name]}" for name in sent],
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
            self._master.hear()
        elif not self._stdout.closed:
            # The reader will ask next whether it was the command that ended, or the link.
            await self._master.check()
        return data

    async def read_errors(self) -> bytes:
        if data := await self._stderr.read():
            self._master.hear()
        return data

    def end_input(self) -> None:
        self._stdin.close()

    def resize(self, window: Window) -> None:
        if self._master_pid and not self._stdin.closed:
            set_size(self._stdin.descriptor, window)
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
    return ours.detach(), theirs.detach()
