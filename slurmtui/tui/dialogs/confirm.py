"""A question that only `y` agrees to. Enter does not, since it is so easily pressed twice."""

from typing import ClassVar

from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.widgets import Static

from slurmtui.tui.dialogs.dialog import Dialog
from slurmtui.tui.look import paragraph


class Confirm(Dialog[bool]):
    BINDINGS: ClassVar[list[BindingType]] = [Binding("y,Y", "agree"), Binding("n,N,q", "close")]

    def __init__(self, heading: str, text: str, yes: str, no: str) -> None:
        super().__init__()
        self.heading = heading
        self.hints = (("y", yes), ("n", no))
        self._text = text

    def compose_body(self) -> ComposeResult:
        yield Static(paragraph(self._text))

    def action_agree(self) -> None:
        self.answer(True)
