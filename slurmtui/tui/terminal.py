"""Runs an app in the terminal, and gives the terminal back however the app ends."""

import asyncio
import io
import signal
import sys
from contextlib import suppress
from typing import Any

from textual.app import App
from textual.drivers.linux_driver import LinuxDriver

_INTERRUPTED = 130
_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


class _Output(io.TextIOWrapper):
    """Textual's writer would die of a closed terminal's first error, and the app wait for it for ever."""

    def write(self, text: str) -> int:
        with suppress(OSError):
            super().write(text)
        return len(text)

    def flush(self) -> None:
        with suppress(OSError):
            super().flush()


class _Driver(LinuxDriver):
    def __init__(self, app: App[Any], **options: Any) -> None:
        super().__init__(app, **options)
        raw = io.FileIO(sys.stderr.fileno(), "w", closefd=False)
        self._file = _Output(io.BufferedWriter(raw), sys.stderr.encoding, "backslashreplace")

    def _sigcont_application(self, *_: object) -> None:
        # A hang-up brings SIGCONT too, on which Textual would start its threads a second time.
        if self._must_signal_resume:
            super()._sigcont_application()


class TerminalApp(App[None]):
    def run_in_terminal(self) -> int:
        """Returns the exit code. An unexpected error is raised once the terminal is restored."""
        self.driver_class = _Driver
        asyncio.run(self._run_until_signalled())
        if self._exception:
            raise self._exception
        return self.return_code or 0

    async def _run_until_signalled(self) -> None:
        loop = asyncio.get_running_loop()

        def leave(*_: object) -> None:
            loop.call_soon_threadsafe(self.exit, None, _INTERRUPTED)

        heeded = [number for number in _SIGNALS if signal.getsignal(number) is not signal.SIG_IGN]
        before = {number: signal.signal(number, leave) for number in heeded}
        try:
            await self.run_async()
        finally:
            for number, handler in before.items():
                signal.signal(number, handler)

    def _fatal_error(self) -> None:
        """Textual would first format every variable, with the screen frozen meanwhile."""
        self._close_messages_no_wait()

    def _print_error_renderables(self) -> None:
        """They can hold every variable, a typed password among them."""
        self._exit_renderables.clear()
