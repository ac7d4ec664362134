"""One long-lived POSIX shell that runs commands in turn, their output framed by random markers.

The account's own shell may be tcsh or fish and may print anything, so it only ever sees fixed
lines. A shell reads ahead on its stdin, so nothing is sent to the next one until it says it is ready.
"""

import asyncio
import os
import re
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import suppress
from typing import Self

from msgspec import Struct

from slurmtui.base.text import decode, encode
from slurmtui.base.versioned_json import from_json, to_json
from slurmtui.errors import ConnectionLost
from slurmtui.remote.command import FEED_GUARD, Command, Result, to_fed_shell, to_shell
from slurmtui.remote.transport import Channel

Sink = Callable[[bytes], Awaitable[None]]

STARTUP_TIMEOUT = 30
_FRESH_FOR = 2
"""The seconds for which the reply to a command that was sent ahead may be used."""
_MAX_STDERR_BYTES = 1 << 16
_FEED_CHUNK_BYTES = 1 << 18

# A process with no pty outlives its channel. So `cat` relays stdin, and when that ends it kills the
# process group, with whatever hangs in it. Naming the group by `$$` makes this a no-op unless we lead it.
_SERVE = "{ready}; {{ cat; kill -s KILL -- -$$; }} 2>/dev/null | {{ {shell} -s; kill -s KILL -- -$$; }}"
# Begins the last line of the start-up text, and does nothing.
_END = "true last"
_END_OF_HOME = ":end:"
# They shape a new job, so they must be known before a submit, and are not worth a round trip.
_PRINT_VARIABLES = (
    'env | LC_ALL=C sed -n -E -e /^SLURM_JWT=/d -e "/^(SBATCH_|SLURM|SRUN_|PMI)/p" | LC_ALL=C tr "\\n" "\\1"'
)
_VARIABLE = re.compile(r"(\w+)=([^\x01]*)\x01", re.ASCII)


class Startup(Struct, frozen=True):
    """How a shell is started on the host: as a login shell or not, and with which `setup` lines."""

    login: bool = False
    """Whether to go through the account's login shell first, for its PATH, modules and limits."""
    setup: str | None = None

    @property
    def command_line(self) -> str:
        if not self.login and not self.setup:
            return "exec /bin/sh"
        # tcsh refuses -l beside -c, so it gets its lines on stdin. fish would wait for the end of stdin.
        shell = 'exec "${SHELL:-/bin/sh}"' + (" -l" if self.login else "")
        return f"""exec /bin/sh -c 'case $SHELL in *fish) {shell} -c "$(sed "/^{_END}/q")";; esac; {shell}'"""

    def lines(self, last: str) -> str:
        """Returns the stdin for `command_line`. `last` must suit any shell, and exec another program."""
        return f"{self.setup or ''}\n{_END}; {last}\n"


class Feed(Struct, frozen=True):
    """Bulk data for a command's stdin. The pieces must add up to `size`."""

    size: int
    pieces: AsyncIterator[bytes]

    @classmethod
    def of(cls, data: bytes) -> "Feed":
        async def pieces() -> AsyncIterator[bytes]:
            for start in range(0, len(data), _FEED_CHUNK_BYTES):
                yield data[start : start + _FEED_CHUNK_BYTES]

        return cls(len(data), pieces())


class HostFacts(Struct, frozen=True):
    """What a shell prints as it starts, to save a round trip."""

    startup_output: str = ""
    """The end of what start-up files and `setup` printed."""
    user_and_home: tuple[str, str] | None = None
    """None if they were not on one line."""
    variables: dict[str, str] = {}
    clock_ahead: float | None = None
    """Seconds by which its clock is ahead of this machine's."""
    is_bash: bool = False


class ShellEnded(Exception):
    """The shell ended or hung before it was ready. Holds what it printed."""


class Shell:
    """A shell on a channel that runs one command at a time."""

    def __init__(self, channel: Channel) -> None:
        self.channel = channel
        self._stdout = Frames(channel.read)
        self._stderr = Frames(channel.read_errors)
        self.closed = False
        self.facts = HostFacts()
        self._replied_at = 0.0
        self._sent_ahead: tuple[tuple[str, ...], tuple[bytes, bytes, bytes]] | None = None

    @classmethod
    async def started(cls, channel: Channel, startup: Startup) -> Self:
        """Returns a shell on a channel that runs `startup.command_line`. Raises ShellEnded."""
        shell, printed = cls(channel), bytearray()
        try:
            async with asyncio.timeout(STARTUP_TIMEOUT):
                await shell._start(startup, printed)
        except BaseException as error:
            shell.close()
            if isinstance(error, EOFError | TimeoutError):
                raise ShellEnded(decode(bytes(printed)).strip()) from None
            raise
        return shell

    def introduction(self) -> bytes:
        """Returns the line that another process must read first, to take over this idle shell."""
        return encode(f"\0{to_json(self.facts)}\n")

    @classmethod
    async def taken_over(cls, channel: Channel) -> Self | None:
        """Returns the shell on a channel that begins with an `introduction`, unless that ends first."""
        shell, line = cls(channel), None
        try:
            line = await shell._stdout.read_to(b"\0", discard)
        finally:
            if not line:
                shell.close()
        if line:
            shell.facts = from_json(line, HostFacts)
        return shell if line else None

    async def is_alive(self) -> bool:
        """Whether this idle shell has not ended, as when a site kills it. If it has, it is closed."""
        with suppress(TimeoutError):
            async with asyncio.timeout(0.001):
                while await self.channel.read():
                    pass
                self.close()
        return not self.closed

    async def _start(self, startup: Startup, printed: bytearray) -> None:
        ready = new_marker()
        # Quoted apart, so that a shell which echoes its input does not seem ready.
        quoted = f'{ready[:8]}""{ready[8:]}'
        host_info = f"${{BASH_VERSION:+b}}$(date +%s):$(id -un):$HOME{_END_OF_HOME}$({_PRINT_VARIABLES})"
        announce = f'printf %s {quoted}"{host_info}"; echo; echo {quoted} >&2'
        line = f"exec /bin/sh -c '{_SERVE.format(ready=announce, shell='/bin/sh')}'"
        if startup.login or startup.setup:
            # dash drops exported bash functions such as `module`, which jobs expect to inherit.
            with_bash = _SERVE.format(ready=announce, shell="/bin/bash --norc")
            line = f"test -x /bin/bash && exec /bin/bash --norc -c '{with_bash}'; {line}"
        began = time.time()
        self.channel.write(encode(startup.lines(line)))
        keep = keep_last(printed, 2000)
        clock, _, reply = decode(await self._read_both(ready.encode(), keep, keep)).partition(":")
        ahead, is_bash, clock = None, clock.startswith("b"), clock.removeprefix("b")
        if clock.isascii() and clock.isdigit():
            ahead = 0 if began - 1 <= int(clock) <= time.time() else int(clock) + 0.5 - time.time()
        account, is_whole, values = reply.partition(_END_OF_HOME)
        user, _, home = account.partition(":")
        variables = dict(_VARIABLE.findall(values))
        self.facts = HostFacts(
            decode(bytes(printed)).strip(), (user, home) if is_whole else None, variables, ahead, is_bash
        )

    async def run(
        self, command: Command, sink: Sink, feed: Feed | None = None, then: Command | None = None
    ) -> Result:
        """Runs the command and passes its stdout to `sink` as it comes. Any exception closes the shell.

        `then` is sent right behind it, and so costs no round trip if it is the next to be run here.
        """
        ahead, self._sent_ahead = self._sent_ahead, None
        is_sent = ahead and ahead[0] == command.argv and time.monotonic() - self._replied_at < _FRESH_FOR
        begin, ready, end = ahead[1] if ahead and is_sent else self._send(command, feed)
        if then and not feed:
            self._sent_ahead = then.argv, self._send(then, None)
        stderr = bytearray()

        async def read_start() -> None:
            # Whatever a start-up file left in the background may have printed since the last command.
            await self._read_both(begin, discard, discard)
            if feed and await self._stdout.read_to(ready, discard) is None:
                raise EOFError

        async def read_reply() -> bytes:
            if self.facts.is_bash:
                await read_start()
            return await self._read_both(end, sink, keep_last(stderr, _MAX_STDERR_BYTES))

        try:
            # bash never reads ahead in a pipe, so a feed need not wait a round trip for it.
            if not self.facts.is_bash:
                await read_start()
            status = await (self._while_feeding(read_reply(), feed, sink) if feed else read_reply())
        except EOFError:
            self.close()
            raise ConnectionLost("The connection was lost before the reply came") from None
        except BaseException:
            self.close()
            raise
        self._replied_at = time.monotonic()
        return Result(int(status), b"", bytes(stderr))

    def _send(self, command: Command, feed: Feed | None) -> tuple[bytes, bytes, bytes]:
        """Sends the command, and returns the markers of its beginning, its wish for input, and its end."""
        # A download is searched whole for `end`, and `bytes.find` skips ahead by the length of what it seeks.
        begin, ready, end = new_marker().encode(), new_marker().encode(), new_marker(128).encode()
        text = to_fed_shell(command, feed.size, ready) if feed else to_shell(command)
        self.channel.write(
            b"echo %s; echo %s >&2; %s; echo %s$?; echo %s >&2\n" % (begin, begin, text, end, end)
        )
        return begin, ready, end

    def close(self) -> None:
        if not self.closed:
            self.closed = True
            self.channel.close()

    async def _while_feeding(self, reading: Awaitable[bytes], feed: Feed, sink: Sink) -> bytes:
        reply = asyncio.ensure_future(reading)
        try:
            left = feed.size
            self.channel.write(FEED_GUARD)
            async for data in feed.pieces:
                if reply.done():
                    raise EOFError
                if (left := left - len(data)) < 0:
                    break
                self.channel.write(data)
                await self.channel.drain()
                # This restarts the caller's timeout.
                await sink(b"")
                await asyncio.sleep(0)
            if left:
                raise ValueError("A feed's pieces do not add up to its size")
            return await reply
        finally:
            if not reply.cancel() and not reply.cancelled():
                reply.exception()  # Or asyncio would print it.

    async def _read_both(self, marker: bytes, output: Sink, errors: Sink) -> bytes:
        reading_errors = asyncio.ensure_future(self._stderr.read_to(marker, errors))
        try:
            rest = await self._stdout.read_to(marker, output)
            if await reading_errors is None or rest is None:
                raise EOFError
            return rest
        finally:
            reading_errors.cancel()


class Frames:
    """A reader that splits a stream at marker lines."""

    def __init__(self, read: Callable[[], Awaitable[bytes]]) -> None:
        self._read = read
        self._buffer = b""

    async def read(self) -> bytes:
        """Returns the next bytes after the last marker."""
        data, self._buffer = self._buffer, b""
        return data or await self._read()

    async def read_to(self, marker: bytes, sink: Sink) -> bytes | None:
        """Passes all before the marker to `sink`. Returns the rest of its line, or None at end of stream."""
        while True:
            found = self._buffer.find(marker)
            # Holding back only what could begin the marker spares most pieces two copies.
            passed = found if found >= 0 else _start_of_cut_marker(self._buffer, marker)
            if passed:
                data, self._buffer = self._buffer[:passed], self._buffer[passed:]
                await sink(data)
            if found >= 0 and b"\n" in self._buffer:
                rest, _, self._buffer = self._buffer[len(marker) :].partition(b"\n")
                return rest
            if not (more := await self._read()):
                await sink(self._buffer)
                return None
            self._buffer += more


def new_marker(length: int = 24) -> str:
    return os.urandom(length // 2).hex()


def _start_of_cut_marker(data: bytes, marker: bytes) -> int:
    """Returns where the data ends with a beginning of the marker, or else the data's length."""
    start = data.find(marker[0], -len(marker))
    while start >= 0 and not marker.startswith(data[start:]):
        start = data.find(marker[0], start + 1)
    return start if start >= 0 else len(data)


async def discard(_: bytes) -> None:
    pass


def keep_last(buffer: bytearray, limit: int) -> Sink:
    """Returns a sink that keeps the last `limit` bytes in `buffer`."""

    async def keep(data: bytes) -> None:
        buffer.extend(data)
        del buffer[:-limit]

    return keep
