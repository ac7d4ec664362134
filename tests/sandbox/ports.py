"""Free loopback ports that no other sandbox takes before their server binds them."""

import errno
import random
import socket
from pathlib import Path

LOOPBACK = "127.0.0.1"
# Below the range from which the kernel gives ports to outgoing connections.
CANDIDATES = range(10000, 20000)


class Ports:
    def __init__(self) -> None:
        self._claims: list[socket.socket] = []

    def take(self) -> int:
        while True:
            # Tests may seed the shared generator.
            port = random.SystemRandom().choice(CANDIDATES)
            # An abstract socket is a machine-wide lock that ends with its process.
            claim = socket.socket(socket.AF_UNIX)
            try:
                claim.bind(f"\0slurmtui-sandbox-port-{port}")
                with socket.socket() as probe:
                    probe.bind((LOOPBACK, port))
            except OSError as error:
                claim.close()
                if error.errno != errno.EADDRINUSE:
                    raise
            else:
                self._claims.append(claim)
                return port

    def release(self) -> None:
        while self._claims:
            self._claims.pop().close()


def accepts(address: int | Path) -> bool:
    """Whether a server listens on this loopback port or Unix socket."""
    is_port = isinstance(address, int)
    with socket.socket(socket.AF_INET if is_port else socket.AF_UNIX) as probe:
        return probe.connect_ex((LOOPBACK, address) if is_port else str(address)) == 0
