"""Runs an app in the terminal, restores that however the app ends, and lends it to other programs."""

import asyncio
import signal
from collections.abc import Awaitable, Callable
from functools import cached_property

from textual.app import SuspendNotSupported
from textual.dom import DOMNode

from slurmtui.base import background
from slurmtui.errors import ActionFailed
from slurmtui.tui.compat import PatchedApp, TerminalDriver

_INTERRUPTED = 130
_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


class TerminalApp(PatchedApp):
    """An app that exits cleanly on SIGINT, SIGTERM and SIGHUP."""

    @cached_property
    def terminal_lock(self) -> asyncio.Lock:
        """Held while another program has the terminal."""
        return asyncio.Lock()

    def run_in_terminal(self) -> int:
        """Runs the app and returns its exit code.

        An unexpected error is raised once the terminal is restored.
        """
        self.driver_class = TerminalDriver
        with background.runner() as runner:
            runner.run(self._run_until_signalled())
        if self.unexpected_error:
            raise self.unexpected_error
        return self.return_code or 0

    async def _run_until_signalled(self) -> None:
        loop = asyncio.get_running_loop()

        def leave(*_: object) -> None:
            loop.call_soon_threadsafe(self.exit, None, _INTERRUPTED)

        handled = [number for number in _SIGNALS if signal.getsignal(number) is not signal.SIG_IGN]
        before = {number: signal.signal(number, leave) for number in handled}
        try:
            await self.run_async()
        finally:
            for number, handler in before.items():
                signal.signal(number, handler)


async def with_terminal(node: DOMNode, work: Callable[[], Awaitable[None]]) -> None:
    """Suspends the app while `work` uses the terminal.

    Polls and transfers go on meanwhile. Call it from a worker of the app's own, which nothing cancels.
    """
    app = node.app
    assert isinstance(app, TerminalApp)
    # A shell can be ready to start while a pager or an editor still runs.
    async with app.terminal_lock:
        await _suspend_for(app, work)


async def _suspend_for(app: TerminalApp, work: Callable[[], Awaitable[None]]) -> None:
    try:
        # The batch keeps polls from painting over the program.
        with app.batch_update(), app.suspend():
            (failure,) = await asyncio.gather(work(), return_exceptions=True)
    except SuspendNotSupported:
        raise ActionFailed("This terminal cannot be handed to another program") from None
    app.screen.refresh(layout=True)
    # Raised only now, since Textual takes the terminal back only when the block ends well.
    if failure:
        raise failure
