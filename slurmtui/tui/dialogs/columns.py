"""The dialog that chooses the grid's columns and sort order. Each choice takes effect at once."""

from collections.abc import Callable, Mapping
from typing import ClassVar

from textual.app import ComposeResult
from textual.binding import Binding, BindingType

from slurmtui.model.columns import COLUMNS, Sort
from slurmtui.tui.dialogs.dialog import Dialog
from slurmtui.tui.theme import Cell
from slurmtui.tui.widgets.grid import Column, Grid

_DEFAULT_ORDER = ""


class ColumnsDialog(Dialog[Sort]):
    """Shows and hides columns. Its result is the sort order that was picked."""

    AUTO_FOCUS = "Grid"
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("enter", "sort"),
        Binding("space", "switch"),
        Binding("q", "close"),
    ]
    DEFAULT_CSS = f"""
    ColumnsDialog #frame {{ width: 56; }}
    ColumnsDialog Grid {{ height: {len(COLUMNS) + 2}; max-height: 75vh; background: $surface; }}
    """
    heading = "Columns and order"
    hints = (("Enter", "Sort"), ("Space", "Show or hide"), ("Esc", "Close"))

    def __init__(
        self, sort: Sort, switched: Mapping[str, bool], changed: Callable[[dict[str, bool]], None]
    ) -> None:
        super().__init__()
        self._sort = sort
        self._switched = dict(switched)
        self._changed = changed
        self._list: Grid[str] = Grid(str)

    def compose_body(self) -> ComposeResult:
        yield self._list

    def on_mount(self) -> None:
        columns = [
            Column("Column", self._title, 30),
            Column("Shown", self._shown, 5),
            Column("Sorted", self._order, 6),
        ]
        self._list.show([_DEFAULT_ORDER, *COLUMNS], columns, self._sort.column or _DEFAULT_ORDER)

    def action_sort(self) -> None:
        self.answer(self._sort.by(self._list.current or None))

    on_grid_activated = action_sort

    def action_switch(self) -> None:
        name = self._list.current
        if name and (not self._is_shown(name) or sum(map(self._is_shown, COLUMNS)) > 1):
            self._switched[name] = not self._is_shown(name)
            self._changed(dict(self._switched))
            self._list.refresh()

    def _is_shown(self, name: str) -> bool:
        return self._switched.get(name, COLUMNS[name].shown_by_default)

    def _title(self, name: str) -> Cell:
        return (COLUMNS[name].title, "plain") if name else ("Active jobs first, then newest", "muted")

    def _shown(self, name: str) -> Cell:
        return "✓" if name and self._is_shown(name) else "", "good"

    def _order(self, name: str) -> Cell:
        if (name or None) != self._sort.column:
            return "", "accent"
        return "▼" if self._sort.descending or not name else "▲", "accent"
