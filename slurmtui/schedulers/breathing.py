"""Lets long work on the event loop give way, above all to the keyboard."""

import asyncio
import math
import time

# Answering one key takes many turns of the loop, so yielding for a single turn is not enough.
_TIME_FOR_A_KEY = 0.025
# A key that is held down repeats no sooner, and somebody who is moving about presses the next one by then.
_NEXT_MOVE = (0.022, 0.15)

# The answer is painted by then, but the thread that writes it needs the interpreter too.
_TIME_TO_WRITE = 0.006

_answered_at = _asked_at = -math.inf


def yield_to_person(*, answered: bool = False) -> None:
    """Work pauses until a key is answered. If it has been, work goes on until the next one is due."""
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


async def breathe() -> None:
    """Call between batches of a few milliseconds."""
    # A real sleep, so that the thread that reads the keyboard gets the interpreter.
    await asyncio.sleep(0.0005)
    while _is_quiet():
        await asyncio.sleep(0.005)
