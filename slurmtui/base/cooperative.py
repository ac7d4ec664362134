"""Lets long work on the event loop yield, above all to key presses."""

import asyncio
import math
import time
from collections.abc import AsyncIterator, Sequence
from typing import TypeVar

Item = TypeVar("Item")

BATCH = 250

# Handling one key takes many iterations of the event loop, so yielding once is not enough.
_TIME_TO_HANDLE_KEY = 0.025
# When the next key is due: a held key repeats no sooner, and a user who is navigating presses one by the end.
_NEXT_KEY_WINDOW = (0.022, 0.15)

# Once a key is handled the screen is painted, but the thread that writes it out needs the GIL too.
_TIME_TO_WRITE = 0.006

_answered_at = _asked_at = -math.inf


def note_keypress(*, answered: bool = False) -> None:
    """Pauses background work until this key is handled or, if it is `answered`, while the next is due."""
    global _answered_at, _asked_at
    now = time.monotonic()
    _answered_at, _asked_at = (now, -math.inf) if answered else (-math.inf, now)


def _should_pause() -> bool:
    now = time.monotonic()
    since_answer = now - _answered_at
    return (
        now - _asked_at < _TIME_TO_HANDLE_KEY
        or since_answer < _TIME_TO_WRITE
        or _NEXT_KEY_WINDOW[0] <= since_answer < _NEXT_KEY_WINDOW[1]
    )


async def yield_to_ui() -> None:
    """Lets the event loop run, for longer after a key. Call it between batches of a few milliseconds."""
    # A real sleep, so that the thread that reads the keyboard gets the GIL.
    await asyncio.sleep(0.0005)
    while _should_pause():
        await asyncio.sleep(0.005)


async def in_batches(items: Sequence[Item]) -> AsyncIterator[Sequence[Item]]:
    """Yields a long list in batches, and lets the event loop run between them."""
    for start in range(0, len(items), BATCH):
        if start:
            await yield_to_ui()
        yield items[start : start + BATCH]
