"""The narrow seam under a host: something that logs in and starts commands."""

from typing import Protocol


class ChannelRefused(Exception):
    """The server allows no further session just now. Nothing ran, so trying again is safe."""


class SubsystemRefused(Exception):
    """The server offers no subsystem of that name."""


class Channel(Protocol):
    """One running command, in bytes. Both outputs must be read, or the command stalls."""

    def write(self, data: bytes) -> None:
        """Queue bytes for its stdin. Does nothing once the channel is gone."""

    async def drain(self) -> None:
        """Return once little is queued, or the channel is gone."""

    async def read(self) -> bytes:
        """Whatever has arrived on stdout; empty once the command or the link has ended."""

    async def read_errors(self) -> bytes:
        """The same for stderr."""

    def close(self) -> None:
        """End its stdin and let go of it, without waiting."""


class Transport(Protocol):
    @property
    def connected(self) -> bool: ...

    @property
    def needs_traffic(self) -> bool:
        """Whether the connection lacks a keepalive that the server's log passes over."""

    async def connect(self, *, may_ask: bool) -> None:
        """Log in, unless already connected. Without `may_ask`, a question raises LoginNeeded."""

    async def wait_lost(self) -> None:
        """Return once there is no connection."""

    async def open(self, command_line: str) -> Channel:
        """Have the account's shell run this line. Raises ChannelRefused or LinkLost."""

    async def open_subsystem(self, name: str) -> Channel:
        """Like `open`. A missing subsystem raises SubsystemRefused, or gives a channel that ends at once."""

    async def close(self) -> None:
        """Hang up at once, even on a frozen link."""
