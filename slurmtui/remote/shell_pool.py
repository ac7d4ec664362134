"""The shells of one connection, shared out so that slow work never delays quick work."""

import asyncio
import time
from collections import deque
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import ExitStack, asynccontextmanager
from enum import Enum
from weakref import WeakSet

from slurmtui.errors import Unreachable
from slurmtui.remote.command import Command, script
from slurmtui.remote.shell import Shell, discard
from slurmtui.remote.transport import Channel, ChannelRefused
from slurmtui.timings import timings

_MAX_IDLE = 3
# sshd frees a closed session a moment late, and refuses a new one until then.
_SESSION_FREED_WITHIN = 2
_PAUSE_AFTER_REFUSAL = 0.1
# On a connection that is shared with the user's own ssh, sessions come free again.
_LIMIT_EXPIRES_AFTER = 120
# Where processes take turns with few sessions, a turn is long enough for a short command.
_SHORTEST_TURN = 1
_LONGEST_PAUSE = 1
_NEED_LASTS = 1.2
_PAUSE_AFTER_TURN = 0.6


class SessionsInUse(Unreachable):
    """Other processes keep every session that a shared login is allowed."""


class Lane(Enum):
    """A kind of work, with its own limit on the shells that it may use at once."""

    POLL = "poll"
    HISTORY = "history"
    ACTION = "action"
    LOG = "log"
    FILES = "files"
    TRANSFER = "transfer"
    WRITE = "write"


# Together under sshd's default of ten sessions. Two, so that one dead mount does not block a lane.
_WIDTH = {Lane.POLL: 1, Lane.HISTORY: 1, Lane.ACTION: 2, Lane.LOG: 2, Lane.FILES: 2, Lane.TRANSFER: 1}
# Only an upload uses more than one, and no more than `reserve` gives it.
MOST_STREAMS = _WIDTH[Lane.WRITE] = 6


class ShellPool:
    """Opens shells as they are needed. Where the server allows few, work takes turns on them."""

    def __init__(
        self, start_shell: Callable[[], Awaitable[Shell]], ask_others: Callable[[int], bool] = lambda _: False
    ) -> None:
        """`ask_others` has other processes on the connection `shed`, and returns whether there are any."""
        self._ask_others = ask_others
        self._needed_at = [float("-inf")] * 2
        """When another process last asked this one to keep no shell, or only one."""
        self._shed_at = float("-inf")
        self._start_shell = start_shell
        self._lanes = {lane: asyncio.Semaphore(width) for lane, width in _WIDTH.items()}
        self._shells: dict[Shell, float] = {}
        """Each with the time at which it was added."""
        self._idle: list[Shell] = []
        self._waiting: deque[asyncio.Future[Shell]] = deque()
        self._yielding: WeakSet[asyncio.Future[Shell]] = WeakSet()
        self._growing: asyncio.Task[None] | None = None
        self._server_limit = 0
        self._reserved = 0
        self._pauses = 0
        self._waiting_to_close = 0
        self._limit_met_at = self._closed_one_at = float("-inf")

    @property
    def size(self) -> int:
        return len(self._shells)

    @asynccontextmanager
    async def borrow(self, lane: Lane) -> AsyncIterator[Shell]:
        async with self._lanes[lane]:
            shell = await self._take(yields=lane is Lane.WRITE)
            try:
                yield shell
            finally:
                self._give_back(shell)

    def reserve(self, count: int, *, start: bool) -> int:
        """Keeps `count` shells until the next call. They start together: now, or with the next one.

        Returns how many one piece of work may use, which leaves one for others where the server allows few.
        """
        is_limited = time.monotonic() - self._limit_met_at < _LIMIT_EXPIRES_AFTER
        self._reserved = count = min(count, max(1, self._server_limit - 1)) if is_limited else count
        if start and self.size < count and (self._growing is None or self._growing.done()):
            self._growing = asyncio.create_task(self._add_shells(), name="start shells")
        while len(self._idle) > max(_MAX_IDLE, count):
            self._give_back(self._idle.pop())
        return count

    @asynccontextmanager
    async def extra_session(
        self, open_channel: Callable[[], Awaitable[Channel]], *, may_pause: bool
    ) -> AsyncIterator[Channel]:
        """Opens a session outside the pool. Where the server allows no more, a shell is closed for it.

        The last shell is closed only with `may_pause`, and all work then waits. Raises ChannelRefused.
        """
        with ExitStack() as pause:
            try:
                channel = await open_channel()
            except ChannelRefused:
                self._pauses += 1
                pause.callback(self._resume)
                channel = await self._make_room(open_channel, keep=0 if may_pause else 1)
            if self._shells or not may_pause:
                pause.close()
            try:
                yield channel
            finally:
                channel.close()
                self._closed_one_at = time.monotonic()

    async def _make_room(self, open_channel: Callable[[], Awaitable[Channel]], keep: int) -> Channel:
        if self.size > keep:
            # If the awaited shell dies instead of falling idle, another must still be started.
            self._waiting_to_close += 1
            try:
                shell = await self._take()
            finally:
                self._waiting_to_close -= 1
            shell.close()
            self._give_back(shell)
        began = time.monotonic()
        while True:
            try:
                return await open_channel()
            except ChannelRefused:
                # Others may first have to finish their turn.
                patience = _SESSION_FREED_WITHIN * (3 if self._ask_others(keep) else 1)
                if time.monotonic() - began > patience:
                    raise
            await asyncio.sleep(_PAUSE_AFTER_REFUSAL)

    def _resume(self) -> None:
        self._pauses -= 1
        self._grow()

    async def touch(self) -> None:
        """Makes one round trip that runs nothing, if a shell is idle."""
        if self._idle:
            shell = self._idle.pop()
            try:
                await shell.run(Command(script("touch", ":")), discard)
            finally:
                self._give_back(shell)

    def give_up_idle(self) -> Shell | None:
        """Returns an idle shell, which then no longer belongs to the pool."""
        if not self._idle:
            return None
        del self._shells[shell := self._idle.pop()]
        self._limit_met_at = float("-inf")
        return shell

    def shed(self, keep: int) -> None:
        """Closes idle shells for another process, and those that soon fall idle, until `keep` are left."""
        self._needed_at[min(keep, 1)] = time.monotonic()
        for shell in list(self._idle):
            self._idle.remove(shell)
            self._give_back(shell)

    def _must_shed(self, shell: Shell) -> bool:
        now = time.monotonic()
        return now - self._shells.get(shell, now) > _SHORTEST_TURN and any(
            self.size > keep and now - asked < _NEED_LASTS for keep, asked in enumerate(self._needed_at)
        )

    def clear(self, reason: Exception) -> None:
        """Drops the shells of a connection that has ended, and raises `reason` in those who wait for one."""
        if self._growing:
            self._growing.cancel()
            self._growing = None
        for shell in self._shells:
            shell.close()
        self._shells.clear()
        self._idle.clear()
        self._limit_met_at = float("-inf")
        self._fail_waiting(reason)

    async def _take(self, *, yields: bool = False) -> Shell:
        """Returns a shell. One who `yields` lets others go first, as an upload asks for many at once."""
        if self._idle:
            return self._idle.pop()
        # Served by whichever comes first: a shell that falls idle, or a new one.
        waiter: asyncio.Future[Shell] = asyncio.get_running_loop().create_future()
        ahead = sum(1 for each in self._waiting if yields or each not in self._yielding)
        self._waiting.insert(ahead, waiter)
        if yields:
            self._yielding.add(waiter)
        self._grow()
        try:
            return await waiter
        except asyncio.CancelledError:
            if waiter in self._waiting:
                self._waiting.remove(waiter)
            elif not waiter.cancelled() and not waiter.exception():
                self._give_back(waiter.result())
            raise

    def _give_back(self, shell: Shell) -> None:
        if self._must_shed(shell):
            self._shed_at = time.monotonic()
            shell.close()
        while self._waiting and not shell.closed:
            if not (waiter := self._waiting.popleft()).done():
                waiter.set_result(shell)
                return
        if shell.closed or len(self._idle) >= max(_MAX_IDLE, self._reserved):
            shell.close()
            self._shells.pop(shell, None)
            self._closed_one_at = time.monotonic()
            self._grow()
        else:
            self._idle.append(shell)

    def _grow(self) -> None:
        if self._waiting and (self._growing is None or self._growing.done()):
            self._growing = asyncio.create_task(self._add_shells(), name="start shells")

    @property
    def _at_limit(self) -> bool:
        return (
            self.size >= self._server_limit and time.monotonic() - self._limit_met_at < _LIMIT_EXPIRES_AFTER
        )

    async def _add_shells(self) -> None:
        began = time.monotonic()
        while self._lacking and not self._at_limit and not (self._pauses and not self._waiting_to_close):
            if (rest := self._shed_at + _PAUSE_AFTER_TURN - time.monotonic()) > 0:
                await asyncio.sleep(rest)
                continue
            try:
                await self._add_together(self._lacking)
                began = time.monotonic()
            except ChannelRefused:
                if failure := await self._after_refusal(time.monotonic() - began):
                    self._fail_waiting(failure)
                    return
            except Exception as error:
                if not (self._reserved and self._shells):
                    self._fail_waiting(error)
                    return
                # Such as a limit on processes. The work takes turns on the shells that did start.
                self._server_limit, self._limit_met_at = self.size, time.monotonic()

    @property
    def _lacking(self) -> int:
        return max(self._reserved - self.size, 1 if self._waiting else 0)

    async def _add_together(self, count: int) -> None:
        """Starts shells at once, and raises the first failure when all are settled."""

        async def add() -> None:
            shell = await self._start_shell()
            self._shells[shell] = time.monotonic()
            self._give_back(shell)

        for failure in await asyncio.gather(*(add() for _ in range(count)), return_exceptions=True):
            if failure:
                raise failure

    async def _after_refusal(self, waited: float) -> Unreachable | None:
        """Pauses or notes the server's limit, or else returns the error to give up with."""
        now, is_shared = time.monotonic(), self._ask_others(min(self.size, 1))
        if is_shared and not self._shells:
            if waited > timings().shared_session:
                return SessionsInUse(
                    "All the SSH sessions of the shared login are in use",
                    hint="End the shell, editor or stopped command that another slurmtui has there.",
                )
            # sshd logs each refusal.
            await asyncio.sleep(min(_PAUSE_AFTER_REFUSAL + waited / 2, _LONGEST_PAUSE))
        elif (now - self._closed_one_at if self._shells else waited) < _SESSION_FREED_WITHIN:
            await asyncio.sleep(_PAUSE_AFTER_REFUSAL)
        elif self._shells:
            self._server_limit, self._limit_met_at = self.size, now
        else:
            return Unreachable("The server refuses to run commands", hint="Check that `ssh HOST true` works.")
        return None

    def _fail_waiting(self, reason: Exception) -> None:
        while self._waiting:
            if not (waiter := self._waiting.popleft()).done():
                waiter.set_exception(reason)
