"""The one connection to a host that every cluster behind it uses."""

import asyncio
import time
from collections.abc import Awaitable, Callable

from slurmtui.errors import LoginNeeded
from slurmtui.remote.ssh.client import Link
from slurmtui.remote.ssh.failure import LoginFailure, PrompterFailure


class SharedConnection:
    def __init__(self, connection: Link | None = None) -> None:
        self.users: set[object] = set()
        self._connection = connection
        self._turn = asyncio.Lock()
        self._failure: LoginFailure | PrompterFailure | None = None
        self._failed_at = 0.0

    async def get(self, log_in: Callable[[], Awaitable[Link]], wanted_since: float) -> Link:
        """A login that failed after `wanted_since` failed for this caller too, and is not repeated."""
        async with self._turn:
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
