"""Lets long work on the event loop give way, above all to the keyboard."""

import asyncio
import time

# Answering one key takes many turns of the loop, so yielding for a single turn is not enough.
_TIME_FOR_A_KEY = 0.025
# A key that is held down repeats no sooner, and somebody who is moving about presses the next one by then.
_NEXT_MOVE = (0.02, 0.15)

_quiet = (0.0, 0.0)


def yield_to_person(*, answered: bool = False) -> None:
    """Work pauses until a key is answered. If it has been, work goes on until the next one is due."""
    global _quiet
    now = time.monotonic()
    start, end = _NEXT_MOVE if answered else (0, _TIME_FOR_A_KEY)
    _quiet = (now + start, now + end)


async def breathe() -> None:
    """Call between batches of a few milliseconds."""
    # A real sleep, so that the thread that reads the keyboard gets the interpreter.
    await asyncio.sleep(0.0005)
    while _quiet[0] <= time.monotonic() < _quiet[1]:
        await asyncio.sleep(0.005)
