"""Holds each key back until the one before it has had its effect.

Textual hands a burst of keys to whatever has the focus at that moment. Then the "copy" typed just
after `s` reaches the grid instead of the form, where `c` and `y` cancel a job.
"""

import asyncio
from collections import deque

from textual import events
from textual.app import App
from textual.message_pump import MessagePump

from slurmtui.services.jobs.schedule import wait_at_most

# A widget that is being removed may never work off its queue.
_PATIENCE = 2


class Typeahead:
    def __init__(self, app: App[None]) -> None:
        self._app = app
        self._held: deque[events.Event] = deque()
        self._released: events.Event | None = None

    @property
    def is_idle(self) -> bool:
        return self._released is None

    def holds_back(self, event: events.Event) -> bool:
        if not isinstance(event, events.Key | events.Paste) or event.is_forwarded or event is self._released:
            return False
        if self._released is not None:
            self._held.append(event)
            return True
        self._released = event
        self._app.run_worker(self._release_in_turn(), group="typeahead")
        return False

    async def _release_in_turn(self) -> None:
        await self._settle()
        while self._held:
            self._released = self._held.popleft()
            self._app.post_message(self._released)
            await self._settle()
        self._released = None

    async def _settle(self) -> None:
        """Follow the key up from the focus to the app, and let what it opened get ready."""
        await _drain(self._app)
        if not self._app.screen_stack:
            return
        start = self._app.focused or self._app.screen
        for node in start.ancestors_with_self:
            await _drain(node)
        if self._app.screen_stack:
            await _drain(self._app.screen)


async def _drain(node: MessagePump) -> None:
    reached = asyncio.Event()
    if node.call_later(reached.set):
        await wait_at_most(_PATIENCE, reached)
