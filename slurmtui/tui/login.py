"""Shows a login's prompts to the user, one at a time, and the messages from its server."""

import asyncio
from collections.abc import Callable
from typing import TYPE_CHECKING

from textual import events
from textual.app import App
from textual.widget import Widget

from slurmtui.model.question import AnswerKind, LoginMessage, Question
from slurmtui.tui.compat import shown_toasts
from slurmtui.tui.toasts import toast

if TYPE_CHECKING:
    from slurmtui.tui.dialogs.login import LoginMessages

_LOCKED = "Typing is ignored, in case it is your password or code. Press Tab to type here."


class AppPrompter:
    """The app's `Prompter`, which asks for passwords and two-factor codes in dialogs."""

    def __init__(self, app: App[None]) -> None:
        self._app = app
        self._one_at_a_time = asyncio.Lock()
        self._locked: list[Widget] = []
        """The fields that had the focus when a secret was asked for. Typing into them is ignored."""
        self._close_withdrawn: Callable[[], None] = lambda: None
        self._messages: list[LoginMessage] = []
        self._panel: LoginMessages | None = None

    def show(self, message: LoginMessage) -> Callable[[], None]:
        def withdraw() -> None:
            self._messages.remove(message)
            self._app.call_next(self._place_messages)

        self._messages.append(message)
        self._app.call_next(self._place_messages)
        return withdraw

    def follow_screens(self) -> None:
        """Keeps the server's messages on the top screen as the screens change."""
        self._app.screen_change_signal.subscribe(self._app, lambda _: self._place_messages())

    def _place_messages(self) -> None:
        """Shows the server's messages on whichever screen is on top."""
        if self._panel:
            self._panel.remove()
            self._panel = None
        if self._messages and self._app.is_running and self._app.screen_stack:
            from slurmtui.tui.dialogs.login import LoginMessages

            self._panel = LoginMessages(self._messages)
            self._app.screen.mount(self._panel)

    def takes_key(self, event: events.Event) -> bool:
        """Handles the two keys of the panel of server messages, and returns whether the event was one."""
        if not (self._panel and isinstance(event, events.Key)) or event.is_forwarded:
            return False
        from slurmtui.tui.dialogs.login import COPY_KEY, MORE_KEY, LoginPrompt

        has_own_link = isinstance(screen := self._app.screen, LoginPrompt) and screen.link
        if event.key == COPY_KEY and self._panel.link and not has_own_link:
            self._panel.copy_link()
        elif event.key == MORE_KEY and self._panel.has_more:
            self._panel.turn_page()
        else:
            return False
        return True

    def swallows(self, event: events.Event) -> bool:
        """Whether to drop the event, as it may be a secret typed again, or ahead, into a visible field."""
        if not self._locked or not isinstance(event, events.Key | events.Paste | events.MouseDown):
            return False
        if event.is_forwarded or self._app.focused not in self._locked:
            return False
        key = event.key if isinstance(event, events.Key) else None
        if isinstance(event, events.Paste) or (isinstance(event, events.Key) and event.is_printable):
            if not any(shown.message == _LOCKED for shown in shown_toasts(self._app)):
                toast(self._app, _LOCKED)
            return True
        if key not in ("enter", "backspace"):
            self._locked = []
        return key in ("tab", "backspace")

    async def ask(self, question: Question) -> str | None:
        from textual.widgets import Input, TextArea

        from slurmtui.tui.dialogs.login import dialog_for

        async with self._one_at_a_time:
            answered: asyncio.Future[str | None] = asyncio.get_running_loop().create_future()

            def set_answer(answer: str | None) -> None:
                if not answered.done():
                    answered.set_result(answer)

            self._close_withdrawn()
            dialog, is_secret = dialog_for(question), question.kind is AnswerKind.SECRET
            if is_secret:
                focused = (screen.focused for screen in self._app.screen_stack)
                self._locked = [widget for widget in focused if isinstance(widget, Input | TextArea)]
            # From the app's own queue: a callback is lost with the widget that asked for it.
            self._app.call_next(self._app.push_screen, dialog, set_answer)
            try:
                return await answered
            except asyncio.CancelledError:
                if is_secret:
                    dialog.withdraw()
                    self._close_withdrawn = dialog.action_close
                else:
                    dialog.answer(None)
                raise
