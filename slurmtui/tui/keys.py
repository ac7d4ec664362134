"""Keys in the app: bindings from the key table, and holding each key until the last has had its effect."""

import asyncio
from collections import deque
from collections.abc import Mapping

from textual import events
from textual.app import App
from textual.binding import Binding, BindingType
from textual.message_pump import MessagePump

from slurmtui.config.keys import ACTIONS, Scope, keys_of
from slurmtui.services.jobs.schedule import wait_at_most

Hints = tuple[tuple[str, str], ...]
"""Actions and their short labels, for the bottom line."""

_LABELS = {
    "up": "↑",
    "down": "↓",
    "left": "←",
    "right": "→",
    "pageup": "PgUp",
    "pagedown": "PgDn",
    "space": "Space",
    "escape": "Esc",
    "enter": "Enter",
    "tab": "Tab",
    "backspace": "Bksp",
    "home": "Home",
    "end": "End",
}
# A widget that is being removed may never empty its message queue.
_DRAIN_TIMEOUT = 2


def bindings(scope: Scope) -> list[BindingType]:
    """Returns the bindings of a scope. Each runs the method `action_NAME` of the widget that holds it."""
    return bindings_for(*(name for name, action in ACTIONS.items() if action.scope is scope))


def key_labels(action: str, keymap: Mapping[str, str]) -> list[str]:
    """Returns an action's keys as they are shown to the user."""
    return [_LABELS.get(key, key) for key in keys_of(action, keymap)]


def bindings_for(*names: str) -> list[BindingType]:
    return [Binding(ACTIONS[name].keys, name, ACTIONS[name].help, show=False, id=name) for name in names]


class Typeahead:
    """Holds each key back until the one before it has had its effect.

    Textual hands a burst of keys to whatever has the focus at that moment. Then the "copy" typed just after
    `s` reaches the grid instead of the form, where `c` and `y` cancel a job.
    """

    def __init__(self, app: App[None]) -> None:
        self._app = app
        self._held: deque[events.Event] = deque()
        self._released: events.Event | None = None

    @property
    def is_idle(self) -> bool:
        return self._released is None

    def holds_back(self, event: events.Event) -> bool:
        """Whether the event has to wait. If so it is queued, and posted again in its turn."""
        if not isinstance(event, events.Key | events.Paste) or event.is_forwarded or event is self._released:
            return False
        if self._released is not None:
            self._held.append(event)
            return True
        self._released = event
        self._app.run_worker(self._release_in_turn(), group="typeahead")
        return False

    async def _release_in_turn(self) -> None:
        await self._wait_until_handled()
        while self._held:
            self._released = self._held.popleft()
            self._app.post_message(self._released)
            await self._wait_until_handled()
        self._released = None

    async def _wait_until_handled(self) -> None:
        """Waits until the key has bubbled from the focus up to the app, and what it opened is ready."""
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
        await wait_at_most(_DRAIN_TIMEOUT, reached)
