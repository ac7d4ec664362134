"""A login's questions, shown as the server sent them."""

from typing import ClassVar

from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.widgets import Input, Static

from slurmtui.model.question import AnswerKind, Question, last_link
from slurmtui.tui.dialogs.confirm import Confirm
from slurmtui.tui.dialogs.dialog import Dialog
from slurmtui.tui.look import key_hints, paragraph
from slurmtui.tui.toasts import copy_and_tell
from slurmtui.tui.widgets.login_messages import COPY_HINT, COPY_KEY, with_link


class LoginPrompt(Dialog[str]):
    BINDINGS: ClassVar[list[BindingType]] = [Binding(COPY_KEY, "copy_link")]

    def __init__(self, question: Question) -> None:
        super().__init__()
        self.heading = f"Log in to {question.sender}"
        self._question = question
        self.link = last_link(_wording(question))
        self.hints = (("Enter", "Send"), *([COPY_HINT] if self.link else []), ("Esc", "Not now"))

    def compose_body(self) -> ComposeResult:
        yield Static(with_link(_wording(self._question)))
        yield Input(password=self._question.kind is AnswerKind.SECRET, compact=True, classes="spaced")

    def on_mount(self) -> None:
        # A long banner must not push the question out of sight.
        self.query_one("#body").anchor()

    def action_copy_link(self) -> None:
        if self.link:
            copy_and_tell(self, self.link, "the link")

    def withdraw(self) -> None:
        """It stays open, or the rest of a password would be taken for keys that act on jobs."""
        if not self.is_mounted or self.is_dismissed:
            self.answer(None)
        for text in self.query("#body Static").results(Static):
            text.update(paragraph("The login has ended, so nothing typed here is sent."))
        for frame in self.query("#frame"):
            frame.border_subtitle = key_hints(("Enter", "Close"))

    def on_input_submitted(self, event: Input.Submitted) -> None:
        self.answer(event.value)


def dialog_for(question: Question) -> Confirm | LoginPrompt:
    if question.kind is AnswerKind.YES_OR_NO:
        return Confirm(f"Log in to {question.sender}", _wording(question), "Yes", "No")
    return LoginPrompt(question)


def _wording(question: Question) -> str:
    parts = (question.banner, question.instructions, question.prompt)
    return "\n\n".join(part.rstrip() for part in parts if part.strip()).strip("\n")
