"""Runs a command in a session of its own, for the user or a program to interact with.

It gets the same environment as every other command: the login shell's, after `setup`.
"""

import asyncio
import os
import signal
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

from slurmtui.base.text import decode, encode
from slurmtui.errors import ActionFailed
from slurmtui.remote.command import Command, for_any_shell, to_shell_code
from slurmtui.remote.host import Host, no_shell
from slurmtui.remote.shell import STARTUP_TIMEOUT, Frames, Sink, keep_last, new_marker
from slurmtui.remote.transport import Channel, ChannelRefused, TerminalRefused, Window

_SECONDS_TO_EXIT = 3
_NO_TERMINAL = "none"
# A process with no terminal outlives its channel, and keeps its session. The end of its stdin is no sign
# that we have left, but a write that fails is. So a heartbeat goes to stderr, and is filtered out.
_WITH_HEARTBEAT = """
{{
  trap '' PIPE
  while sleep 1 2>/dev/null; printf '\\036%s' {heartbeat} >&2; do :; done
  kill -s TERM -- -$$
}} >/dev/null &
watcher=$!; trap : TERM
( {command} ); status=$?
kill $watcher 2>/dev/null; exit $status
"""


class NoSession(ActionFailed):
    """The server allows no further session."""


class Marker:
    """A line that a script prints to report its progress. It is removed from the output."""

    def __init__(self, window: Window | None) -> None:
        self.token = new_marker()
        self.merged = window is not None
        # Output that could begin it is held back, so it begins with what no prompt ends in.
        self.marker = b"\036" + self.token.encode()

    def printing(self, value: str = "") -> str:
        """Returns shell code that prints the marker and `value`, itself shell code, on each output."""
        return self._line(value) if self.merged else f"{self._line(value)}; {self.print_on_stderr(value)}"

    def print_on_stderr(self, value: str) -> str:
        return f"{self._line(value)} >&2"

    def _line(self, value: str) -> str:
        return f"printf '\\036%s%s\\n' {self.token} \"{value}\""


class Attached:
    """A running command: its channel, and its output split at markers."""

    def __init__(self, host: Host, channel: Channel, heartbeat: Marker) -> None:
        self.channel = channel
        self.stdout = Frames(channel.read)
        self.stderr = Frames(self._read_errors)
        self.ended = False
        self._host = host
        self._heartbeat = heartbeat.marker
        self._held_back = b""

    async def reach(self, marker: Marker, before: Sink) -> str | None:
        """Reads up to the marker, and returns the value after it, or None if the command ended first."""
        outputs = [self.stdout] if marker.merged else [self.stdout, self.stderr]
        rests = await asyncio.gather(*(output.read_to(marker.marker, before) for output in outputs))
        return None if rests[0] is None else decode(rests[0]).strip()

    async def exit_status(self) -> int:
        status = await self.channel.exit_status()
        self.ended = True
        if status is None:
            raise self._host.connection_lost_error()
        return status

    async def _read_errors(self) -> bytes:
        while more := await self.channel.read_errors():
            data = (self._held_back + more).replace(self._heartbeat, b"")
            start = data.rfind(self._heartbeat[0])
            cut = start if start >= 0 and self._heartbeat.startswith(data[start:]) else len(data)
            self._held_back = data[cut:]
            if cut:
                return data[:cut]
        rest, self._held_back = self._held_back, b""
        return rest


@asynccontextmanager
async def attach(
    host: Host, command: Command, window: Window | None = None, *, background: bool = False
) -> AsyncIterator[Attached]:
    """Starts the command, and ends it after the block. With `background` it never takes the last session."""
    ready, heartbeat = Marker(window), Marker(None)
    command_line, lines = _session_script(host, command, ready, heartbeat)
    try:
        async with host.session(command_line, str(command), window, may_pause=not background) as channel:
            channel.write(encode(lines))
            attached = Attached(host, channel, heartbeat)
            pid = await _wait_until_ready(host, attached, ready)
            try:
                yield attached
            finally:
                if host.local and not window and not attached.ended:
                    await _terminate(int(pid), channel)
    except ChannelRefused:
        raise NoSession(
            f"{host.name} allows no more SSH sessions",
            hint="Close another shell or forward that uses this connection.",
        ) from None
    except TerminalRefused:
        raise ActionFailed(
            f"{host.name} does not allow a terminal in SSH sessions",
            hint="A command still runs without one: `slurmtui shell JOB -- COMMAND </dev/null`.",
        ) from None


def _session_script(host: Host, command: Command, ready: Marker, heartbeat: Marker) -> tuple[str, str]:
    """Returns the session's command line, and what to send on its stdin."""
    text, announce = to_shell_code(command), ready.printing("$$")
    if ready.merged:
        text = f"test -t 1 || {{ {ready.printing(_NO_TERMINAL)}; exit; }}; exec <&1; {announce}; {text}"
    else:
        text = f"{announce}; " + _WITH_HEARTBEAT.format(heartbeat=heartbeat.token, command=text)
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
    printed, reply = bytearray(), None
    with suppress(TimeoutError):
        async with asyncio.timeout(STARTUP_TIMEOUT):
            reply = await attached.reach(ready, keep_last(printed, 2000))
    if reply == _NO_TERMINAL:
        raise TerminalRefused
    if reply:
        return reply
    if not host.connected:
        raise host.connection_lost_error()
    raise no_shell(host.name, decode(bytes(printed)).strip())


async def _terminate(pid: int, channel: Channel) -> None:
    """Sends a local command SIGTERM, as closing would kill it before it can end what it started elsewhere."""
    with suppress(OSError, TimeoutError):
        os.killpg(pid, signal.SIGTERM)
        async with asyncio.timeout(_SECONDS_TO_EXIT):
            await channel.exit_status()
