"""Local programs that a login runs: `ssh -G`, a ProxyCommand or an `ssh` master."""

import asyncio
import os
import signal
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from subprocess import DEVNULL, PIPE
from typing import Self

from slurmtui.base.text import decode

_MAX_STDERR_BYTES = 2000
_SECONDS_TO_END = 0.3


class Subprocess(asyncio.SubprocessProtocol):
    """A local process whose output is collected, and which is ended with all that it started."""

    _transport: asyncio.SubprocessTransport

    def __init__(self, on_stderr: Callable[[bytes], None] | None) -> None:
        self._on_stderr = on_stderr
        self._output = b""
        self._errors = b""
        self._finished = False
        self._exited = asyncio.Event()
        self._closed = {1: asyncio.Event(), 2: asyncio.Event()}

    @classmethod
    async def start(
        cls,
        argv: Sequence[str],
        stdin: int = DEVNULL,
        stdout: int = PIPE,
        env: Mapping[str, str] | None = None,
        on_stderr: Callable[[bytes], None] | None = None,
    ) -> Self:
        child = cls(on_stderr)
        # A session of its own keeps it off the app's terminal, and lets all that it starts be ended.
        starting = asyncio.ensure_future(
            asyncio.get_running_loop().subprocess_exec(
                lambda: child, *argv, stdin=stdin, stdout=stdout, stderr=PIPE, env=env, start_new_session=True
            )
        )
        try:
            child._transport, _ = await asyncio.shield(starting)
        except asyncio.CancelledError:
            with suppress(OSError):
                child._transport, _ = await starting
                await child.end()
            raise
        return child

    def pipe_data_received(self, fd: int, data: bytes) -> None:
        if fd == 1:
            self._output += data
        else:
            self._errors = (self._errors + data)[-_MAX_STDERR_BYTES:]
            if self._on_stderr:
                self._on_stderr(data)

    def pipe_connection_lost(self, fd: int, exc: Exception | None) -> None:
        if fd in self._closed:
            self._closed[fd].set()

    def process_exited(self) -> None:
        self._exited.set()

    async def output(self) -> str | None:
        """Waits for it to exit, and returns its stdout, or None if it failed."""
        await self._closed[1].wait()
        await self._exited.wait()
        self._finished = True
        return None if self._transport.get_returncode() else decode(self._output)

    async def last_stderr(self) -> str:
        """Returns the end of its stderr, after a short wait, as that may trail the failure it explains."""
        await _wait_briefly(self._closed[2])
        return decode(self._errors).strip()

    async def end(self) -> None:
        # What a finished `ssh -G` leaves behind is meant to stay, such as an agent from `Match exec`.
        if self._finished:
            self._transport.close()
            return
        try:
            self._signal(signal.SIGHUP)
            await _wait_briefly(self._exited)
        finally:
            self._signal(signal.SIGKILL)
            try:
                await _wait_briefly(self._exited)
            finally:
                self._transport.close()

    def _signal(self, number: signal.Signals) -> None:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self._transport.get_pid(), number)


async def _wait_briefly(event: asyncio.Event) -> None:
    with suppress(TimeoutError):
        async with asyncio.timeout(_SECONDS_TO_END):
            await event.wait()
