"""Ends a command on Ctrl-C, SIGTERM or SIGHUP.

A handler runs between any two bytecodes. An exception from there breaks an import or a finalizer, and
cancelling a task from there breaks asyncio, so these handlers do neither.
"""

import os
import signal
import time
from collections.abc import Callable, Coroutine, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any, TypeVar

from slurmtui.base import background

Result = TypeVar("Result")

INTERRUPTED = 130
_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
# `timeout` and a closing terminal each send two at once.
_SECONDS_OF_ONE_SIGNAL = 0.5
_SECONDS_TO_CLOSE = 20


def exit_on_signals() -> None:
    """Makes a signal exit at once, since outside an event loop nothing is open that needs closing."""
    for number in _signals_not_ignored():
        signal.signal(number, _exit)


def run_until_interrupted(work: Callable[[], Coroutine[Any, Any, Result]]) -> Result:
    """Like `asyncio.run`. A signal cancels the work and raises KeyboardInterrupt, and a second one exits."""
    import asyncio

    first_signal_at = None

    def interrupt(*_: object) -> None:
        nonlocal first_signal_at
        if first_signal_at is None:
            first_signal_at = time.monotonic()
            # The loop may be stuck, as in a write to a full pipe.
            signal.signal(signal.SIGALRM, _exit)
            signal.alarm(_SECONDS_TO_CLOSE)
            with suppress(RuntimeError):  # It has just closed.
                loop.call_soon_threadsafe(task.cancel)
        elif time.monotonic() - first_signal_at > _SECONDS_OF_ONE_SIGNAL:
            _exit()

    with ExitStack() as until_closed, background.runner() as runner:
        loop = runner.get_loop()
        task = loop.create_task(work())
        until_closed.enter_context(_handled_by(interrupt))
        try:
            return loop.run_until_complete(task)
        except asyncio.CancelledError:
            if first_signal_at is None:
                raise
    raise KeyboardInterrupt


@contextmanager
def _handled_by(handler: Callable[..., None]) -> Iterator[None]:
    before = {number: signal.signal(number, handler) for number in _signals_not_ignored()}
    try:
        yield
    finally:
        for number, earlier in before.items():
            signal.signal(number, earlier)


def _signals_not_ignored() -> list[int]:
    """Returns the signals to handle. `nohup` and a shell's `&` start a program with some ignored."""
    return [number for number in _SIGNALS if signal.getsignal(number) is not signal.SIG_IGN]


def _exit(*_: object) -> None:
    os._exit(INTERRUPTED)
