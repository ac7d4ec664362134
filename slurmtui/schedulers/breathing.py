"""Lets long work on the event loop give way, above all to the keyboard."""

import asyncio
import time

# Answering one key takes many turns of the loop, so yielding for a single turn is not enough.
_TIME_FOR_A_KEY = 0.025

_quiet_until = 0.0


def yield_to_person() -> None:
    global _quiet_until
    _quiet_until = time.monotonic() + _TIME_FOR_A_KEY


async def breathe() -> None:
    """Call between batches of a few milliseconds."""
    # A real sleep, so that the thread that reads the keyboard gets the interpreter.
    await asyncio.sleep(0.0005)
    if (left := _quiet_until - time.monotonic()) > 0:
        await asyncio.sleep(left)
