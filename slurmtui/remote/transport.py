"""The protocols under a host: a transport logs in, and opens channels that run commands."""

from typing import TYPE_CHECKING, NamedTuple, Protocol

from slurmtui.errors import ConnectionLost

if TYPE_CHECKING:
    from slurmtui.remote.sharing.login import SharedLogin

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
    """A two-way byte stream: a command's stdin and stdout, or a TCP connection."""

    def write(self, data: bytes) -> None:
        """Queues bytes for its stdin. Does nothing once the channel is gone."""

    async def drain(self) -> None:
        """Waits until little is queued, or the channel is gone."""

    async def read(self) -> bytes:
        """Returns what has arrived on stdout, or empty bytes once the command or connection has ended."""

    def end_input(self) -> None:
        """Closes its stdin; call it after `drain`. What comes back can still be read."""

    def close(self) -> None:
        """Closes its stdin and releases it, without waiting."""


class Channel(Stream, Protocol):
    """One running command. Both outputs must be read, or the command stalls."""

    async def read_errors(self) -> bytes:
        """Like `read`, for stderr. A terminal merges that into stdout."""

    def resize(self, window: Window) -> None:
        """Resizes its terminal. Only for a channel that was opened with a window."""

    async def exit_status(self) -> int | None:
        """Returns the status as a shell would, or None if the connection was lost. Read all output first."""


class SshConnection(Protocol):
    """A connection to one host, logged in."""

    needs_traffic: bool
    is_unused: bool
    """Set while it is only kept for later, and so need not be probed often."""

    @property
    def alive(self) -> bool: ...

    @property
    def internal_error(self) -> BaseException | None:
        """The bug that ended it, if one did."""

    async def open(self, request: str, *, subsystem: bool = False, window: Window | None = None) -> Channel:
        """Starts a command line or a subsystem. Raises a refusal also when the connection has ended."""

    async def open_tcp(self, address: str, port: int) -> Stream: ...

    async def confirm(self) -> None:
        """Returns at once if the server was heard just now, else when it answers or the link ends."""

    async def wait_closed(self) -> None: ...

    async def close(self) -> None: ...


class Transport(Protocol):
    """A way to reach a host: SSH, or local processes."""

    @property
    def connected(self) -> bool: ...

    @property
    def needs_traffic(self) -> bool:
        """Whether the connection must be kept busy, as the server would log each of its keepalive probes."""

    @property
    def fault(self) -> ConnectionLost | None:
        """The error to report instead of a network failure, if a bug of ours ended the connection."""

    @property
    def shared(self) -> "SharedLogin | None":
        """Its part in a login that other processes use too, unless it keeps to itself."""

    async def connect(self, *, may_ask: bool) -> None:
        """Logs in, unless already connected. Without `may_ask`, a prompt raises LoginNeeded."""

    async def borrow(self) -> bool:
        """Connects only if another slurmtui has a login to share. Returns whether it is connected."""

    async def wait_lost(self) -> None:
        """Waits until there is no connection."""

    async def open(self, command_line: str, window: Window | None = None) -> Channel:
        """Runs the line in the account's shell. Raises ChannelRefused, TerminalRefused or ConnectionLost."""

    async def dial(self, address: str, port: int) -> Stream:
        """Opens a TCP connection from the host, using no session. Raises ChannelRefused or ConnectionLost."""

    async def open_subsystem(self, name: str) -> Channel:
        """Like `open`. A missing subsystem raises SubsystemRefused, or gives a channel that ends at once."""

    async def close(self) -> None:
        """Disconnects at once, even if the connection is frozen."""
