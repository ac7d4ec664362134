"""A login's questions, shown as the server sent them."""

import asyncio

from textual.app import App, ComposeResult
from textual.widgets import Input, Static

from slurmtui.model.question import AnswerKind, Question
from slurmtui.tui.dialogs.confirm import Confirm
from slurmtui.tui.dialogs.dialog import Dialog
from slurmtui.tui.look import paragraph


class LoginPrompt(Dialog[str]):
    hints = (("Enter", "Send"), ("Esc", "Not now"))

    def __init__(self, question: Question) -> None:
        super().__init__()
        self.heading = f"Log in to {question.host}"
        self._question = question

    def compose_body(self) -> ComposeResult:
        yield Static(paragraph(_wording(self._question)))
        yield Input(password=self._question.kind is AnswerKind.SECRET, compact=True, classes="spaced")

    def on_input_submitted(self, event: Input.Submitted) -> None:
        self.answer(event.value)


class AppPrompter:
    def __init__(self, app: App[None]) -> None:
        self._app = app
        self._one_at_a_time = asyncio.Lock()

    async def ask(self, question: Question) -> str | None:
        async with self._one_at_a_time:
            answered: asyncio.Future[object] = asyncio.get_running_loop().create_future()

            def take(answer: object) -> None:
                if not answered.done():
                    answered.set_result(answer)

            dialog: Confirm | LoginPrompt
            if question.kind is AnswerKind.YES_OR_NO:
                dialog = Confirm(f"Log in to {question.host}", _wording(question), "Yes", "No")
            else:
                dialog = LoginPrompt(question)
            # From the app's own queue: a callback is lost with the widget that asked for it.
            self._app.call_next(self._app.push_screen, dialog, take)
            try:
                answer = await answered
            except asyncio.CancelledError:
                dialog.answer(None)
                raise
        return "yes" if answer is True else answer if isinstance(answer, str) else None


def _wording(question: Question) -> str:
    return f"{question.instructions.rstrip()}\n\n{question.prompt.rstrip()}".strip("\n")
