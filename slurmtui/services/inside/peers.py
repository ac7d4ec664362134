"""Whose a connection on loopback is. Linux lists every socket with its owner."""

import os
import socket
import sys
from contextlib import suppress

Address = tuple[str, int]

_IPV4_IN_IPV6 = bytes(10) + b"\xff\xff"
# A row can be missed while other sockets come and go.
_LOOKS = 3


def is_own(peer: Address, listener: Address) -> bool:
    """Whether this user or root connected from `peer`. True on other systems, which do not tell."""
    if sys.platform != "linux":
        return True
    for _ in range(_LOOKS):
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
