"""A login's questions, shown as the server sent them."""

from collections.abc import Sequence
from typing import ClassVar

from textual import events
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import VerticalScroll
from textual.content import Content
from textual.style import Style
from textual.widgets import Input, Static

from slurmtui.model.question import AnswerKind, LoginMessage, Question, last_link
from slurmtui.tui.dialogs.dialog import Dialog
from slurmtui.tui.dialogs.questions import Confirm
from slurmtui.tui.theme import key_hints, line, paragraph
from slurmtui.tui.toasts import copy_and_tell

# What servers say while they keep a login waiting. It never has the focus, so keys go where they did.

COPY_KEY, COPY_HINT = "ctrl+l", ("^L", "Copy the link")
MORE_KEY, _MORE_HINT = "ctrl+n", ("^N", "More")


def with_link(text: str) -> Content:
    """A terminal that knows links can open this one whole, however it is wrapped."""
    content = paragraph(text)
    if link := last_link(content.plain):
        start = content.plain.rindex(link)
        return content.stylize(Style(link=link, underline=True), start, start + len(link))
    return content


class LoginMessages(VerticalScroll, can_focus=False):
    # No border, padding or scrollbar, which would get into a link that is selected with the mouse.
    DEFAULT_CSS = """
    LoginMessages {
        dock: bottom;
        height: auto;
        max-height: 50%;
        background: $panel;
        scrollbar-size-vertical: 0;
        #sender { dock: top; }
        #keys { dock: bottom; }
        .bar { height: 1; background: $primary 30%; text-wrap: nowrap; text-overflow: ellipsis; }
    }
    """

    def __init__(self, messages: Sequence[LoginMessage]) -> None:
        super().__init__()
        senders = dict.fromkeys(message.sender for message in messages)
        self._sender = (
            " and ".join(dict.fromkeys(each.target for each in messages))
            if len(senders) > 1
            else messages[0].sender
        )
        # The login that has waited longest goes last, where its link is the one to copy.
        text = "\n\n".join(
            "\n".join(
                ([f"{sender}:"] if len(senders) > 1 else [])
                + [each.text for each in messages if each.sender == sender]
            )
            for sender in reversed(senders)
        )
        self.link = last_link(text)
        # The line with the link is kept in sight, and failing that the last.
        start = text.rfind("\n", 0, text.rindex(self.link) if self.link else len(text)) + 1
        self._before, self._rest = (
            Static(paragraph(text[: max(0, start - 1)])),
            Static(with_link(text[start:])),
        )
        self._before.display = start > 0
        self._hints = Static(id="keys", classes="bar")

    def compose(self) -> ComposeResult:
        yield Static(line(f"Logging in to {self._sender}", bold=True), id="sender", classes="bar")
        yield from (self._before, self._rest, self._hints)

    @property
    def _rows(self) -> int:
        """Between the two bars."""
        return self.size.height - 2

    @property
    def has_more(self) -> bool:
        return self.max_scroll_y > 0

    def on_resize(self) -> None:
        self.call_after_refresh(self._settle)

    def on_click(self, event: events.Click) -> None:
        event.stop()
        self.copy_link()

    def copy_link(self) -> None:
        if self.link:
            copy_and_tell(self, self.link, "the link")

    def turn_page(self) -> None:
        is_at_end = self.scroll_y >= self.max_scroll_y
        self.scroll_to(y=0 if is_at_end else self.scroll_y + self._rows, animate=False)

    def _settle(self) -> None:
        spare_rows = self._rows - self._rest.size.height
        self.scroll_to(y=self._before.size.height - max(0, spare_rows), animate=False, immediate=True)
        hints = ([COPY_HINT] if self.link else []) + ([_MORE_HINT] if self.has_more else [])
        self._hints.update(line("Waiting for the server…  ") + key_hints(*hints))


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
