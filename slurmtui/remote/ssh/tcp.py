"""A TCP connection to a host that may have several addresses."""

import asyncio
import socket
import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

from slurmtui.remote.ssh.config import Hop

CLIENT_VERSION = "slurmtui"
GREETING = f"SSH-2.0-{CLIENT_VERSION}".encode()
"""Sent on connecting, so that the server's list of algorithms arrives while asyncssh loads."""

_FAMILIES = {"inet": socket.AF_INET, "inet6": socket.AF_INET6}
# The kernel would hold megabytes of an upload, ahead of every other command.
_MOST_UNSENT = 256 << 10


class Sockets:
    """Opens TCP connections. One may be begun ahead, so that its round trips pass while asyncssh loads."""

    def __init__(self) -> None:
        self._ahead: dict[Hop, asyncio.Task[socket.socket]] = {}

    async def connect(self, hop: Hop) -> socket.socket:
        """Returns the connection that was begun ahead, or else a new one. Raises OSError."""
        ahead = self._ahead.pop(hop.without_alias(), None)
        return await ahead if ahead else await _connect_to_any(hop)

    @asynccontextmanager
    async def connecting_ahead(self, hop: Hop) -> AsyncIterator[None]:
        """Begins a connection, and closes it after the block unless `connect` has taken it."""
        key, task = hop.without_alias(), None
        if not hop.proxy_command and key not in self._ahead:
            task = self._ahead[key] = asyncio.create_task(_connect_to_any(hop), name="connect ahead")
        try:
            yield
        finally:
            if task and self._ahead.get(key) is task:
                self._ahead.pop(key).cancel()
                (unused,) = await asyncio.gather(task, return_exceptions=True)
                if isinstance(unused, socket.socket):
                    unused.close()


async def _connect_to_any(hop: Hop) -> socket.socket:
    """Tries each address in turn. asyncio's own race of addresses leaves tasks behind when cancelled."""
    loop = asyncio.get_running_loop()
    wanted_family = _FAMILIES.get(hop.address_family, socket.AF_UNSPEC)
    try:
        addresses = await loop.getaddrinfo(
            hop.hostname, hop.port, family=wanted_family, type=socket.SOCK_STREAM
        )
    except UnicodeError:
        raise socket.gaierror("that is not a host name") from None
    errors: list[OSError] = []
    for family, _, _, _, address in addresses:
        try:
            # A dead IPv6 address must not use up the time of a live IPv4 one.
            async with asyncio.timeout(hop.connect_timeout / len(addresses)):
                return await _connect(family, address, hop.bind_address)
        except OSError as error:
            errors.append(error)
    # Without IPv6 here, "network unreachable" would hide what the other addresses said.
    raise next((error for error in errors if isinstance(error, ConnectionError | TimeoutError)), errors[0])


async def _connect(family: int, address: tuple[object, ...], bind_address: str | None) -> socket.socket:
    stream = socket.socket(family)
    try:
        stream.setblocking(False)
        with suppress(AttributeError, OSError):
            stream.setsockopt(socket.IPPROTO_TCP, socket.TCP_NOTSENT_LOWAT, _MOST_UNSENT)
        if bind_address:
            await asyncio.to_thread(stream.bind, (bind_address, 0))
        await asyncio.get_running_loop().sock_connect(stream, address)
        await asyncio.get_running_loop().sock_sendall(stream, GREETING + b"\r\n")
    except BaseException:
        stream.close()
        raise
    return stream


def acknowledge_now(tcp: socket.socket) -> None:
    """Sends the ACK that TCP is delaying. Only Linux offers that."""
    if sys.platform == "linux":
        with suppress(OSError):
            tcp.setsockopt(socket.IPPROTO_TCP, socket.TCP_QUICKACK, 1)
