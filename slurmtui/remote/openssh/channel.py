"""One command that runs through a master."""

import os
import socket
from fnmatch import fnmatchcase
from typing import Protocol

from slurmtui.remote.openssh.endpoint import Endpoint
from slurmtui.remote.openssh.mux import MuxClient
from slurmtui.remote.ssh.hop import Hop


class Carrier(Protocol):
    hop: Hop
    path: str

    def hear(self) -> None: ...

    async def check(self) -> None: ...


class MasterChannel:
    def __init__(self, master: Carrier) -> None:
        self._master = master
        self._client = MuxClient()
        ours, self._theirs = zip(*(socket.socketpair() for _ in range(3)), strict=True)
        self._stdin, self._stdout, self._stderr = map(Endpoint, ours)

    async def start(self, request: str, *, subsystem: bool) -> None:
        """Raises ChannelRefused or MasterGone."""
        hop = self._master.hop
        sent = [name for name in os.environ if any(fnmatchcase(name, wanted) for wanted in hop.send_env)]
        try:
            await self._client.greet(self._master.path)
            await self._client.open_session(
                request,
                self._theirs,
                subsystem=subsystem,
                forward_agent=bool(hop.forwarded_agent),
                environment=[f"{name}={os.environ[name]}" for name in sent],
            )
        except BaseException:
            self.close()
            raise
        finally:
            for stream in self._theirs:
                stream.close()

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

    def close(self) -> None:
        for part in (self._stdin, self._stdout, self._stderr, self._client):
            part.close()
