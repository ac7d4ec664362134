"""Asks for one value, and stays open until it makes sense."""

from collections.abc import Callable

from textual.app import ComposeResult
from textual.widgets import Input, Static

from slurmtui.errors import UsageError
from slurmtui.tui.dialogs.dialog import Answer, Dialog
from slurmtui.tui.look import error_text, paragraph


class Ask(Dialog[Answer]):
    hints = (("Enter", "OK"), ("Esc", "Close"))

    def __init__(self, heading: str, text: str, parse: Callable[[str], Answer], start: str = "") -> None:
        super().__init__()
        self.heading = heading
        self._text = text
        self._parse = parse
        self._start = start

    def compose_body(self) -> ComposeResult:
        yield Static(paragraph(self._text))
        yield Input(self._start, compact=True, max_length=200, classes="spaced")

    def on_input_submitted(self, event: Input.Submitted) -> None:
        try:
            self.answer(self._parse(event.value))
        except UsageError as error:
            self.query_one(Static).update(error_text(error))
