"""Resumes a transfer after dropped connections."""

import asyncio
from collections.abc import Callable
from typing import Generic, TypeVar

from slurmtui.errors import ConnectionLost, LoginNeeded, TimedOut, Unreachable
from slurmtui.model.transfer import TransferReport
from slurmtui.remote.reconnect import Outage
from slurmtui.services.transfers.transfer import Transfer

_MOST_TRIES_WITHOUT_PROGRESS = 5
_MOST_TRIES = 50
_HINT = "Run the same command again. It resumes where it stopped."

_Kind = TypeVar("_Kind", bound=Transfer)


class Resuming(Generic[_Kind]):
    """Resumes a transfer after dropped connections, for a command that has no poller to reconnect for it."""

    def __init__(self, create: Callable[[], _Kind], warn: Callable[[str], None]) -> None:
        self.current = create()
        self._create = create
        self._outage = Outage(warn)

    async def run(self) -> TransferReport:
        tries = 0
        while True:
            report = self.current.report
            try:
                if tries:
                    await self.current.cluster.connect()
                return await self.current.run()
            except (Unreachable, LoginNeeded) as error:
                if not tries and not isinstance(error, ConnectionLost):
                    raise
                tries += 1
                if report.copied_bytes:
                    self._outage.end()
                if (
                    isinstance(error, LoginNeeded | TimedOut)
                    or self._outage.failures >= _MOST_TRIES_WITHOUT_PROGRESS
                    or tries > _MOST_TRIES
                ):
                    title = f"The connection to {self.current.cluster.name} was lost"
                    raise ConnectionLost(title, "" if error.title == title else error.title, _HINT) from None
                await asyncio.sleep(self._outage.failed(error))
                self.current = self._create()
                self.current.report.started_files = report.started_files
