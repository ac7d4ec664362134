"""The narrow seam under a host: something that logs in and starts commands."""

from typing import NamedTuple, Protocol

from slurmtui.errors import ConnectionLost

_CHECK_THE_NETWORK = "Check your network or VPN, then try again."


class ChannelRefused(Exception):
    """The server allows no further session just now. Nothing ran, so trying again is safe."""


class SubsystemRefused(Exception):
    """The server offers no subsystem of that name."""


class TerminalRefused(Exception):
    """The server gives sessions no terminal."""


def connection_lost_error(host: str) -> ConnectionLost:
    return ConnectionLost(f"The connection to {host} was lost", hint=_CHECK_THE_NETWORK)


def not_connected(host: str) -> ConnectionLost:
    return ConnectionLost(f"{host} is not connected", hint=_CHECK_THE_NETWORK)


class Window(NamedTuple):
    """The terminal that a command is to have."""

    kind: str
    columns: int
    rows: int


class Stream(Protocol):
    """Bytes both ways: a command's stdin and stdout, or a TCP connection."""

    def write(self, data: bytes) -> None:
        """Queue bytes for its stdin. Does nothing once the channel is gone."""

    async def drain(self) -> None:
        """Return once little is queued, or the channel is gone."""

    async def read(self) -> bytes:
        """Whatever has arrived on stdout; empty once the command or the link has ended."""

    def end_input(self) -> None:
        """Call it after `drain`. What comes back can still be read."""

    def close(self) -> None:
        """End its stdin and let go of it, without waiting."""


class Channel(Stream, Protocol):
    """One running command. Both outputs must be read, or the command stalls."""

    async def read_errors(self) -> bytes:
        """Like `read`, for stderr. A terminal merges that into stdout."""

    def resize(self, window: Window) -> None:
        """Only for one that was opened with a window."""

    async def exit_status(self) -> int | None:
        """Once its output has ended. As a shell would give it, or None if the link was lost."""


class Transport(Protocol):
    @property
    def connected(self) -> bool: ...

    @property
    def needs_traffic(self) -> bool:
        """Whether the connection lacks a keepalive that the server's log passes over."""

    @property
    def fault(self) -> ConnectionLost | None:
        """What to report in place of the network, if an error of our own ended the connection."""

    async def connect(self, *, may_ask: bool) -> None:
        """Log in, unless already connected. Without `may_ask`, a question raises LoginNeeded."""

    async def wait_lost(self) -> None:
        """Return once there is no connection."""

    async def open(self, command_line: str, window: Window | None = None) -> Channel:
        """Have the account's shell run this line. Raises ChannelRefused, TerminalRefused or LinkLost."""

    async def dial(self, address: str, port: int) -> Stream:
        """A TCP connection from the host, which takes no session. Raises ChannelRefused or LinkLost."""

    async def open_subsystem(self, name: str) -> Channel:
        """Like `open`. A missing subsystem raises SubsystemRefused, or gives a channel that ends at once."""

    async def close(self) -> None:
        """Hang up at once, even on a frozen link."""
