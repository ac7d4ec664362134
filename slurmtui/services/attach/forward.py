"""Forwards a job's port to this machine's loopback, and finds the ports that a job's log announces."""

import asyncio
import os
import re
import socket
import sys
from collections.abc import Callable
from contextlib import suppress

from msgspec import Struct

from slurmtui.base.text import decode
from slurmtui.errors import ActionFailed, LoginRefused, SlurmtuiError, UsageError
from slurmtui.model.job import Job
from slurmtui.remote.attached import NoSession
from slurmtui.remote.local import TcpStream
from slurmtui.remote.transport import ChannelRefused, Stream
from slurmtui.schedulers.capabilities import Tunnels
from slurmtui.services.attach.node import JobNode
from slurmtui.services.attach.tunnels import ForwardProcess, PrivateTunnel, Relay, Tunnel
from slurmtui.services.cluster import Cluster
from slurmtui.services.logs.locate import locate

Address = tuple[str, int]

_IPV4_IN_IPV6 = bytes(10) + b"\xff\xff"
# A row of /proc/net/tcp can be missed while other sockets come and go.
_OWNER_LOOKUPS = 3

_BYTES_AT_EACH_END = 1 << 17
_MAX_SUGGESTED = 8
_MAX_PORT = 65535
_COLOUR = re.compile(r"\x1b\[[0-9;]*m")
_URL = re.compile(
    r"(https?)://(?:[\w.-]{1,253}|\[[0-9a-fA-F:]+\]):([0-9]{2,5})(?![0-9])([/?][\w./?=&%#~+-]{0,300})?",
    re.ASCII,
)
_MENTION = re.compile(
    r"(?:\bport[ =:]{1,2}|\b(?:localhost|127\.0\.0\.1|0\.0\.0\.0):)([0-9]{4,5})\b", re.ASCII | re.IGNORECASE
)

_LOOPBACK = "127.0.0.1"
# A firewall in front of the node may never answer.
_SECONDS_TO_DIAL = 4
_SECONDS_BEFORE_ANOTHER_RELAY = 15


def is_own_connection(peer: Address, listener: Address) -> bool:
    """Whether this user or root connected from `peer`.

    Always true except on Linux, which alone lists every socket with its owner.
    """
    if sys.platform != "linux":
        return True
    for _ in range(_OWNER_LOOKUPS):
        if row := _row("tcp", b"", peer, listener) or _row("tcp6", _IPV4_IN_IPV6, peer, listener):
            uid, inode = int(row[7]), int(row[9])
            # One that has been closed has no inode, and is listed as root's whoever had it.
            return inode != 0 and uid in (os.geteuid(), 0)
    # Under WSL, a browser in Windows has no socket here.
    return "microsoft" in os.uname().release.lower()


def _row(table: str, prefix: bytes, local: Address, remote: Address) -> list[str] | None:
    wanted = f" {_as_listed(prefix, local)} {_as_listed(prefix, remote)} "
    with suppress(OSError), open(f"/proc/net/{table}") as rows:
        return next((row.split() for row in rows if wanted in row), None)
    return None


def _as_listed(prefix: bytes, address: Address) -> str:
    words = memoryview(prefix + socket.inet_aton(address[0])).cast("I")
    return "".join(f"{word:08X}" for word in words) + f":{address[1]:04X}"


class Ports(Struct, frozen=True):
    """A job's port, and the local port to forward it to."""

    remote: int
    local: int | None = None
    """None means the same number if that is free, and 0 means any free port."""


class AnnouncedUrl(Struct, frozen=True):
    """What the log says of a server, such as the token that Jupyter wants."""

    scheme: str = "http"
    path: str = "/"


def parse_ports(text: str) -> Ports:
    if match := re.fullmatch(r"([0-9]{1,5})(?::([0-9]{1,5}))?", text.strip()):
        ports = Ports(int(match[1]), int(match[2]) if match[2] else None)
        if 0 < ports.remote <= _MAX_PORT and (ports.local or 0) <= _MAX_PORT:
            return ports
    raise UsageError(
        f"{text!r} is not a port", hint=f"Give PORT or PORT:LOCAL_PORT, up to {_MAX_PORT}, such as 8888:9000."
    )


def ports_in(text: str) -> dict[int, AnnouncedUrl]:
    """Returns the ports that a text mentions: those in URLs first, and the latest before the earlier."""
    text = _COLOUR.sub("", text)
    found: dict[int, AnnouncedUrl] = {}
    for scheme, port, path in reversed(_URL.findall(text)):
        known = found.get(int(port))
        if known is None or ("token=" in path and "token=" not in known.path):
            found[int(port)] = AnnouncedUrl(scheme, path.rstrip(".") or "/")
    for port in reversed(_MENTION.findall(text)):
        found.setdefault(int(port), AnnouncedUrl())
    return dict([item for item in found.items() if 0 < item[0] <= _MAX_PORT][:_MAX_SUGGESTED])


async def ports_in_log(cluster: Cluster, job: Job) -> dict[int, AnnouncedUrl]:
    """Returns the ports mentioned near either end of the job's logs. Skips a log that is unreadable."""
    pieces: dict[str, bytes] = {}
    for stderr in (False, True):
        with suppress(SlurmtuiError):
            path = (await locate(cluster, job, stderr=stderr, search=False)).path
            if path not in pieces:
                head = await cluster.files.read(path, 0, _BYTES_AT_EACH_END)
                pieces[path] = head.data
                if head.file_size > len(head.data):
                    start = max(len(head.data), head.file_size - _BYTES_AT_EACH_END)
                    tail = await cluster.files.read(path, start, _BYTES_AT_EACH_END)
                    pieces[path] += (b"\n" if start > len(head.data) else b"") + tail.data
    return ports_in(decode(b"\n".join(pieces.values())))


class Forward:
    """One forwarded port. A connection goes from the host to the node, or else through a relay in the job."""

    def __init__(
        self, job_node: JobNode, ports: Ports, announced: AnnouncedUrl | None, warn: Callable[[str], None]
    ) -> None:
        """Binds the local port.

        `warn` gets why a connection failed, but not the same reason twice in a row.
        """
        self.job_node = job_node
        self.port = ports.remote
        self._listener = _listen(ports)
        self.local_port: int = self._listener.getsockname()[1]
        announced = announced or AnnouncedUrl()
        self.url = f"{announced.scheme}://{_LOOPBACK}:{self.local_port}{announced.path}"
        self._warn = warn
        self._last_warning = ""
        self._address: str | None = None
        self._relay: ForwardProcess | None = None
        self._relay_began = 0.0
        self._relay_works = False
        self._server: asyncio.Server | None = None
        self._connections: set[asyncio.Task[None]] = set()

    async def open(self) -> None:
        """Starts serving, and tries the port once so that a problem is reported before a browser meets it."""
        try:
            with suppress(ActionFailed):
                self._address = await self.job_node.address()
            self._server = await asyncio.start_server(self._accept, sock=self._listener)
            if server := await self._connect_or_warn(LoginRefused):
                server.close()
        except BaseException:
            await self.close()
            raise

    async def close(self) -> None:
        (self._server or self._listener).close()
        for connection in self._connections:
            connection.cancel()
        if self._relay:
            await self._relay.close()

    def _accept(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        task = asyncio.create_task(
            self._serve(TcpStream(reader, writer), writer.get_extra_info("peername")),
            name="forward a connection",
        )
        self._connections.add(task)
        task.add_done_callback(self._connections.discard)

    async def _serve(self, client: Stream, peer: Address | None) -> None:
        server = None
        try:
            if not peer or not await asyncio.to_thread(is_own_connection, peer, (_LOOPBACK, self.local_port)):
                self._warn_once(
                    ActionFailed(
                        f"Refused a connection to port {self.local_port}",
                        "It came from another user, or was closed at once.",
                    )
                )
            elif server := await self._connect_or_warn():
                async with asyncio.TaskGroup() as both_ways:
                    both_ways.create_task(_pipe(client, server))
                    both_ways.create_task(_pipe(server, client))
        except* OSError:
            pass  # Browsers reset connections all the time.
        finally:
            client.close()
            if server:
                server.close()

    async def _connect_or_warn(self, *fatal: type[SlurmtuiError]) -> Stream | None:
        try:
            server = await self._connect()
        except fatal:
            raise
        except SlurmtuiError as error:
            self._warn_once(error)
            return None
        # That a tunnel takes a connection says nothing yet.
        self._last_warning = self._last_warning if isinstance(self._relay, Tunnel) else ""
        return server

    def _warn_once(self, error: SlurmtuiError) -> None:
        if error.title != self._last_warning:
            self._warn(str(error))
        self._last_warning = error.title

    def _not_listening(self) -> ActionFailed:
        return ActionFailed(
            f"Nothing is listening on port {self.port} of {self.job_node} yet",
            hint="The forward stays open for it.",
        )

    async def _connect(self) -> Stream:
        if self._address and not self._relay_works:
            with suppress(ChannelRefused, TimeoutError):
                async with asyncio.timeout(_SECONDS_TO_DIAL):
                    return await self.job_node.cluster.host.dial(self._address, self.port)
        try:
            server = await self._current_relay().connect()
        except ActionFailed as error:
            self._relay_works = False
            if isinstance(self._relay, Tunnel):
                raise
            raise ActionFailed(
                f"Port {self.port} of {self.job_node} cannot be reached",
                "It does not answer from the login node, and no relay started in the job: "
                + (error.title if isinstance(error, NoSession) else error.detail or error.title),
                "Check that the server runs, and have it listen on the node's address, as with --ip=0.0.0.0.",
            ) from None
        self._relay_works = server is not None
        if server is None:
            raise self._not_listening()
        return server

    def _current_relay(self) -> ForwardProcess:
        # Each relay is a request to the scheduler, and a browser retries without end.
        now = asyncio.get_running_loop().time()
        may_repeat = self._relay_works or now - self._relay_began > _SECONDS_BEFORE_ANOTHER_RELAY
        if self._relay is None or (self._relay.ended and may_repeat):
            scheduler, self._relay_began = self.job_node.cluster.scheduler, now
            tunnel = PrivateTunnel if self.job_node.cluster.host.local and sys.platform == "linux" else Tunnel
            self._relay = (
                tunnel(self.job_node, scheduler, self.port, lambda: self._warn_once(self._not_listening()))
                if isinstance(scheduler, Tunnels)
                else Relay(self.job_node, self.port)
            )
        return self._relay


async def _pipe(source: Stream, destination: Stream) -> None:
    while data := await source.read():
        destination.write(data)
        await destination.drain()
    destination.end_input()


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
            f"Choose another port, or give {ports.remote}:0 for any free one.",
        ) from None
