"""Runs parts of a transfer side by side.

sshd takes at most one window of data for each channel and round trip, so a distant host needs several.
"""

import asyncio
import math
import os
import stat
from collections.abc import Awaitable, Callable, Coroutine, Iterable, Iterator
from pathlib import Path
from typing import Self, TypeVar

from slurmtui.remote.shell_pool import MOST_STREAMS
from slurmtui.services.transfers.scan import SMALL_FILE

WINDOW = 2 << 20

# Its headers and padding in a tar stream.
_BYTES_FOR_EACH_FILE = 1800

_First = TypeVar("_First")
_Second = TypeVar("_Second")


class SideBySide:
    """Tasks of which a changing number may run at once. The first failure cancels the rest, and is raised."""

    def __init__(self, width: Callable[[], int]) -> None:
        self._width = width
        self._running: list[asyncio.Task[None]] = []

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, failure: type[BaseException] | None, *_: object) -> None:
        try:
            while self._running and not failure:
                await self._wait_for_one()
        finally:
            for task in self._running:
                task.cancel()
            await asyncio.gather(*self._running, return_exceptions=True)

    async def wait_for_room(self) -> None:
        while any(task.done() for task in self._running) or len(self._running) >= self._width():
            await self._wait_for_one()

    def start(self, work: Coroutine[None, None, None]) -> None:
        self._running.append(asyncio.create_task(work, name="copy a part"))

    async def _wait_for_one(self) -> None:
        await asyncio.wait(self._running, return_when=asyncio.FIRST_COMPLETED)
        # In the order of their starts, as a later one may have failed because of an earlier one.
        for task in [task for task in self._running if task.done()]:
            self._running.remove(task)
            task.result()


async def both(first: Awaitable[_First], second: Awaitable[_Second]) -> tuple[_First, _Second]:
    """Returns the results of two steps that run at once. If both fail, the first one's error is raised."""
    beside = asyncio.ensure_future(second)
    try:
        return await first, await beside
    finally:
        beside.cancel()
        await asyncio.gather(beside, return_exceptions=True)


def streams_for(sizes: Iterable[int]) -> int:
    """Returns how many streams it takes to send the small files among these sizes in one round trip."""
    total = 0
    for size in sizes:
        total += _BYTES_FOR_EACH_FILE + (size if size <= SMALL_FILE else 0)
        if total > (MOST_STREAMS - 1) * WINDOW:
            return MOST_STREAMS
    return max(1, math.ceil(total / WINDOW))


def local_sizes(paths: Iterable[Path]) -> Iterator[int]:
    """Yields the sizes of what is in and under these paths, as far as it can be read. It blocks."""
    waiting = list(map(str, paths))
    while waiting:
        try:
            found = os.lstat(path := waiting.pop())
            if stat.S_ISDIR(found.st_mode):
                waiting += (f"{path}/{name}" for name in os.listdir(path))
        except OSError:
            continue
        yield found.st_size
