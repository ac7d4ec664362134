"""A command with a session of its own, for a person or a program to talk to.

It gets the same environment as every other command: the login shell's, after `setup`.
"""

import asyncio
import os
import signal
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

from slurmtui.base.text import decode, encode
from slurmtui.errors import ActionFailed
from slurmtui.remote.command import Command, for_any_shell, to_trailing_arguments
from slurmtui.remote.host import STARTUP_TIMEOUT, Host, no_shell
from slurmtui.remote.shell import Frames, Sink, keep_last, new_marker
from slurmtui.remote.transport import Channel, ChannelRefused, TerminalRefused, Window

_TIME_TO_END = 3
_NO_TERMINAL = "none"
# A process with no terminal outlives its channel, and keeps its session. The end of its stdin is no sign
# that we have left, but a write that fails is. So a pulse goes to stderr, and is taken out here.
_WHILE_WATCHED = """
{{
  trap '' PIPE
  while sleep 1 2>/dev/null; printf '\\036%s' {pulse} >&2; do :; done
  kill -s TERM -- -$$
}} >/dev/null &
watcher=$!; trap : TERM
( {command} ); status=$?
kill $watcher 2>/dev/null; exit $status
"""


class NoSession(ActionFailed):
    """The server allows no further session."""


class Marker:
    """A line that a script prints to say how far it has come, and that nobody else sees."""

    def __init__(self, window: Window | None) -> None:
        self.token = new_marker()
        self.merged = window is not None
        # Output that could begin it is held back, so it begins with what no prompt ends in.
        self.marker = b"\036" + self.token.encode()

    def printing(self, word: str = "") -> str:
        """`word` is shell text."""
        return self._line(word) if self.merged else f"{self._line(word)}; {self.printing_on_stderr(word)}"

    def printing_on_stderr(self, word: str) -> str:
        return f"{self._line(word)} >&2"

    def _line(self, word: str) -> str:
        return f"printf '\\036%s%s\\n' {self.token} \"{word}\""


class Attached:
    def __init__(self, host: Host, channel: Channel, pulse: Marker) -> None:
        self.channel = channel
        self.stdout = Frames(channel.read)
        self.stderr = Frames(self._read_errors)
        self.ended = False
        self._host = host
        self._pulse = pulse.marker
        self._held = b""

    async def reach(self, signpost: Marker, before: Sink) -> str | None:
        """Returns its word, or None if the command ended first."""
        outputs = [self.stdout] if signpost.merged else [self.stdout, self.stderr]
        rests = await asyncio.gather(*(each.read_to(signpost.marker, before) for each in outputs))
        return None if rests[0] is None else decode(rests[0]).strip()

    async def exit_status(self) -> int:
        status = await self.channel.exit_status()
        self.ended = True
        if status is None:
            raise self._host.connection_lost_error()
        return status

    async def _read_errors(self) -> bytes:
        while more := await self.channel.read_errors():
            data = (self._held + more).replace(self._pulse, b"")
            start = data.rfind(self._pulse[0])
            cut = start if start >= 0 and self._pulse.startswith(data[start:]) else len(data)
            self._held = data[cut:]
            if cut:
                return data[:cut]
        rest, self._held = self._held, b""
        return rest


@asynccontextmanager
async def attach(
    host: Host, command: Command, window: Window | None = None, *, background: bool = False
) -> AsyncIterator[Attached]:
    """Leaving ends the command. One in the `background` never takes the last session."""
    ready, pulse = Marker(window), Marker(None)
    command_line, lines = _opening_words(host, command, ready, pulse)
    try:
        async with host.session(command_line, str(command), window, may_pause=not background) as channel:
            channel.write(encode(lines))
            attached = Attached(host, channel, pulse)
            pid = await _wait_until_ready(host, attached, ready)
            try:
                yield attached
            finally:
                if host.local and not window and not attached.ended:
                    await _terminate(int(pid), channel)
    except ChannelRefused:
        raise NoSession(
            f"{host.name} allows no further SSH session",
            hint="Close another shell or forward that uses this connection.",
        ) from None
    except TerminalRefused:
        raise ActionFailed(
            f"{host.name} gives SSH sessions no terminal",
            hint="A command still runs without one: `slurmtui shell JOB -- COMMAND </dev/null`.",
        ) from None


def _opening_words(host: Host, command: Command, ready: Marker, pulse: Marker) -> tuple[str, str]:
    """The session's command line, and what to send on its stdin."""
    text, announce = to_trailing_arguments(command), ready.printing("$$")
    if ready.merged:
        text = f"test -t 1 || {{ {ready.printing(_NO_TERMINAL)}; exit; }}; exec <&1; {announce}; {text}"
    else:
        text = f"{announce}; " + _WHILE_WATCHED.format(pulse=pulse.token, command=text)
    # dash drops exported bash functions such as `module`.
    lines = host.startup.lines(
        f"test -x /bin/bash && {for_any_shell(text, '/bin/bash --norc')}; {for_any_shell(text)}"
    )
    if not ready.merged:
        return host.startup.command_line, lines
    # Read from the terminal, the lines would make the login shell interactive, and enter its history.
    end = new_marker()
    return for_any_shell(f"{host.startup.command_line} <<'{end}'\n{lines}{end}\n"), ""


async def _wait_until_ready(host: Host, attached: Attached, ready: Marker) -> str:
    """Returns the command's process id."""
    printed, told = bytearray(), None
    with suppress(TimeoutError):
        async with asyncio.timeout(STARTUP_TIMEOUT):
            told = await attached.reach(ready, keep_last(printed, 2000))
    if told == _NO_TERMINAL:
        raise TerminalRefused
    if told:
        return told
    if not host.connected:
        raise host.connection_lost_error()
    raise no_shell(host.name, decode(bytes(printed)).strip())


async def _terminate(pid: int, channel: Channel) -> None:
    """Closing a process of this machine kills it, before it can end what it has started elsewhere."""
    with suppress(OSError, TimeoutError):
        os.killpg(pid, signal.SIGTERM)
        async with asyncio.timeout(_TIME_TO_END):
            await channel.exit_status()
