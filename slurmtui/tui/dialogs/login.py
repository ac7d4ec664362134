"""The dialogs for a login's prompts, and the panel for its messages, shown as the server sent them."""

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
from slurmtui.tui.theme import key_hints, line, paragraph
from slurmtui.tui.toasts import copy_with_toast

COPY_KEY, COPY_HINT = "ctrl+l", ("^L", "Copy the link")
MORE_KEY, _MORE_HINT = "ctrl+n", ("^N", "More")


def with_link(text: str) -> Content:
    """Returns the text with its last URL as a hyperlink, which a terminal can open however it is wrapped."""
    content = paragraph(text)
    if link := last_link(content.plain):
        start = content.plain.rindex(link)
        return content.stylize(Style(link=link, underline=True), start, start + len(link))
    return content


class LoginMessages(VerticalScroll, can_focus=False):
    """The panel with what servers say while a login waits. It never takes the focus."""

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
            " and ".join(dict.fromkeys(message.target for message in messages))
            if len(senders) > 1
            else messages[0].sender
        )
        # The login that has waited longest goes last, where its link is the one to copy.
        text = "\n\n".join(
            "\n".join(
                ([f"{sender}:"] if len(senders) > 1 else [])
                + [message.text for message in messages if message.sender == sender]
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
        """The number of text rows between the two bars."""
        return self.size.height - 2

    @property
    def has_more(self) -> bool:
        return self.max_scroll_y > 0

    def on_resize(self) -> None:
        self.call_after_refresh(self._scroll_to_link)

    def on_click(self, event: events.Click) -> None:
        event.stop()
        self.copy_link()

    def copy_link(self) -> None:
        if self.link:
            copy_with_toast(self, self.link, "the link")

    def turn_page(self) -> None:
        is_at_end = self.scroll_y >= self.max_scroll_y
        self.scroll_to(y=0 if is_at_end else self.scroll_y + self._rows, animate=False)

    def _scroll_to_link(self) -> None:
        spare_rows = self._rows - self._rest.size.height
        self.scroll_to(y=self._before.size.height - max(0, spare_rows), animate=False, immediate=True)
        hints = ([COPY_HINT] if self.link else []) + ([_MORE_HINT] if self.has_more else [])
        self._hints.update(line("Waiting for the server…  ") + key_hints(*hints))


class LoginPrompt(Dialog[str]):
    """The dialog that asks for a password, a two-factor code or another typed answer."""

    BINDINGS: ClassVar[list[BindingType]] = [Binding(COPY_KEY, "copy_link")]

    def __init__(self, question: Question) -> None:
        super().__init__()
        self.heading = f"Log in to {question.sender}"
        self._question = question
        self.link = last_link(_question_text(question))
        self.hints = (("Enter", "Send"), *([COPY_HINT] if self.link else []), ("Esc", "Not now"))

    def compose_body(self) -> ComposeResult:
        yield Static(with_link(_question_text(self._question)))
        yield Input(password=self._question.kind is AnswerKind.SECRET, compact=True, classes="spaced")

    def on_mount(self) -> None:
        # A long banner must not push the question out of sight.
        self.query_one("#body").anchor()

    def action_copy_link(self) -> None:
        if self.link:
            copy_with_toast(self, self.link, "the link")

    def withdraw(self) -> None:
        """Tells the user that the login has ended.

        The dialog stays open, or the rest of a password would be taken for keys that act on jobs.
        """
        if not self.is_mounted or self.is_dismissed:
            self.answer(None)
        for text in self.query("#body Static").results(Static):
            text.update(paragraph("The login has ended, so nothing typed here is sent."))
        for frame in self.query("#frame"):
            frame.border_subtitle = key_hints(("Enter", "Close"))

    def on_input_submitted(self, event: Input.Submitted) -> None:
        self.take_answer(event.value)

    def take_answer(self, text: str) -> None:
        self.answer(text)


class YesOrNoPrompt(LoginPrompt):
    """The dialog that asks whether to trust a host key, or for another consent.

    It can open in the middle of typing, so it takes only the whole word and Enter, as ssh does.
    """

    def __init__(self, question: Question) -> None:
        super().__init__(question)
        self.hints = (("Enter", "Answer"), *self.hints[1:])

    def compose_body(self) -> ComposeResult:
        yield Static(with_link(_question_text(self._question)))
        yield Input(placeholder="type yes or no", password=True, compact=True, classes="spaced")

    def on_input_changed(self, event: Input.Changed) -> None:
        # Anything else may be a password, typed ahead.
        typed = event.value.lower()
        event.input.password = not (typed and ("yes".startswith(typed) or "no".startswith(typed)))

    def take_answer(self, text: str) -> None:
        if (word := text.strip().lower()) in ("yes", "no"):
            self.answer("yes" if word == "yes" else None)
        else:
            self.query_one(Input).clear()


def dialog_for(question: Question) -> LoginPrompt:
    return YesOrNoPrompt(question) if question.kind is AnswerKind.YES_OR_NO else LoginPrompt(question)


def _question_text(question: Question) -> str:
    parts = (question.banner, question.instructions, question.prompt)
    return "\n\n".join(part.rstrip() for part in parts if part.strip()).strip("\n")
