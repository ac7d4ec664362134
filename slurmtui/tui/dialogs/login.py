"""A login's questions, shown as the server sent them."""

from textual.app import ComposeResult
from textual.widgets import Input, Static

from slurmtui.model.question import AnswerKind, Question
from slurmtui.tui.dialogs.confirm import Confirm
from slurmtui.tui.dialogs.dialog import Dialog
from slurmtui.tui.look import key_hints, paragraph


class LoginPrompt(Dialog[str]):
    hints = (("Enter", "Send"), ("Esc", "Not now"))

    def __init__(self, question: Question) -> None:
        super().__init__()
        self.heading = f"Log in to {question.host}"
        self._question = question

    def compose_body(self) -> ComposeResult:
        yield Static(paragraph(_wording(self._question)))
        yield Input(password=self._question.kind is AnswerKind.SECRET, compact=True, classes="spaced")

    def withdraw(self) -> None:
        """It stays open, or the rest of a password would be taken for keys that act on jobs."""
        if not self.is_mounted or self.is_dismissed:
            self.answer(None)
        for text in self.query(Static):
            text.update(paragraph("The login has ended, so nothing typed here is sent."))
        for frame in self.query("#frame"):
            frame.border_subtitle = key_hints(("Enter", "Close"))

    def on_input_submitted(self, event: Input.Submitted) -> None:
        self.answer(event.value)


def dialog_for(question: Question) -> Confirm | LoginPrompt:
    if question.kind is AnswerKind.YES_OR_NO:
        return Confirm(f"Log in to {question.host}", _wording(question), "Yes", "No")
    return LoginPrompt(question)


def _wording(question: Question) -> str:
    return f"{question.instructions.rstrip()}\n\n{question.prompt.rstrip()}".strip("\n")
