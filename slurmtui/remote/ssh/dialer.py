"""Transports over SSH. asyncssh is not imported until one of them logs in with it."""

import asyncio
import functools
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from typing import Any, Protocol, TypeVar
from weakref import WeakSet

from slurmtui.config.schema import ClusterConfig
from slurmtui.errors import ConnectionLost, InternalError, LoginNeeded, SlurmtuiError, Unreachable
from slurmtui.model.question import Prompter
from slurmtui.remote.sharing.login import SharedLogin
from slurmtui.remote.ssh.config import Hop, Route, resolve_route
from slurmtui.remote.ssh.failures import LoginFailure, PrompterFailure, internal_failure
from slurmtui.remote.ssh.loader import UnusableAsyncssh, import_with_asyncssh
from slurmtui.remote.ssh.prompts import LoginPrompts, login_needed
from slurmtui.remote.ssh.tcp import Sockets
from slurmtui.remote.transport import (
    Channel,
    ChannelRefused,
    SshConnection,
    Stream,
    SubsystemRefused,
    Transport,
    Window,
    not_connected,
)

_Opened = TypeVar("_Opened", bound=Stream)
# One internal error may be a fluke, which should not end a wait of days.
_MAX_INTERNAL_ERRORS = 2


class SshClient(Protocol):
    """What the dialer needs of an SSH client, be that asyncssh or the system's `ssh`."""

    async def log_in(self, hop: Hop, jump: Any, prompts: LoginPrompts) -> SshConnection:
        """Logs in, through any `jump` that this client made. Raises LoginFailure or PrompterFailure."""


Borrow = Callable[[Hop], Awaitable[SshConnection | None]]
"""Finds a connection that somebody else has logged in on."""


class SharedConnection:
    """The one connection to a host that every cluster behind it uses."""

    def __init__(self, connection: SshConnection | None = None) -> None:
        self.users: set[object] = set()
        self._connection = connection
        self._lock = asyncio.Lock()
        self._failure: LoginFailure | PrompterFailure | None = None
        self._failed_at = 0.0

    async def get(self, log_in: Callable[[], Awaitable[SshConnection]], wanted_since: float) -> SshConnection:
        """Returns the live connection, logging in if need be.

        A login that failed after `wanted_since` failed for this caller too, and is not repeated.
        """
        async with self._lock:
            if self._connection and self._connection.alive:
                return self._connection
            if self._failure and self._failed_at > wanted_since:
                raise self._failure
            await self._hang_up()
            try:
                self._connection = await log_in()
            except (LoginFailure, PrompterFailure) as failure:
                # The next in line may be allowed to ask.
                if not (isinstance(failure, LoginFailure) and failure.kind is LoginNeeded):
                    self._failure, self._failed_at = failure, time.monotonic()
                raise
            return self._connection

    async def release(self, user: object) -> None:
        self.users.discard(user)
        if not self.users:
            await self._hang_up()

    async def _hang_up(self) -> None:
        connection, self._connection = self._connection, None
        if connection:
            await connection.close()


# The client, the hosts so far, and the transport, if the connection is for that one alone.
_Key = tuple[SshClient, Route, Transport | None]
Fallback = Callable[[UnusableAsyncssh], SshClient]


class Dialer:
    """Creates SSH transports that share jump hosts, unlocked keys and accepted host keys."""

    def __init__(self, prompter: Prompter) -> None:
        self._registry = _ConnectionRegistry(prompter)
        self._transports: list[Transport] = []

    def transport(
        self,
        cluster_name: str,
        config: ClusterConfig,
        borrow: Borrow | None = None,
        client: SshClient | None = None,
        fall_back: Fallback | None = None,
        shared: SharedLogin | None = None,
    ) -> Transport:
        """Returns a transport whose every connect tries `shared`, then `borrow`, then a login with `client`.

        That is asyncssh by default. If the installed one cannot be used, `fall_back` gives another.
        """
        transport = _SshTransport(cluster_name, config, self._registry, borrow, client, fall_back, shared)
        self._transports.append(transport)
        return transport

    async def close(self) -> None:
        await asyncio.gather(*(transport.close() for transport in self._transports))


class _ConnectionRegistry:
    def __init__(self, prompter: Prompter) -> None:
        self._prompter = prompter
        self._sockets = Sockets()
        self._logins: SshClient | None = None
        self._connections: dict[_Key, SharedConnection] = {}
        self._first_to_arrive: dict[Route, Transport] = {}
        self._usual_banners: dict[Hop, str] = {}
        self._from_proxies: dict[Hop, str] = {}
        self.needed_user: dict[Hop, bool] = {}
        """Whether the last login to each host took a password, a code or an approval."""

    @asynccontextmanager
    async def asyncssh(self, first_hop: Hop) -> AsyncIterator[SshClient]:
        """Gives the client for one login. Raises UnusableAsyncssh."""
        if self._logins:
            yield self._logins
            return
        # No login has been tried yet, so no host is known to be one that must not be dialled.
        async with self._sockets.connecting_ahead(first_hop):
            await import_with_asyncssh("slurmtui.remote.ssh.login")
            from slurmtui.remote.ssh.login import Logins

            self._logins = self._logins or Logins(self._sockets)
            yield self._logins

    async def log_in(
        self, client: SshClient, hop: Hop, jump: SshConnection | None, target: str, may_ask: bool
    ) -> SshConnection:
        banner, from_proxy = self._usual_banners.get(hop, ""), self._from_proxies.get(hop, "")
        prompts = LoginPrompts(
            self._prompter, hop, target, may_ask=may_ask, usual_banner=banner, usual_from_proxy=from_proxy
        )
        try:
            connection = await client.log_in(hop, jump, prompts)
        except (LoginFailure, PrompterFailure, SlurmtuiError):
            raise
        except Exception as error:
            raise internal_failure(error) from None
        finally:
            prompts.clear()
        if not prompts.saw_text:
            self._usual_banners[hop] = prompts.banner
        self._from_proxies[hop] = prompts.from_proxy
        self.needed_user[hop.without_alias()] = prompts.took_answer or prompts.took_approval
        return connection

    def connections(self, client: SshClient, route: Route, transport: Transport) -> list[SharedConnection]:
        """Returns a connection for each hop. A cluster's own may also serve as another's jump host."""
        route = tuple(hop.without_alias() for hop in route)
        keys: list[_Key] = [(client, route[:end], None) for end in range(1, len(route))]
        # Servers limit the commands per connection, so two clusters never run theirs on one.
        is_first = self._first_to_arrive.setdefault(route, transport) is transport
        keys.append((client, route, None if is_first else transport))
        return [self._connections.setdefault(key, SharedConnection()) for key in keys]


class _SshTransport:
    def __init__(
        self,
        name: str,
        config: ClusterConfig,
        registry: _ConnectionRegistry,
        borrow: Borrow | None,
        client: SshClient | None,
        fall_back: Fallback | None,
        shared: SharedLogin | None,
    ) -> None:
        self.shared = shared
        self._lender_needed_user = False
        self._name = name
        self._config = config
        self._registry = registry
        self._borrow = borrow
        self._client = client
        self._fall_back = fall_back
        self._attempts: set[asyncio.Task[None]] = set()
        self._lock = asyncio.Lock()
        self._held: list[SharedConnection] = []
        self._connection: SshConnection | None = None
        self._channels: WeakSet[Stream] = WeakSet()
        self._closed = asyncio.Event()
        self._internal_errors = 0
        self._given_up: SlurmtuiError | None = None

    @property
    def connected(self) -> bool:
        return self._connection is not None and self._connection.alive

    @property
    def needs_traffic(self) -> bool:
        return self._connection is not None and self._connection.alive and self._connection.needs_traffic

    @property
    def fault(self) -> ConnectionLost | None:
        if not (self._connection and (error := self._connection.internal_error)):
            return None
        described = internal_failure(error).to_error(self._name)
        return ConnectionLost(described.title, described.detail, described.hint)

    async def connect(self, *, may_ask: bool) -> None:
        if self.connected:
            return
        self._stop_after_internal_errors(may_ask)
        # A task of its own, so that close() can end it.
        attempt = asyncio.create_task(
            self._connect(may_ask, time.monotonic()), name=f"log in to {self._name}"
        )
        self._attempts.add(attempt)
        attempt.add_done_callback(self._attempts.discard)
        try:
            await attempt
        except asyncio.CancelledError:
            if (caller := asyncio.current_task()) and caller.cancelling():
                raise
            raise not_connected(self._name) from None

    def _stop_after_internal_errors(self, may_ask: bool) -> None:
        if fault := self.fault:
            self._connection = None
            self._internal_errors += 1
            if self._internal_errors >= _MAX_INTERNAL_ERRORS:
                self._given_up = InternalError(fault.title, fault.detail, fault.hint)
        elif may_ask and self._given_up:
            self._given_up, self._internal_errors = None, 0
        if self._given_up:
            raise self._given_up

    async def wait_lost(self) -> None:
        if not self._connection:
            return
        endings = [
            asyncio.ensure_future(self._connection.wait_closed()),
            asyncio.ensure_future(self._closed.wait()),
        ]
        try:
            await asyncio.wait(endings, return_when=asyncio.FIRST_COMPLETED)
        finally:
            for ending in endings:
                ending.cancel()
            await asyncio.wait(endings)

    async def open(self, command_line: str, window: Window | None = None) -> Channel:
        return await self._open(lambda connection: connection.open(command_line, window=window))

    async def dial(self, address: str, port: int) -> Stream:
        return await self._open(lambda connection: connection.open_tcp(address, port))

    async def open_subsystem(self, name: str) -> Channel:
        return await self._open(lambda connection: connection.open(name, subsystem=True))

    async def _open(self, opening: Callable[[SshConnection], Awaitable[_Opened]]) -> _Opened:
        if not (connection := self._connection) or not connection.alive:
            raise self.fault or not_connected(self._name)
        try:
            channel = await opening(connection)
        except (ChannelRefused, SubsystemRefused):
            if connection.alive:
                raise
            raise self.fault or not_connected(self._name) from None
        if connection is not self._connection:
            channel.close()
            raise not_connected(self._name)
        self._channels.add(channel)
        return channel

    async def close(self) -> None:
        self._connection = None
        self._closed.set()
        # The connection may live on as another cluster's jump host.
        for channel in list(self._channels):
            if not (self.shared and self.shared.has_taken_over(channel)):
                channel.close()
        for attempt in self._attempts:
            # A second cancellation would cut its clean-up short.
            if not attempt.cancelling():
                attempt.cancel()
        await asyncio.gather(*self._attempts, return_exceptions=True)
        await self._release(keep=[])

    async def _connect(self, may_ask: bool, since: float) -> None:
        async with self._lock:
            if self.connected:
                return
            route = await resolve_route(self._name, self._config)
            if not await self._borrow_shared(route, may_hold=True):
                try:
                    master = await self._borrow(route[-1]) if self._borrow else None
                    logging_in = self._hold_only(master) if master else self._log_in(route, may_ask, since)
                    self._connection = await logging_in
                except BaseException as error:
                    if self.shared:
                        self.shared.fail(unreachable=isinstance(error, Unreachable))
                    raise
                self._lender_needed_user = False
                self._lend(route, self._connection, is_ours=master is None)
            self._closed = asyncio.Event()

    async def borrow(self) -> bool:
        async with self._lock:
            if not self.connected:
                await self._borrow_shared(await resolve_route(self._name, self._config), may_hold=False)
                self._closed = asyncio.Event()
        return self.connected

    async def _borrow_shared(self, route: Route, *, may_hold: bool) -> bool:
        if not (self.shared and (borrowed := await self.shared.borrow(route, may_hold=may_hold))):
            return False
        self._lender_needed_user = borrowed.status.needed_user
        self._connection = await self._hold_only(borrowed)
        return True

    async def _hold_only(self, connection: SshConnection) -> SshConnection:
        self._held.append(shared := SharedConnection(connection))
        shared.users.add(self)
        await self._release(keep=[shared])
        return connection

    def _lend(self, route: Route, connection: SshConnection | None, *, is_ours: bool) -> None:
        """Lets the holder use the connection and its jump hosts, also after this transport is closed."""
        held, holder = list(self._held), object()

        async def release() -> None:
            for shared in reversed(held):
                await shared.release(holder)

        needed_user = any(self._registry.needed_user.get(hop.without_alias()) for hop in route)
        if (
            connection
            and self.shared
            and self.shared.lend(connection, release, needed_user=needed_user, is_ours=is_ours)
        ):
            for shared in held:
                shared.users.add(holder)

    async def _log_in(self, route: Route, may_ask: bool, since: float) -> SshConnection | None:
        if self._lender_needed_user and not may_ask:
            # Merely starting such a login can ring a phone, or count as a failed try.
            reason = f"{route[-1].account} requires a password, code or approval."
            raise login_needed(reason).to_error(self._name)
        if not self._client:
            try:
                async with self._registry.asyncssh(route[0]) as client:
                    return await self._log_in_with(client, route, may_ask, since)
            except UnusableAsyncssh as error:
                if not self._fall_back:
                    raise
                self._client = self._fall_back(error)
        return await self._log_in_with(self._client, route, may_ask, since)

    async def _log_in_with(
        self, client: SshClient, route: Route, may_ask: bool, since: float
    ) -> SshConnection | None:
        connections = self._registry.connections(client, route, self)
        await self._release(keep=connections)
        held_before = list(self._held)
        try:
            return await self._log_in_to_each_hop(route, connections, client, may_ask, since)
        except asyncio.CancelledError:
            # After a mere failure the jump hosts stay, so that the next try costs no second code.
            await self._release(keep=held_before)
            raise

    async def _log_in_to_each_hop(
        self,
        route: Route,
        connections: list[SharedConnection],
        client: SshClient,
        may_ask: bool,
        since: float,
    ) -> SshConnection | None:
        self._held = connections
        for shared in connections:
            shared.users.add(self)
        reached = None
        for hop, shared in zip(route, connections, strict=True):
            is_jump = shared is not connections[-1]
            name = f"{self._name}'s jump host" if is_jump else self._name
            target = f"{name} {hop.alias}" if is_jump and hop.alias != hop.hostname else name
            log_in = functools.partial(self._registry.log_in, client, hop, reached, target, may_ask)
            try:
                reached = await shared.get(log_in, since)
            except LoginFailure as failure:
                raise failure.to_error(name) from None
            except PrompterFailure as failure:
                raise failure.error from failure.error.__cause__
        return reached

    async def _release(self, keep: list[SharedConnection]) -> None:
        # From the far end, so that each disconnect can still pass through its jump host.
        for shared in reversed([shared for shared in self._held if shared not in keep]):
            self._held = [other for other in self._held if other is not shared]
            await shared.release(self)
