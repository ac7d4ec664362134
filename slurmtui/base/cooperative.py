"""Lets long work on the event loop give way, above all to the keyboard."""

import asyncio
import math
import time
from collections.abc import AsyncIterator, Sequence
from typing import TypeVar

Item = TypeVar("Item")

BATCH = 250

# Answering one key takes many turns of the loop, so yielding for a single turn is not enough.
_TIME_FOR_A_KEY = 0.025
# A key that is held down repeats no sooner, and somebody who is moving about presses the next one by then.
_NEXT_MOVE = (0.022, 0.15)

# The answer is painted by then, but the thread that writes it needs the interpreter too.
_TIME_TO_WRITE = 0.006

_answered_at = _asked_at = -math.inf


def note_keypress(*, answered: bool = False) -> None:
    """Pauses work until a key is answered or, if it has been, from when the next one is due."""
    global _answered_at, _asked_at
    now = time.monotonic()
    _answered_at, _asked_at = (now, -math.inf) if answered else (-math.inf, now)


def _is_quiet() -> bool:
    now = time.monotonic()
    since_answer = now - _answered_at
    return (
        now - _asked_at < _TIME_FOR_A_KEY
        or since_answer < _TIME_TO_WRITE
        or _NEXT_MOVE[0] <= since_answer < _NEXT_MOVE[1]
    )


async def yield_to_ui() -> None:
    """Lets the event loop run, for longer after a key. Call it between batches of a few milliseconds."""
    # A real sleep, so that the thread that reads the keyboard gets the interpreter.
    await asyncio.sleep(0.0005)
    while _is_quiet():
        await asyncio.sleep(0.005)


async def in_batches(items: Sequence[Item]) -> AsyncIterator[Sequence[Item]]:
    """Yields a long list in pieces, and gives way between them."""
    for start in range(0, len(items), BATCH):
        if start:
            await yield_to_ui()
        yield items[start : start + BATCH]
