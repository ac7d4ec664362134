"""This process's own stdin, stdout and stderr, lent to a command elsewhere.

They are used by number, since the app replaces `sys.stdout`.
"""

import asyncio
import os
import select
import signal
import termios
import tty
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from slurmtui.remote.transport import Window

_STDIN, _STDOUT, _STDERR = range(3)
_READ_SIZE = 1 << 16


def window_size() -> Window | None:
    """None unless a person both types and watches."""
    if not (os.isatty(_STDIN) and os.isatty(_STDOUT)):
        return None
    columns, rows = os.get_terminal_size(_STDOUT)
    return Window(os.environ.get("TERM") or "xterm", columns or 80, rows or 24)


@contextmanager
def raw(typed: Callable[[bytes], None], resized: Callable[[], None]) -> Iterator[None]:
    """Every key goes to `typed`, ctrl+c too. It gets an empty piece if the terminal goes away."""
    loop = asyncio.get_running_loop()

    def read() -> None:
        if not (data := _read_stdin()):
            loop.remove_reader(_STDIN)
        typed(data)

    modes, on_resize = termios.tcgetattr(_STDIN), signal.getsignal(signal.SIGWINCH)
    tty.setraw(_STDIN, termios.TCSADRAIN)
    # Not in a thread, which would take one more key after the end.
    loop.add_reader(_STDIN, read)
    loop.add_signal_handler(signal.SIGWINCH, resized)
    try:
        yield
    finally:
        loop.remove_reader(_STDIN)
        loop.remove_signal_handler(signal.SIGWINCH)
        signal.signal(signal.SIGWINCH, on_resize)
        # Keys that were meant for the shell must not reach the app.
        with suppress(termios.error):
            termios.tcsetattr(_STDIN, termios.TCSAFLUSH, modes)


async def read_input() -> bytes:
    """In a thread, since the event loop cannot wait for a file."""
    return await asyncio.to_thread(_read_stdin)


async def write_output(data: bytes) -> None:
    await asyncio.to_thread(_write, _STDOUT, data)


async def write_errors(data: bytes) -> None:
    await asyncio.to_thread(_write, _STDERR, data)


def _read_stdin() -> bytes:
    try:
        select.select([_STDIN], [], [])
        return os.read(_STDIN, _READ_SIZE)
    except OSError:
        return b""


def _write(descriptor: int, data: bytes) -> None:
    while data:
        try:
            data = data[os.write(descriptor, data) :]
        except BlockingIOError:
            select.select([], [descriptor], [])
