"""Lets a few tasks carry on in a background process, once the program has finished and printed all.

An SSH connection cannot be handed to another process, so the program forks, and the child keeps the loop.
"""

import os
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, NoReturn

# `--help` exits through here too, and must not wait for asyncio to load.
if TYPE_CHECKING:
    import asyncio

_runner: "asyncio.Runner | None" = None
_tasks: "list[asyncio.Task[None]]" = []


@contextmanager
def runner() -> "Iterator[asyncio.Runner]":
    """Yields the program's event loop, which stays open for tasks that carry on. End with `exit`."""
    import asyncio
    import selectors

    def new_loop() -> asyncio.AbstractEventLoop:
        # A child does not inherit a kqueue.
        has_kqueue = hasattr(selectors, "KqueueSelector")
        return asyncio.SelectorEventLoop(selectors.SelectSelector() if has_kqueue else None)

    global _runner
    _runner = current = _runner or asyncio.Runner(loop_factory=new_loop)
    try:
        yield current
    finally:
        if all(task.done() for task in _tasks):
            _runner = None
            current.close()


def is_possible(loop: "asyncio.AbstractEventLoop") -> bool:
    """Whether the event loop is the program's own, and not that of a program which uses the API."""
    return _runner is not None and _runner.get_loop() is loop


def carry_on(task: "asyncio.Task[None]") -> bool:
    """Lets the task outlive the program. Returns False where that is not possible."""
    if possible := is_possible(task.get_loop()):
        _tasks.append(task)
    return possible


def exit(code: int | None) -> NoReturn:
    """Exits the program, and leaves a process behind for as long as any task carries on."""
    if not _runner:
        sys.exit(code)
    import asyncio

    for stream in (sys.stdout, sys.stderr):
        with suppress(OSError):
            stream.flush()
    # The terminal hangs up as soon as the parent is gone, if that leads its session.
    signal.signal(signal.SIGHUP, signal.SIG_IGN)
    # Neither process runs finalizers, which in the parent would close the child's connections.
    try:
        if not os.fork():
            detach()
            for number in (signal.SIGTERM, signal.SIGINT):
                _runner.get_loop().add_signal_handler(number, lambda: [task.cancel() for task in _tasks])
            _runner.get_loop().run_until_complete(asyncio.wait(_tasks))
    except OSError as error:
        print(f"error: Cannot go on in the background: {error.strerror}", file=sys.stderr, flush=True)
        code = 1
    os._exit(code or 0)


def detach() -> None:
    """Leaves the terminal, the current folder, and every file that this process was given."""
    os.setsid()
    os.chdir("/")
    nowhere = os.open(os.devnull, os.O_RDWR)
    # Python's own are not inheritable. Whoever gave us one may wait for it to close, as `$(...)` does.
    for descriptor in map(int, os.listdir("/dev/fd")):
        with suppress(OSError):
            if os.get_inheritable(descriptor):
                os.dup2(nowhere, descriptor)
