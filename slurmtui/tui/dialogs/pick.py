"""Asks which of a few rows is meant."""

from collections.abc import Callable, Sequence
from typing import ClassVar

from textual.app import ComposeResult
from textual.binding import Binding, BindingType

from slurmtui.tui.dialogs.dialog import Answer, Dialog
from slurmtui.tui.widgets.grid import Column, Grid


class Pick(Dialog[Answer]):
    """Answers with the row under the cursor."""

    AUTO_FOCUS = "Grid"
    BINDINGS: ClassVar[list[BindingType]] = [Binding("enter", "pick"), Binding("q", "close")]
    DEFAULT_CSS = "Pick Grid { max-height: 70vh; background: $surface; }"
    hints = (("Enter", "Pick"), ("Esc", "Close"))

    def __init__(self, key: Callable[[Answer], str]) -> None:
        super().__init__()
        self._list: Grid[Answer] = Grid(key)

    def compose_body(self) -> ComposeResult:
        yield self._list

    def offer(
        self, rows: Sequence[Answer], columns: Sequence[Column[Answer]], cursor_key: str | None
    ) -> None:
        self._list.styles.height = len(rows) + 1
        self._list.show(rows, columns, cursor_key)

    def action_pick(self) -> None:
        self.answer(self._list.current)

    on_grid_activated = action_pick
