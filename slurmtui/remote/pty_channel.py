"""A channel that is a process on this machine, in a terminal of its own."""

import asyncio
import os
import subprocess
import termios
from collections.abc import Mapping, Sequence
from functools import partial

from slurmtui.remote.endpoint import Endpoint
from slurmtui.remote.process_channel import shell_status
from slurmtui.remote.transport import Window

_CHECK_EVERY = 0.1


def open_pty(window: Window) -> tuple[int, int]:
    """Our end, and the program's."""
    ours, theirs = os.openpty()
    set_size(theirs, window)
    return ours, theirs


def set_size(descriptor: int, window: Window) -> None:
    termios.tcsetwinsize(descriptor, (window.rows, window.columns))


class PtyChannel(Endpoint):
    """Closing it hangs up on the process."""

    def __init__(
        self, argv: Sequence[str], window: Window, cwd: str | None = None, env: Mapping[str, str] = os.environ
    ) -> None:
        ours, theirs = open_pty(window)
        try:
            self._process = subprocess.Popen(
                argv, cwd=cwd, env={**env, "TERM": window.kind}, preexec_fn=partial(os.login_tty, theirs)
            )
        except BaseException:
            os.close(ours)
            raise
        finally:
            os.close(theirs)
        super().__init__(ours)

    async def read(self, size: int = 1 << 16) -> bytes:
        # What it left in the background keeps the terminal open, so the end of output is not enough.
        while True:
            ended = self._process.poll() is not None
            try:
                async with asyncio.timeout(_CHECK_EVERY):
                    return await super().read(size)
            except TimeoutError:
                if ended:
                    return b""

    async def read_errors(self) -> bytes:
        return b""

    def end_input(self) -> None:
        pass

    def resize(self, window: Window) -> None:
        if not self.closed:
            set_size(self.descriptor, window)

    async def exit_status(self) -> int:
        return shell_status(await asyncio.to_thread(self._process.wait))
