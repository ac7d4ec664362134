"""One port of a job, brought to this machine's loopback."""

import asyncio
import os
import socket
import sys
from collections.abc import Callable, Iterable
from contextlib import suppress

from slurmtui.errors import ActionFailed, LoginRefused, SlurmtuiError
from slurmtui.model.job import Job, State
from slurmtui.remote.attached import NoSession
from slurmtui.remote.local import TcpStream
from slurmtui.remote.transport import ChannelRefused, Stream
from slurmtui.schedulers.capabilities import Tunnels
from slurmtui.services.inside.carrier import Carrier
from slurmtui.services.inside.peers import Address, is_own
from slurmtui.services.inside.place import Place
from slurmtui.services.inside.ports import Announced, Ports
from slurmtui.services.inside.relay import Relay
from slurmtui.services.inside.tunnel import PrivateTunnel, Tunnel
from slurmtui.services.jobs.lookup import Target
from slurmtui.services.jobs.wait import Waiter

_LOOPBACK = "127.0.0.1"
# A firewall in front of the node may never answer.
_SECONDS_TO_DIAL = 4
_SECONDS_BEFORE_ANOTHER_RELAY = 15


class Forward:
    """Each connection goes from the host to the node's address, or else through a relay in the job."""

    def __init__(
        self, place: Place, ports: Ports, announced: Announced | None, warn: Callable[[str], None]
    ) -> None:
        """Takes the local port. `warn` is told why a connection failed, once for each reason in a row."""
        self.place = place
        self.port = ports.remote
        self._listener = _listen(ports)
        self.local_port: int = self._listener.getsockname()[1]
        announced = announced or Announced()
        self.url = f"{announced.scheme}://{_LOOPBACK}:{self.local_port}{announced.path}"
        self._warn = warn
        self._last_warning = ""
        self._address: str | None = None
        self._relay: Carrier | None = None
        self._relay_began = 0.0
        self._relay_works = False
        self._server: asyncio.Server | None = None
        self._connections: set[asyncio.Task[None]] = set()

    async def open(self) -> None:
        """Also tries the port once, so that a problem is told before a browser meets it."""
        try:
            with suppress(ActionFailed):
                self._address = await self.place.address()
            self._server = await asyncio.start_server(self._accept, sock=self._listener)
            if far := await self._reach_or_warn(LoginRefused):
                far.close()
        except BaseException:
            await self.close()
            raise

    async def close(self) -> None:
        (self._server or self._listener).close()
        for connection in self._connections:
            connection.cancel()
        if self._relay:
            await self._relay.close()

    def outlives_job(self, jobs: Iterable[Job]) -> bool:
        """After a requeue, too, the port on that node is somebody else's."""
        ours = self.place.job
        return not any(
            job.id == ours.id
            and job.state in (State.RUNNING, State.SUSPENDED)
            and job.node_list == ours.node_list
            for job in jobs
        )

    async def wait_for_end(self) -> None:
        """For a caller that does not poll. It rides out a lost link."""
        job = self.place.job
        waiter = Waiter([Target(self.place.cluster, job.id, [job])], self._warn)
        while not self.outlives_job(waiter.targets[0].records):
            await waiter.next_poll()

    def _accept(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        task = asyncio.create_task(
            self._carry(TcpStream(reader, writer), writer.get_extra_info("peername")),
            name="forward a connection",
        )
        self._connections.add(task)
        task.add_done_callback(self._connections.discard)

    async def _carry(self, near: Stream, peer: Address | None) -> None:
        far = None
        try:
            if not peer or not await asyncio.to_thread(is_own, peer, (_LOOPBACK, self.local_port)):
                self._warn_once(
                    ActionFailed(
                        f"Refused a connection to port {self.local_port}",
                        "It is another user's, or was closed at once.",
                    )
                )
            elif far := await self._reach_or_warn():
                async with asyncio.TaskGroup() as both_ways:
                    both_ways.create_task(_pour(near, far))
                    both_ways.create_task(_pour(far, near))
        except* OSError:
            pass  # Browsers reset connections all the time.
        finally:
            near.close()
            if far:
                far.close()

    async def _reach_or_warn(self, *fatal: type[SlurmtuiError]) -> Stream | None:
        try:
            far = await self._reach()
        except fatal:
            raise
        except SlurmtuiError as error:
            self._warn_once(error)
            return None
        # That a tunnel takes a connection says nothing yet.
        self._last_warning = self._last_warning if isinstance(self._relay, Tunnel) else ""
        return far

    def _warn_once(self, error: SlurmtuiError) -> None:
        if error.title != self._last_warning:
            self._warn(str(error))
        self._last_warning = error.title

    def _unheard(self) -> ActionFailed:
        return ActionFailed(
            f"Nothing listens on port {self.port} of {self.place} yet", hint="The forward stays open for it."
        )

    async def _reach(self) -> Stream:
        if self._address and not self._relay_works:
            with suppress(ChannelRefused, TimeoutError):
                async with asyncio.timeout(_SECONDS_TO_DIAL):
                    return await self.place.cluster.host.dial(self._address, self.port)
        try:
            far = await self._current_relay().connect()
        except ActionFailed as error:
            self._relay_works = False
            if isinstance(self._relay, Tunnel):
                raise
            raise ActionFailed(
                f"Port {self.port} of {self.place} cannot be reached",
                "It does not answer from the login node, and no relay started in the job: "
                + (error.title if isinstance(error, NoSession) else error.detail or error.title),
                "Check that the server runs, and have it listen on the node's address, as with --ip=0.0.0.0.",
            ) from None
        self._relay_works = far is not None
        if far is None:
            raise self._unheard()
        return far

    def _current_relay(self) -> Carrier:
        # Each is a request to the scheduler, and a browser retries without end.
        now = asyncio.get_running_loop().time()
        may_repeat = self._relay_works or now - self._relay_began > _SECONDS_BEFORE_ANOTHER_RELAY
        if self._relay is None or (self._relay.ended and may_repeat):
            scheduler, self._relay_began = self.place.cluster.scheduler, now
            tunnel = PrivateTunnel if self.place.cluster.host.local and sys.platform == "linux" else Tunnel
            self._relay = (
                tunnel(self.place, scheduler, self.port, lambda: self._warn_once(self._unheard()))
                if isinstance(scheduler, Tunnels)
                else Relay(self.place, self.port)
            )
        return self._relay


async def _pour(source: Stream, target: Stream) -> None:
    while data := await source.read():
        target.write(data)
        await target.drain()
    target.end_input()


def _listen(ports: Ports) -> socket.socket:
    if ports.local is None:
        with suppress(OSError):
            return socket.create_server((_LOOPBACK, ports.remote))
    try:
        return socket.create_server((_LOOPBACK, ports.local or 0))
    except OSError as error:
        raise ActionFailed(
            f"Port {ports.local} of this machine cannot be used",
            os.strerror(error.errno or 0),
            f"Name another, or give {ports.remote}:0 for any free one.",
        ) from None
