"""A TCP connection to a host that may have several addresses."""

import asyncio
import socket

from slurmtui.remote.ssh.hop import Hop

_FAMILIES = {"inet": socket.AF_INET, "inet6": socket.AF_INET6}


async def connect_socket(hop: Hop) -> socket.socket:
    """Not asyncio's own race of addresses, which leaves tasks behind when it is cancelled."""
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
        if bind_address:
            await asyncio.to_thread(stream.bind, (bind_address, 0))
        await asyncio.get_running_loop().sock_connect(stream, address)
    except BaseException:
        stream.close()
        raise
    return stream
