"""One host's part in a shared login: it borrows from a holder, or else becomes one."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from contextlib import ExitStack, suppress
from typing import TYPE_CHECKING

from slurmtui.base import background
from slurmtui.config.schema import ClusterConfig
from slurmtui.errors import ActionFailed
from slurmtui.model.question import LoginMessage, Prompter
from slurmtui.remote.openssh.mux import MasterGone
from slurmtui.remote.sharing import sockets
from slurmtui.remote.sharing.borrower import Borrowed, Request, Status, first_ready, tell
from slurmtui.remote.shell import Shell, Startup
from slurmtui.remote.shell_pool import ShellPool
from slurmtui.remote.ssh.config import Route
from slurmtui.remote.transport import SshConnection, Stream
from slurmtui.timings import timings

if TYPE_CHECKING:
    from slurmtui.remote.sharing.holder import Holder

_SAY_WAITING_AFTER = 2


class Sharing:
    """What the shared logins of one workspace have in common."""

    def __init__(self, prompter: Prompter, warn: Callable[[str], None]) -> None:
        self.prompter = prompter
        self.program = "a Python program"
        self.must_stay = False
        """Whether to pass by holders that end with their program."""
        self.problem: sockets.UnusableFolder | None = None
        self.holders: list[Holder] = []
        self._warn = warn

    def report(self, problem: sockets.UnusableFolder) -> None:
        if not self.problem and not self.must_stay:
            self._warn(f"{problem.title}. {problem.detail} {problem.hint}")
        self.problem = problem

    async def close(self) -> None:
        """Ends the holders. Those that others want stay in the background, or else for a little while."""
        ending = []
        for holder in self.holders:
            holder.leave()
            if not (holder.is_wanted and background.carry_on(holder.running)):
                ending.append(holder)
        try:
            if ending:
                await asyncio.wait([holder.running for holder in ending], timeout=timings().last_borrower)
        finally:
            for holder in ending:
                holder.end()
            await asyncio.gather(*(holder.running for holder in ending))


class SharedLogin:
    """The shared login of one transport, through all its reconnects."""

    def __init__(self, sharing: Sharing, name: str, config: ClusterConfig) -> None:
        self.borrowed: Borrowed | None = None
        self._sharing = sharing
        self._name = name
        self._config = config
        self._holder: Holder | None = None
        self._own_shells: tuple[Startup, ShellPool] | None = None
        self._key: str | None = None
        self._left: set[str] = set()

    def use_shells_of(self, startup: Startup, pool: ShellPool) -> None:
        self._own_shells = startup, pool

    async def borrow(self, route: Route, *, may_hold: bool = True) -> Borrowed | None:
        """Returns another process's connection. With none, others wait from now until `lend` or `fail`."""
        self._key, passed_by = sockets.login_key(route, self._config), set[str]()
        self.borrowed, is_unreachable = None, False
        try:
            folder = sockets.socket_folder()
            while not self.borrowed:
                async with sockets.locked(folder):
                    if is_unreachable or not (paths := self._holders_in(folder) - passed_by):
                        if may_hold:
                            self._hold(folder, self._key, route)
                        return None
                passed_by |= paths
                candidates = [Borrowed(route[-1], path, self._shed) for path in paths]
                self.borrowed = await self._first_ready(candidates)
                is_unreachable = any(other.found_unreachable for other in candidates)
        except sockets.UnusableFolder as problem:
            self._sharing.report(problem)
        return self.borrowed

    async def wait_for_holder(self) -> None:
        """Returns once a holder says that it is logged in."""
        while True:
            await asyncio.sleep(timings().look_for_holder)
            with suppress(sockets.UnusableFolder):
                for path in self._holders_in(sockets.socket_folder()):
                    with suppress(MasterGone, TimeoutError):
                        if (await tell(path, Request.STATUS)).lends(must_stay=self._sharing.must_stay):
                            return

    async def leave_holder(self) -> bool:
        """Stops borrowing from this holder for good. Returns whether it was."""
        if self.borrowed:
            self._left.add(self.borrowed.path)
            await self.borrowed.close()
        return self.borrowed is not None

    def lend(
        self,
        connection: SshConnection,
        release: Callable[[], Awaitable[None]],
        *,
        needed_user: bool,
        is_ours: bool,
    ) -> bool:
        """Lends the connection, and returns True if `release` will be called."""
        if not self._holder or self._holder.running.done():
            return False
        self._holder.spare.is_allowed = is_ours
        self._holder.lend(connection, release, needed_user=needed_user)
        return True

    def fail(self, *, unreachable: bool) -> None:
        if self._holder:
            self._holder.fail(unreachable=unreachable)

    def has_taken_over(self, channel: Stream) -> bool:
        return self._holder is not None and channel in self._holder.taken_over

    async def started_shell(self, startup: Startup) -> Shell | None:
        """Returns a shell that is ready for a command, if the holder has one."""
        if self.borrowed:
            return await self.borrowed.started_shell(startup)
        return await self._holder.spare.take(startup) if self._holder else None

    def need_session(self, keep: int) -> bool:
        """Asks other processes to close idle shells, but for `keep` each. Returns whether there are any."""
        if self.borrowed:
            self.borrowed.need_session(keep)
            return True
        return self._holder is not None and self._holder.need_session(keep)

    async def keep(self, seconds: int) -> None:
        """Makes the login stay until nobody has used it for so long. Call it while connected."""
        if self.borrowed:
            with suppress(MasterGone, TimeoutError):
                await tell(self.borrowed.path, Request.KEEP, seconds)
                return
        elif self._holder and not self._holder.running.done():
            self._holder.keep(seconds)
            startup = self._own_shells[0] if self._own_shells and self._holder.spare.is_allowed else None
            if startup and (shell := await self._idle_shell(startup)):
                self._holder.taken_over.add(shell.channel)
                self._holder.spare.put(startup, shell)
            return
        raise self._sharing.problem or ActionFailed(f"The login to {self._name} has ended", hint="Try again.")

    def _holders_in(self, folder: str) -> set[str]:
        # Servers limit the sessions of a connection, so two clusters of one process never use the same,
        # unless it only logs in for others.
        own = {holder.path for holder in self._sharing.holders if not self._sharing.must_stay}
        paths = sockets.sockets_in(folder, self._key) if self._key else []
        return set(paths) - own - self._left

    def _hold(self, folder: str, key: str, route: Route) -> None:
        from slurmtui.remote.sharing.holder import Holder

        status = Status(
            state="logging in",
            program=self._sharing.program,
            account=route[-1].account,
            clusters=(self._name,),
            kept_for=self._holder.status.kept_for if self._holder else 0,
            can_stay=background.is_possible(asyncio.get_running_loop()),
        )
        self._holder = Holder(sockets.listen(folder, key), status, self._idle_shell, self._shed)
        running = [holder for holder in self._sharing.holders if not holder.running.done()]
        self._sharing.holders = [*running, self._holder]

    async def _first_ready(self, candidates: list[Borrowed]) -> Borrowed | None:
        with ExitStack() as shown:
            say_at = time.monotonic() + _SAY_WAITING_AFTER

            def on_wait(status: Status) -> None:
                nonlocal say_at
                if time.monotonic() > say_at:
                    say_at = float("inf")
                    text = f"Waiting for the login of {status.program} (process {status.pid})."
                    shown.callback(
                        self._sharing.prompter.show(LoginMessage(status.account, self._name, text))
                    )

            return await first_ready(candidates, self._name, on_wait, must_stay=self._sharing.must_stay)

    async def _idle_shell(self, startup: Startup) -> Shell | None:
        if self._own_shells and self._own_shells[0] == startup:
            while shell := self._own_shells[1].give_up_idle():
                if await shell.is_alive():
                    return shell
        return None

    def _shed(self, keep: int) -> None:
        if self._own_shells:
            self._own_shells[1].shed(keep)
