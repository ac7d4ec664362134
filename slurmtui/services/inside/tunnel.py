"""Connections to a job's port through the scheduler's own forwarder, which runs on the host."""

import asyncio
import re
from collections.abc import Callable
from contextlib import suppress

from slurmtui.errors import ActionFailed, SlurmtuiError
from slurmtui.model.text import decode
from slurmtui.remote.attached import Attached, attach
from slurmtui.remote.shell import keep_last
from slurmtui.remote.transport import ChannelRefused, Stream
from slurmtui.schedulers.containers import Tunnels
from slurmtui.services.inside.carrier import Carrier
from slurmtui.services.inside.place import Place

_LOOPBACK = "127.0.0.1"
_LISTENING = re.compile(rb"127\.0\.0\.1:([0-9]+)\D")
_SECONDS_TO_START = 30


class Tunnel(Carrier):
    """It learns only afterwards that nothing listens, and then ends and tells `unheard`."""

    def __init__(self, place: Place, scheduler: Tunnels, port: int, unheard: Callable[[], None]) -> None:
        super().__init__(self._run(scheduler, port))
        self._place = place
        self._unheard = unheard
        self._port_on_host: int | None = None

    async def _connect(self) -> Stream | None:
        if self._port_on_host is None:
            return None
        try:
            return await self._place.cluster.host.dial(_LOOPBACK, self._port_on_host)
        except ChannelRefused:
            raise ActionFailed(f"{self._place.cluster.name} allows no TCP forwarding over SSH") from None

    async def _run(self, scheduler: Tunnels, port: int) -> None:
        place, said = self._place, bytearray()
        try:
            async with attach(place.cluster.host, scheduler.tunnel(place.node, port), background=True) as far:
                with suppress(TimeoutError):
                    async with asyncio.timeout(_SECONDS_TO_START) as patience:
                        await asyncio.gather(self._find_port(far, patience), _keep(far, said))
            if self._port_on_host is None:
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
            if self._port_on_host is None and (found := _LISTENING.search(printed := printed + data)):
                self._port_on_host = int(found[1])
                patience.reschedule(None)
                self._settled.set()


async def _keep(far: Attached, said: bytearray) -> None:
    keep = keep_last(said, 2000)
    while data := await far.stderr.read():
        await keep(data)
