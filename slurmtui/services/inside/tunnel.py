"""Connections to a job's port through the scheduler's own forwarder, which runs on the host."""

import asyncio
import re
import tempfile
from collections.abc import Callable
from contextlib import suppress

from slurmtui.base.text import decode
from slurmtui.errors import ActionFailed, SlurmtuiError
from slurmtui.remote.attached import Attached, attach
from slurmtui.remote.command import Command
from slurmtui.remote.shell import keep_last
from slurmtui.remote.transport import ChannelRefused, Stream
from slurmtui.schedulers.capabilities import Dial, Tunnels
from slurmtui.services.inside.carrier import Carrier
from slurmtui.services.inside.place import Place
from slurmtui.timings import timings

_LOOPBACK = "127.0.0.1"


class Tunnel(Carrier):
    """It learns only afterwards that nothing listens, and then ends and tells `unheard`."""

    _LISTENING = re.compile(rb"127\.0\.0\.1:([0-9]+)\D")

    def __init__(self, place: Place, scheduler: Tunnels, port: int, unheard: Callable[[], None]) -> None:
        super().__init__(self._run(scheduler, port))
        self._place = place
        self._unheard = unheard
        self._listens_on = ""

    async def _connect(self) -> Stream | None:
        if not self._listens_on:
            return None
        try:
            return await self._place.cluster.host.dial(_LOOPBACK, int(self._listens_on))
        except ChannelRefused:
            raise ActionFailed(f"{self._place.cluster.name} allows no TCP forwarding over SSH") from None

    async def _command(self, scheduler: Tunnels, port: int) -> Command:
        return scheduler.tunnel(self._place.node, port)

    async def _run(self, scheduler: Tunnels, port: int) -> None:
        place, said = self._place, bytearray()
        try:
            command = await self._command(scheduler, port)
            async with attach(place.cluster.host, command, background=True) as far:
                with suppress(TimeoutError):
                    async with asyncio.timeout(timings().start_in_a_job) as patience:
                        await asyncio.gather(self._find_port(far, patience), _keep(far, said))
            if not self._listens_on:
                self._failure = place.refusal(decode(bytes(said)).strip())
            elif b"refused" in said:
                self._unheard()
        except SlurmtuiError as error:
            self._failure = error
        finally:
            self._settled.set()

    async def _find_port(self, far: Attached, patience: asyncio.Timeout) -> None:
        printed = b""
        while data := await far.stdout.read():
            if not self._listens_on and (found := self._LISTENING.search(printed := printed + data)):
                self._listens_on = decode(found[1])
                patience.reschedule(None)
                self._settled.set()


class PrivateTunnel(Tunnel):
    """For a forwarder on this machine, whose own port would take any user's connection."""

    _LISTENING = re.compile(rb"(.+)\n")
    _socket_path = ""
    _dial: Dial | None = None

    async def _run(self, scheduler: Tunnels, port: int) -> None:
        # Not in TMPDIR, which can be too long for a socket's name.
        with tempfile.TemporaryDirectory(prefix="slurmtui-", dir="/tmp") as folder:
            self._socket_path = f"{folder}/api"
            await super()._run(scheduler, port)

    async def _command(self, scheduler: Tunnels, port: int) -> Command:
        command, self._dial = await scheduler.private_tunnel(self._place.node, port, self._socket_path)
        return command

    async def _connect(self) -> Stream | None:
        try:
            async with asyncio.timeout(timings().start_in_a_job):
                return await self._dial(self._hear) if self._dial else None
        except OSError as error:
            raise self._place.refusal(str(error) or "It gave no answer.") from None

    def _hear(self, error: str) -> None:
        if "refused" in error:
            self._unheard()


async def _keep(far: Attached, said: bytearray) -> None:
    keep = keep_last(said, 2000)
    while data := await far.stderr.read():
        await keep(data)
