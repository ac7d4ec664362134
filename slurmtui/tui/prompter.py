"""Puts a login's questions to the person, one at a time."""

import asyncio
from collections.abc import Callable

from textual import events
from textual.app import App
from textual.widget import Widget
from textual.widgets import Input, TextArea

from slurmtui.model.question import AnswerKind, Question
from slurmtui.tui.toasts import toast

_LOCKED = "Typing is ignored, in case it is your password or code. Press Tab to type here."


class AppPrompter:
    def __init__(self, app: App[None]) -> None:
        self._app = app
        self._one_at_a_time = asyncio.Lock()
        self._locked: list[Widget] = []
        """The fields that had the focus under a secret prompt."""
        self._withdrawn: Callable[[], None] = lambda: None

    def swallows(self, event: events.Event) -> bool:
        """Whether it may be a secret that is typed again, or ahead, into a field that would show it."""
        if not self._locked or not isinstance(event, events.Key | events.Paste | events.MouseDown):
            return False
        if event.is_forwarded or self._app.focused not in self._locked:
            return False
        key = event.key if isinstance(event, events.Key) else None
        if isinstance(event, events.Paste) or (isinstance(event, events.Key) and event.is_printable):
            if not any(each.message == _LOCKED for each in self._app._notifications):
                toast(self._app, _LOCKED)
            return True
        if key not in ("enter", "backspace"):
            self._locked = []
        return key in ("tab", "backspace")

    async def ask(self, question: Question) -> str | None:
        from slurmtui.tui.dialogs.login import LoginPrompt, dialog_for

        async with self._one_at_a_time:
            answered: asyncio.Future[object] = asyncio.get_running_loop().create_future()

            def take(answer: object) -> None:
                if not answered.done():
                    answered.set_result(answer)

            self._withdrawn()
            dialog, is_secret = dialog_for(question), question.kind is AnswerKind.SECRET
            if is_secret:
                focused = (screen.focused for screen in self._app.screen_stack)
                self._locked = [each for each in focused if isinstance(each, Input | TextArea)]
            # From the app's own queue: a callback is lost with the widget that asked for it.
            self._app.call_next(self._app.push_screen, dialog, take)
            try:
                answer = await answered
            except asyncio.CancelledError:
                if is_secret and isinstance(dialog, LoginPrompt):
                    dialog.withdraw()
                    self._withdrawn = dialog.action_close
                else:
                    dialog.answer(None)
                raise
        return "yes" if answer is True else answer if isinstance(answer, str) else None
