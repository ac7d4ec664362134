"""Asks for one value, and stays open until it makes sense."""

from collections.abc import Awaitable, Callable
from typing import Any, overload

from textual import work
from textual.app import ComposeResult
from textual.widgets import Input, Static

from slurmtui.errors import SlurmtuiError
from slurmtui.tui.dialogs.dialog import Answer, Dialog
from slurmtui.tui.look import error_text, paragraph
from slurmtui.tui.widgets.entry import Entry


class Ask(Dialog[Answer]):
    hints = (("Enter", "OK"), ("Esc", "Close"))

    @overload
    def __init__(
        self, heading: str, text: str, parse: Callable[[str], Awaitable[Answer]], start: str = ""
    ) -> None: ...

    @overload
    def __init__(self, heading: str, text: str, parse: Callable[[str], Answer], start: str = "") -> None: ...

    def __init__(self, heading: str, text: str, parse: Callable[[str], Any], start: str = "") -> None:
        super().__init__()
        self.heading = heading
        self._text = text
        self._parse = parse
        self._start = start

    def compose_body(self) -> ComposeResult:
        yield Static(paragraph(self._text))
        yield Entry(self._start, compact=True, max_length=1000, classes="spaced")

    def on_input_submitted(self, event: Input.Submitted) -> None:
        try:
            parsed = self._parse(event.value)
        except SlurmtuiError as error:
            self._refuse(error)
        else:
            if isinstance(parsed, Awaitable):
                self._wait_for(parsed)
            else:
                self.answer(parsed)

    @work(exclusive=True)
    async def _wait_for(self, parsing: Awaitable[Answer]) -> None:
        try:
            self.answer(await parsing)
        except SlurmtuiError as error:
            self._refuse(error)

    def _refuse(self, error: SlurmtuiError) -> None:
        self.query_one("#body Static", Static).update(error_text(error))
