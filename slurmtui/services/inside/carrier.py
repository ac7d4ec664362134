"""A command on the host that carries connections to a job's port."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Coroutine

from slurmtui.errors import SlurmtuiError
from slurmtui.remote.transport import Stream


class Carrier(ABC):
    """Starts at once, and lasts until it is closed, the job ends or the link is lost."""

    def __init__(self, run: Coroutine[None, None, None]) -> None:
        self._failure: SlurmtuiError | None = None
        self._settled = asyncio.Event()
        """Set by `run` once it is ready, or has ended."""
        self._running = asyncio.create_task(run, name="carry connections to a port")

    @property
    def ended(self) -> bool:
        return self._running.done()

    async def connect(self) -> Stream | None:
        """None if nothing listens there. Raises if the command could not start."""
        await self._settled.wait()
        if self._failure:
            raise self._failure
        return None if self.ended else await self._connect()

    async def close(self) -> None:
        self._running.cancel()
        await asyncio.wait([self._running])

    @abstractmethod
    async def _connect(self) -> Stream | None: ...
