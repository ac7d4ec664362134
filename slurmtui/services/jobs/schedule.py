"""When to poll next. Sites ban tools that ask their controller too often."""

import asyncio
import time
from collections.abc import Callable
from contextlib import suppress

from slurmtui.base.backoff import backoff
from slurmtui.remote.reconnect import reconnect_pause
from slurmtui.timings import timings

_HURRY_FOR = 15
_WHILE_UNWATCHED = 60
_UNWATCHED_AFTER = 60
_LONGEST_BACK_OFF = 300


class PollSchedule:
    """The time until the next poll, from failures, the user's activity and the site's minimum interval."""

    # The wall clock, because the monotonic one stops while a laptop sleeps.
    def __init__(self, minimum: float, clock: Callable[[], float] = time.time) -> None:
        self._minimum = minimum
        self._clock = clock
        self._active_at = clock()
        self._hurried_at = self._polled_at = self._ended_at = float("-inf")
        self._failures = 0
        self._connected = True

    def note_activity(self) -> bool:
        """Returns whether the user has just come back."""
        was_away = self._clock() - self._active_at > _UNWATCHED_AFTER
        self._active_at = self._clock()
        return was_away

    def hurry(self) -> None:
        self._hurried_at, self._ended_at = self._clock(), float("-inf")

    def polling(self) -> None:
        self._polled_at = self._clock()

    def succeeded(self) -> None:
        self._failures, self._connected, self._ended_at = 0, True, self._clock()

    def failed(self, *, connected: bool) -> None:
        self._failures = self._failures + 1 if connected == self._connected else 1
        self._connected, self._ended_at = connected, self._clock()

    def delay(self) -> float:
        now = self._clock()
        interval = self._interval(now)
        # Capped, in case the clock was set back.
        return max(
            0,
            min(interval, self._ended_at + interval - now),
            min(self._minimum, self._polled_at + self._minimum - now),
        )

    def _interval(self, now: float) -> float:
        if not self._connected:
            return reconnect_pause(self._failures)
        if self._failures:
            return backoff(self._failures, timings().poll, _LONGEST_BACK_OFF)
        if now - self._hurried_at < _HURRY_FOR:
            return timings().poll_after_action
        return timings().poll if now - self._active_at < _UNWATCHED_AFTER else _WHILE_UNWATCHED


async def wait_at_most(seconds: float | None, event: asyncio.Event) -> None:
    """Waits for the event or the timeout, and raises nothing. With None there is no timeout."""
    with suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await event.wait()
