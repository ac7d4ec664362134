"""Feeds that wait for each other, as those of an upload over several channels do."""

import asyncio
from collections.abc import AsyncIterator, Iterator
from contextlib import contextmanager, suppress

from slurmtui.remote.shell import Feed

# Less than sshd's window, so that only a slow link can hold it up.
_HEAD_START = 1 << 20
_SECONDS_BETWEEN_SIGNS_OF_LIFE = 5


class Staggered:
    """Starts each feed once the link has taken the beginning of the one before.

    A fast link does that at once. On a slow one they go in turn, and leave room for other commands.
    """

    def __init__(self) -> None:
        self._last = asyncio.Event()
        self._last.set()

    @contextmanager
    def in_turn(self, feed: Feed) -> Iterator[Feed]:
        earlier, is_under_way = self._last, asyncio.Event()
        self._last = is_under_way

        async def pieces() -> AsyncIterator[bytes]:
            async for nothing in _waiting_for(earlier):
                yield nothing
            sent = 0
            async for data in feed.pieces:
                yield data
                # The last byte may be held back.
                if (sent := sent + len(data)) >= min(_HEAD_START, feed.size - 1):
                    is_under_way.set()

        try:
            yield Feed(feed.size, pieces())
        finally:
            is_under_way.set()


def held_back(feed: Feed, until: asyncio.Event) -> Feed:
    """Returns an empty line and then the feed, whose last byte follows only once the event is set."""

    async def pieces() -> AsyncIterator[bytes]:
        yield b"\n"
        left = feed.size
        async for data in feed.pieces:
            if left := left - len(data):
                yield data
                continue
            yield data[:-1]
            async for nothing in _waiting_for(until):
                yield nothing
            yield data[-1:]

    return Feed(feed.size + 1, pieces())


async def _waiting_for(event: asyncio.Event) -> AsyncIterator[bytes]:
    """Yields empty pieces, which restart the timeout. The command that is waited for has its own."""
    while not event.is_set():
        with suppress(TimeoutError):
            async with asyncio.timeout(_SECONDS_BETWEEN_SIGNS_OF_LIFE):
                await event.wait()
        yield b""
