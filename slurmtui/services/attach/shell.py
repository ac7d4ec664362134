"""A shell or a command inside a job, on this process's terminal or pipes."""

import asyncio
import os
import re
import select
import shlex
import signal
import termios
import tty
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import contextmanager, suppress

from slurmtui.base.files import write_all
from slurmtui.base.text import printable
from slurmtui.errors import ActionFailed, SlurmtuiError, UsageError
from slurmtui.remote.attached import Attached, Marker, attach
from slurmtui.remote.command import Command, quote, to_shell_code
from slurmtui.remote.shell import Frames, Sink
from slurmtui.remote.transport import Channel, Window
from slurmtui.schedulers.capabilities import Allocates, SupportsExec
from slurmtui.services.attach.node import JobNode, wait_for_start
from slurmtui.services.cluster import Cluster

# Used by number, since the app replaces `sys.stdout`.
_STDIN, _STDOUT, _STDERR = range(3)
_READ_SIZE = 1 << 16

INTERRUPTED = 130

_USER_SHELL = 'exec "${SHELL:-/bin/sh}"'
# srun and kubectl report a failure on stderr, even amid the command's output, so they must see none.
# The shell that waits is silent too, and outlasts a signal to the job, which is the command's to handle.
_REPORT_STATUS = (
    "trap : HUP INT QUIT TERM USR1 USR2; "
    '{{ ( exec "${{BASH:-sh}}" ${{BASH:+--norc}} -c {text} 2>&3 3>&- ); }} 3>&2 2>/dev/null; {report}'
)
_CTRL_C = b"\x03"

_MakeError = Callable[[str], SlurmtuiError]


def window_size() -> Window | None:
    """Returns the terminal's type and size, or None unless both stdin and stdout are a terminal."""
    if not (os.isatty(_STDIN) and os.isatty(_STDOUT)):
        return None
    columns, rows = os.get_terminal_size(_STDOUT)
    return Window(os.environ.get("TERM") or "xterm", columns or 80, rows or 24)


@contextmanager
def raw_terminal(typed: Callable[[bytes], None], resized: Callable[[], None]) -> Iterator[None]:
    """Puts the terminal in raw mode, and passes every key to `typed`, ctrl+c too.

    `typed` gets empty bytes if the terminal goes away.
    """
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
    """Reads from stdin in a thread, since the event loop cannot wait for a file."""
    return await asyncio.to_thread(_read_stdin)


async def write_output(data: bytes) -> None:
    await asyncio.to_thread(write_all, _STDOUT, data)


async def write_errors(data: bytes) -> None:
    await asyncio.to_thread(write_all, _STDERR, data)


def _read_stdin() -> bytes:
    try:
        select.select([_STDIN], [], [])
        return os.read(_STDIN, _READ_SIZE)
    except OSError:
        return b""


async def run_shell(job_node: JobNode, argv: Sequence[str] = ()) -> int:
    """Runs the user's shell, or else `argv`, on a job's node. Returns its exit status."""
    window = window_size()
    started = Marker(window)
    text = f"{started.printing()}; {to_shell_code(Command(tuple(argv))) if argv else _USER_SHELL}"
    if window is None:
        ended = Marker(None)
        text = _REPORT_STATUS.format(text=quote(text), report=ended.print_on_stderr("$?"))
        async with attach(job_node.cluster.host, await job_node.command(text, terminal=False)) as attached:
            await wait_for_start(attached, started, job_node.refusal)
            return await _through_pipes(attached, ended)
    command = job_node.command(text, terminal=True)
    session = _TerminalSession(window, started, job_node.refusal, may_prompt=job_node.by_ssh)
    return await session.run(
        job_node.cluster, command, "" if argv else f"Entering {job_node}. Type exit to leave."
    )


def allocator(cluster: Cluster) -> Allocates:
    """Returns the scheduler, or raises if no interactive job can be started there."""
    cluster.refuse_if_read_only()
    if not isinstance(cluster.scheduler, Allocates):
        raise ActionFailed(
            f"slurmtui cannot start interactive jobs on {cluster.name}",
            hint="Open a shell in a running job instead, or use ssh."
            if isinstance(cluster.scheduler, SupportsExec)
            else "Log in with ssh, and use the scheduler's own command.",
        )
    return cluster.scheduler


def split_options(text: str) -> list[str]:
    try:
        return shlex.split(text)
    except ValueError as error:
        raise UsageError("These options cannot be read", str(error), "Quote them as in a shell.") from None


async def run_allocation(cluster: Cluster, native_options: Sequence[str]) -> int:
    """Runs a shell as a new interactive job, which ends with it. Returns its exit status."""
    scheduler = allocator(cluster)
    if not (window := window_size()):
        raise UsageError("An interactive job needs a terminal", hint="In a script, use `slurmtui submit`.")
    started = Marker(window)

    async def command() -> Command:
        return await scheduler.allocate(native_options, f"{started.printing()}; {_USER_SHELL}")

    def refusal(output: str) -> ActionFailed:
        return ActionFailed(f"No interactive job started on {cluster.name}", output, "Check the options.")

    await cluster.connect()
    greeting = f"Asking {cluster.name} for an interactive job. Press Ctrl+C to cancel; type exit to end it."
    return await _TerminalSession(window, started, refusal, may_prompt=True).run(cluster, command(), greeting)


class _TerminalSession:
    """A remote command on this terminal. It takes the keys at once, so ctrl+c can abort the start."""

    def __init__(self, window: Window, started: Marker, refusal: _MakeError, *, may_prompt: bool) -> None:
        self._window = window
        self._started = started
        self._refusal = refusal
        self._show = write_output if may_prompt else None
        self._channel: Channel | None = None
        self._typed_ahead = b""
        self._inside = False

    async def run(self, cluster: Cluster, command: Awaitable[Command], greeting: str) -> int:
        with raw_terminal(self._typed, self._resized):
            self._work = asyncio.create_task(self._attach(cluster, command, greeting), name="visit a job")
            try:
                await asyncio.wait([self._work])
            finally:
                if self._work.cancel():
                    await asyncio.wait([self._work])
        return INTERRUPTED if self._work.cancelled() else self._work.result()

    async def _attach(self, cluster: Cluster, command: Awaitable[Command], greeting: str) -> int:
        ready_command = await command
        if greeting:
            await write_output(f"{printable(greeting)}\r\n".encode())
        async with attach(cluster.host, ready_command, self._window) as attached:
            if self._show:
                self._connect_keys(attached.channel)
            await wait_for_start(attached, self._started, self._refusal, self._show)
            self._inside = True
            self._connect_keys(attached.channel)
            await copy_output(attached.stdout, write_output)
            return await attached.exit_status()

    def _connect_keys(self, channel: Channel) -> None:
        self._channel = channel
        channel.write(self._typed_ahead)
        self._typed_ahead = b""
        self._resized()

    def _typed(self, data: bytes) -> None:
        if not data or (_CTRL_C in data and not self._inside):
            self._work.cancel()
        elif self._channel:
            self._channel.write(data)
        else:
            self._typed_ahead += data

    def _resized(self) -> None:
        if self._channel and (window := window_size()):
            self._channel.resize(window)


async def _through_pipes(attached: Attached, ended: Marker) -> int:
    async def copy_errors() -> int:
        """Returns the command's exit status, or 0 if it was never reported."""
        reported = await attached.stderr.read_to(ended.marker, write_errors)
        if reported is None:
            return 0
        await copy_output(attached.stderr, write_errors)
        # What the command left running may write into the line.
        return int(digits[0]) if (digits := re.match(rb"\d{1,3}", reported)) else 1

    feeding = asyncio.create_task(pass_on_input(attached.channel), name="pass on stdin")
    output = asyncio.create_task(copy_output(attached.stdout, write_output), name="pass on stdout")
    errors = asyncio.create_task(copy_errors(), name="pass on stderr")
    try:
        await asyncio.gather(output, errors)
        launcher_status = await attached.exit_status()
        return errors.result() or launcher_status
    finally:
        for task in (feeding, output, errors):
            task.cancel()


async def pass_on_input(channel: Channel) -> None:
    while data := await read_input():
        channel.write(data)
        await channel.drain()
    channel.end_input()


async def copy_output(source: Frames, sink: Sink) -> None:
    while data := await source.read():
        await sink(data)
