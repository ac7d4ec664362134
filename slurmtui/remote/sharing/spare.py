"""The shell that a holder keeps started, so that a borrower's command costs one round trip."""

import asyncio
import math
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress

from slurmtui.remote.shell import Shell, ShellEnded, Startup
from slurmtui.remote.transport import Channel, ChannelRefused

# sshd frees a closed session a moment late.
_PAUSES = (0, 0.1, 0.3)
_QUIET_AFTER_A_NEED = 2


class SpareShell:
    """At most one idle shell, of the kind that was last asked for. It gives way to any other session."""

    def __init__(self, open_channel: Callable[[str], Awaitable[Channel]]) -> None:
        self.is_allowed = True
        """False on the user's own ControlMaster, whose `ssh` could not ask for the session back."""
        self._open_channel = open_channel
        self._startup: Startup | None = None
        self._shell: Shell | None = None
        self._starting: asyncio.Task[None] | None = None
        self._given_up_at = -math.inf

    async def take(self, startup: Startup) -> Shell | None:
        if startup != self._startup or not (shell := self._shell):
            return None
        self._shell = None
        return shell if await shell.is_alive() else None

    def put(self, startup: Startup, shell: Shell) -> None:
        self.close()
        self._startup, self._shell = startup, shell

    def replace(self, startup: Startup | None = None) -> None:
        """Starts another in the background, unless there is one."""
        if self.is_allowed and startup and startup != self._startup:
            self.close()
            self._startup = startup
        if self._startup and not self._shell and (self._starting is None or self._starting.done()):
            self._starting = asyncio.create_task(self._start(self._startup), name="start a spare shell")

    def give_way(self) -> bool:
        """Frees its session for a while. Returns whether it may have had one."""
        had_one = self._shell is not None or not (self._starting is None or self._starting.done())
        self._given_up_at = time.monotonic()
        self.close()
        return had_one

    def close(self) -> None:
        if self._starting:
            self._starting.cancel()
        if self._shell:
            self._shell.close()
        self._starting = self._shell = None

    async def _start(self, startup: Startup) -> None:
        await asyncio.sleep(max(0, self._given_up_at + _QUIET_AFTER_A_NEED - time.monotonic()))
        # A borrower that starts its own reports why that fails.
        with suppress(ShellEnded):
            for pause in _PAUSES:
                await asyncio.sleep(pause)
                with suppress(ChannelRefused):
                    self._shell = await Shell.started(await self._open_channel(startup.command_line), startup)
                    return
