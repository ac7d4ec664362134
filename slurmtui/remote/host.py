"""A machine that runs commands, however it is reached."""

import asyncio
import posixpath
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from functools import partial

from msgspec import Struct
from msgspec.structs import replace

from slurmtui.errors import ConnectionLost, TimedOut, Unreachable
from slurmtui.model.command_log import CommandLog
from slurmtui.remote.command import Command, Result, script
from slurmtui.remote.reconnect import LoginPolicy
from slurmtui.remote.shell import Feed, Shell, ShellEnded, Sink, Startup
from slurmtui.remote.shell_pool import Lane, SessionsInUse, ShellPool
from slurmtui.remote.transport import Channel, Stream, Transport, Window, connection_lost_error, not_connected

_CANCEL_GRACE_SECONDS = 2
_TIME_TO_ASK_FOR_A_SHELL = 0.005
# Shorter than the silence after which a master is probed, as sshd logs each probe.
_TRAFFIC_EVERY = 4
_WHO_AM_I = script("who-am-i", """printf '%s\\0' "$(id -un)" "$HOME" "$PWD" """)


class NoShell(Unreachable):
    """The login worked, but the account runs no commands."""


def no_shell(host: str, printed: str) -> NoShell:
    """Returns the error for a shell that printed this and did not start."""
    hint = "Check `setup`. If a start-up file exits or waits for input, set login_shell = false."
    return NoShell(f"The shell on {host} did not start", printed, hint)


class Account(Struct, frozen=True):
    """The user's name and folders on a host."""

    user: str
    home: str
    start_folder: str
    """Where relative paths start: the home folder over SSH, the current one on this machine."""

    def absolute(self, path: str, base: str | None = None) -> str:
        if path == "~" or path.startswith("~/"):
            path = self.home + path[1:]
        return posixpath.normpath(posixpath.join(base or self.start_folder, path))


class Host:
    """Runs commands on one machine, in a pool of long-lived shells over a transport."""

    def __init__(
        self,
        name: str,
        transport: Transport,
        startup: Startup,
        log: CommandLog | None = None,
        *,
        local: bool = False,
    ) -> None:
        self.name = name
        self.local = local
        self.startup_output = ""
        self.variables: dict[str, str] = {}
        """The Slurm and PMI variables in the environment of its commands, once it is connected."""
        self.clock_ahead: float | None = None
        """Seconds by which its clock is ahead of this machine's, once it has been reached."""
        self.while_shell_starts: Callable[[], object] = lambda: None
        """Called while the first shell starts, which leaves this process idle."""
        self.login_policy = LoginPolicy()
        self._transport = transport
        self.startup = startup
        self.log = log or CommandLog()
        self.shared = transport.shared
        self._pool = ShellPool(
            self._start_shell, self.shared.need_session if self.shared else lambda _: False
        )
        if self.shared:
            self.shared.use_shells_of(startup, self._pool)
        self._connecting = asyncio.Lock()
        self._became_connected = asyncio.Event()
        self._account: Account | None = None
        self._running: set[asyncio.Task[Result]] = set()
        self._traffic: asyncio.Task[None] | None = None
        self._prefetch: Command | None = None
        self._awaits_login = True
        """Whether the first login, or one that the user asked for, has yet to succeed or fail."""

    @property
    def connected(self) -> bool:
        return self._transport.connected

    @property
    def account(self) -> Account:
        if self._account is None:
            raise self._not_connected()
        return self._account

    async def connect(self) -> None:
        """Logs in if need be, as `reconnect.py` allows."""
        async with self._connecting:
            if not self.connected:
                await self.login_policy.log_in(self._log_in, self.borrow)
            if self._account is None:
                asyncio.get_running_loop().call_later(_TIME_TO_ASK_FOR_A_SHELL, self.while_shell_starts)
                try:
                    self._account = await self._find_account()
                except SessionsInUse:
                    if not (self.shared and await self.shared.leave_holder()):
                        raise
                    await self.login_policy.log_in(self._log_in)
                    self._account = await self._find_account()
            if self._transport.needs_traffic and (self._traffic is None or self._traffic.done()):
                self._traffic = asyncio.create_task(self._make_traffic(), name="keep a connection busy")
            self._became_connected.set()

    async def _log_in(self, may_prompt: bool) -> None:
        self._pool.clear(self._not_connected())
        self._awaits_login |= may_prompt
        try:
            with self.log.record(self.name, "(log in)") as entry:
                await self._transport.connect(may_ask=may_prompt)
                entry.outcome = "connected"
        finally:
            self._awaits_login = False

    async def borrow(self) -> bool:
        """Connects only if another slurmtui has a login to share. Returns whether it did."""
        self._pool.clear(self._not_connected())
        return self.shared is not None and await self._transport.borrow()

    def now(self) -> float:
        """Returns the time by the host's clock, which is that of its jobs and files."""
        return time.time() + (self.clock_ahead or 0)

    def connection_lost_error(self) -> ConnectionLost:
        return self._transport.fault or connection_lost_error(self.name)

    def _not_connected(self) -> ConnectionLost:
        """Returns the error for work without a connection. Only a failed network is blamed on that."""
        if self._awaits_login:
            return ConnectionLost(f"{self.name} is not connected yet", hint="Waiting for the login.")
        if self.login_policy.was_refused:
            return ConnectionLost(f"{self.name} is not connected", hint="It needs a login.")
        return self._transport.fault or not_connected(self.name)

    async def wait_connected(self) -> None:
        """Waits until another task, such as the poller, has logged in."""
        while not self.connected:
            self._became_connected.clear()
            await self._became_connected.wait()

    async def wait_lost(self) -> None:
        await self._transport.wait_lost()

    async def run(self, command: Command, lane: Lane = Lane.ACTION) -> Result:
        """Runs the command and returns its result.

        If cancelled, a command that has begun gets a moment to finish, which saves its shell.
        """
        chunks: list[bytes] = []
        begun = asyncio.Event()

        async def collect(data: bytes) -> None:
            chunks.append(data)

        running = asyncio.create_task(self._execute(command, collect, lane, begun), name="run a command")
        self._running.add(running)
        running.add_done_callback(self._forget)
        try:
            return replace(await asyncio.shield(running), stdout=b"".join(chunks))
        except asyncio.CancelledError:
            asyncio.get_running_loop().call_later(
                _CANCEL_GRACE_SECONDS if begun.is_set() else 0, running.cancel
            )
            raise

    def prefetch(self, command: Command) -> None:
        """Sends a quick query behind the next command, to save a round trip. Then `run` it without delay."""
        self._prefetch = command

    async def stream(self, command: Command, sink: Sink, lane: Lane, feed: Feed | None = None) -> Result:
        """Runs the command and passes its stdout to `sink` as it comes. Cancelling ends the command.

        If it fails, the command may have got only a part of `feed`.
        """
        return await self._execute(command, sink, lane, asyncio.Event(), feed)

    @asynccontextmanager
    async def session(
        self, command_line: str, shown: str, window: Window | None, *, may_pause: bool
    ) -> AsyncIterator[Channel]:
        """Opens a channel outside the pool of shells. `attached.py` runs a command on one."""
        opening = partial(self._transport.open, command_line, window)
        with self.log.record(self.name, shown) as entry:
            async with self._pool.extra_session(opening, may_pause=may_pause) as channel:
                yield channel
            entry.outcome = "ended"

    def reserve(self, shells: int) -> int:
        """Keeps this many shells ready, from the login on, and returns how many an upload may use at once."""
        return self._pool.reserve(shells, start=self.connected)

    async def dial(self, address: str, port: int) -> Stream:
        """Opens a TCP connection from the host. Raises ChannelRefused or ConnectionLost."""
        return await self._transport.dial(address, port)

    async def close(self) -> None:
        self._pool.clear(self._not_connected())
        if self._traffic:
            self._traffic.cancel()
        await self._transport.close()
        if self._running:
            await asyncio.wait(self._running, timeout=0.2)

    async def _find_account(self) -> Account:
        async with self._pool.borrow(Lane.ACTION) as shell:
            if shell.facts.user_and_home and not self.local:
                user, home = shell.facts.user_and_home
                return Account(user, home, home)
        user, home, start_folder, _ = (await self.run(Command(_WHO_AM_I))).output.split("\0")
        return Account(user, home, start_folder if self.local else home)

    async def _make_traffic(self) -> None:
        while self._transport.needs_traffic:
            await asyncio.sleep(_TRAFFIC_EVERY)
            with suppress(ConnectionLost):
                await self._pool.touch()

    async def _execute(
        self, command: Command, sink: Sink, lane: Lane, begun: asyncio.Event, feed: Feed | None = None
    ) -> Result:
        if not self.connected:
            raise self._not_connected()
        async with self._pool.borrow(lane) as shell:
            begun.set()
            with self.log.record(self.name, str(command), command.series) as entry:
                result = await self._run_on(shell, command, sink, feed)
                entry.outcome, entry.failed = (
                    f"exit {result.status}",
                    result.status != 0 and not command.series,
                )
                return result

    async def _run_on(self, shell: Shell, command: Command, sink: Sink, feed: Feed | None) -> Result:
        try:
            async with asyncio.timeout(command.timeout) as silence:

                async def pass_on(data: bytes) -> None:
                    await sink(data)
                    if not silence.expired():
                        silence.reschedule(asyncio.get_running_loop().time() + command.timeout)

                then, self._prefetch = self._prefetch, None
                is_another = then is not None and then.argv != command.argv
                return await shell.run(command, pass_on, feed, then if is_another else None)
        except TimeoutError:
            raise TimedOut(
                f"{self.name} gave no answer in {command.timeout:g} s",
                f"While running: {str(command)[:200]}",
                "The scheduler or a file system there may be stuck. Try again later.",
            ) from None
        except ConnectionLost:
            raise self.connection_lost_error() from None

    def _forget(self, running: asyncio.Task[Result]) -> None:
        self._running.discard(running)
        if not running.cancelled():
            running.exception()  # Its caller may have left, and asyncio would print it.

    async def _start_shell(self) -> Shell:
        with self.log.record(self.name, f"(start a {'login ' if self.startup.login else ''}shell)") as entry:
            shell = await self.shared.started_shell(self.startup) if self.shared else None
            shell, entry.outcome = (shell, "taken over") if shell else (await self._new_shell(), "ready")
        facts = shell.facts
        self.startup_output, self.variables = facts.startup_output, facts.variables
        self.clock_ahead = self.clock_ahead if facts.clock_ahead is None else facts.clock_ahead
        return shell

    async def _new_shell(self) -> Shell:
        try:
            return await Shell.started(await self._transport.open(self.startup.command_line), self.startup)
        except ShellEnded as ended:
            raise no_shell(self.name, str(ended)) if self.connected else self._not_connected() from None
