"""How many bulk reads may be on their way at once."""

import asyncio
import math
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

WIDEST = 256
_NARROWEST = 2
_TOLERATED_QUEUE_SECONDS = 0.15


class RequestWindow:
    """Widens until replies begin to queue, since all else on the link waits in that same queue."""

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self.width = 2 * _NARROWEST
        self._clock = clock
        self._places = asyncio.Semaphore(self.width)
        self._quickest = math.inf

    @asynccontextmanager
    async def place(self) -> AsyncIterator[None]:
        await self._places.acquire()
        change, began = 0, self._clock()
        try:
            yield
            change = self._change_after(self._clock() - began)
        finally:
            self.width += change
            for _ in range(1 + change):
                self._places.release()

    def _change_after(self, seconds: float) -> int:
        self._quickest = min(self._quickest, seconds)
        if seconds - self._quickest > _TOLERATED_QUEUE_SECONDS:
            return -1 if self.width > _NARROWEST else 0
        # A quick reply proves nothing of a width that is not used up.
        return 1 if self._places.locked() and self.width < WIDEST else 0
