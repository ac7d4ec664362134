"""Puts a login's questions to the person, one at a time."""

import asyncio

from textual.app import App

from slurmtui.model.question import Question


class AppPrompter:
    def __init__(self, app: App[None]) -> None:
        self._app = app
        self._one_at_a_time = asyncio.Lock()

    async def ask(self, question: Question) -> str | None:
        from slurmtui.tui.dialogs.login import dialog_for

        async with self._one_at_a_time:
            answered: asyncio.Future[object] = asyncio.get_running_loop().create_future()

            def take(answer: object) -> None:
                if not answered.done():
                    answered.set_result(answer)

            dialog = dialog_for(question)
            # From the app's own queue: a callback is lost with the widget that asked for it.
            self._app.call_next(self._app.push_screen, dialog, take)
            try:
                answer = await answered
            except asyncio.CancelledError:
                dialog.answer(None)
                raise
        return "yes" if answer is True else answer if isinstance(answer, str) else None
