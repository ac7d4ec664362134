"""A question that only `y` agrees to. Enter does not, since it is so easily pressed twice."""

from textual import events
from textual.app import ComposeResult
from textual.widgets import Static

from slurmtui.tui.dialogs.dialog import Dialog
from slurmtui.tui.look import paragraph


class Confirm(Dialog[bool]):
    def __init__(self, heading: str, text: str, yes: str, no: str) -> None:
        super().__init__()
        self.heading = heading
        self.hints = (("y", yes), ("n", no))
        self._text = text

    def compose_body(self) -> ComposeResult:
        yield Static(paragraph(self._text))

    def on_key(self, event: events.Key) -> None:
        # Any other letter declines, so that a stray word such as "copy" cannot reach its y.
        if event.is_printable:
            event.stop()
            self.answer(event.character in ("y", "Y") or None)
