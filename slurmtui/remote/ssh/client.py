"""What the dialer needs of an SSH client, be that asyncssh or the system's `ssh`."""

from collections.abc import Awaitable, Callable
from typing import Any, Protocol

from slurmtui.remote.ssh.hop import Hop
from slurmtui.remote.ssh.person import Person
from slurmtui.remote.transport import Channel, Stream, Window


class Link(Protocol):
    """A connection to one host, logged in."""

    needs_traffic: bool

    @property
    def alive(self) -> bool: ...

    @property
    def internal_error(self) -> BaseException | None:
        """The bug that ended it, if one did."""

    async def open(self, request: str, *, subsystem: bool = False, window: Window | None = None) -> Channel:
        """Start a command line or a subsystem. Raises a refusal also when the connection has ended."""

    async def open_tcp(self, address: str, port: int) -> Stream: ...

    async def wait_closed(self) -> None: ...

    async def close(self) -> None: ...


class Client(Protocol):
    async def log_in(self, hop: Hop, jump: Any, person: Person) -> Link:
        """`jump` is None or a link of this client's. Raises LoginFailure or PrompterFailure."""


Borrow = Callable[[Hop], Awaitable[Link | None]]
"""Finds a connection that somebody else has logged in on."""
