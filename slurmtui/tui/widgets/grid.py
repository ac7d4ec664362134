"""A table that formats only its visible rows, so that its size costs nothing to draw."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import ClassVar, Generic, TypeVar

from msgspec import Struct
from rich.cells import cell_len, set_cell_size
from rich.segment import Segment
from rich.style import Style
from textual import events
from textual.geometry import Size
from textual.message import Message
from textual.strip import Strip

from slurmtui.base.text import printable
from slurmtui.tui.theme import Cell, Tone
from slurmtui.tui.widgets.lines import LineView

Row = TypeVar("Row")

_GAP = 2
_MAX_CACHED_STRIPS = 300
# A lesser column is shown only once the main ones have had this much more room to grow in.
_ROOM_PER_RANK = 6


class Column(Struct, Generic[Row], frozen=True):
    """A column of a grid: its title, how to format a row's cell, and how to size it."""

    title: str
    cell: Callable[[Row], Cell]
    width: int
    """The minimum width."""
    widest: int = 0
    """The width up to which it may grow into spare room."""
    right: bool = False
    drop_order: int = 0
    """The order of dropping on a narrow screen: the highest number goes first, and zero stays."""
    key: str = ""
    enough: int = 0
    """The width at which none of its present cells is cut, if that is less than `widest`."""
    gives_way: bool = False
    """Whether it is shown only in room that no other column needs."""
    cell_within: Callable[[Row, int], Cell] | None = None
    """Formats a cell for a width, where there is a better way than cutting its end."""


def fit_columns(columns: Sequence[Column[Row]], width: int) -> list[tuple[Column[Row], int]]:
    """Returns the columns that fit in `width`, each with its own width."""
    shown = list(columns)

    def spare() -> int:
        return width - sum(column.width + _GAP for column in shown) + _GAP

    needed = sum(max(0, (column.enough or column.widest) - column.width) for column in shown)
    for column in sorted(shown, key=lambda column: -column.drop_order):
        if column.gives_way and spare() < needed:
            shown.remove(column)
    while shown and (least := max(shown, key=lambda column: column.drop_order)).drop_order:
        if spare() >= min(needed, (least.drop_order - 1) * _ROOM_PER_RANK):
            break
        shown.remove(least)
    widths = [column.width for column in shown]
    left = spare()
    for limits in ([column.enough or column.widest for column in shown], [column.widest for column in shown]):
        while left > 0 and (growing := [i for i, limit in enumerate(limits) if widths[i] < limit]):
            for index in growing[:left]:
                widths[index] += 1
                left -= 1
    return list(zip(shown, widths, strict=True))


class Grid(LineView, Generic[Row]):
    """A scrolling table with a header and a cursor."""

    COMPONENT_CLASSES: ClassVar[set[str]] = {"grid--cursor"}
    DEFAULT_CSS = """
    Grid > .grid--cursor { background: $foreground 8%; }
    Grid:focus > .grid--cursor { background: $primary 30%; }
    """

    class CursorMoved(Message):
        """Posted when the user moves the cursor."""

    class Activated(Message):
        """A row was double-clicked."""

    @dataclass
    class HeaderClicked(Message):
        grid: object
        key: str

    margin_width = 2

    def __init__(self, key: Callable[[Row], str], *, id: str | None = None) -> None:
        super().__init__(id=id)
        self.rows: Sequence[Row] = ()
        self.cursor = 0
        self._key = key
        self._layout: object = None
        self._drawn: dict[int, object] = {}
        self.columns: Sequence[Column[Row]] = ()
        self._fitted: list[tuple[Column[Row], int]] | None = None
        self._width = 0
        self._strips: dict[object, Strip] = {}

    @property
    def current(self) -> Row | None:
        return self.rows[self.cursor] if self.rows else None

    @property
    def page_height(self) -> int:
        return max(1, super().page_height - 1)

    def show(
        self, rows: Sequence[Row], columns: Sequence[Column[Row]], cursor_key: str | None = None
    ) -> None:
        """Shows the rows. The cursor stays on its row wherever that has gone, or goes to `cursor_key`."""
        if cursor_key is None and self.current is not None:
            cursor_key = self._key(self.current)
        found = (index for index, row in enumerate(rows) if self._key(row) == cursor_key)
        self.show_at(rows, columns, next(found, self.cursor))

    def show_at(self, rows: Sequence[Row], columns: Sequence[Column[Row]], cursor: int) -> None:
        was_visible = 0 <= self.cursor - self.scroll_offset.y < self.page_height
        layout = [
            (column.title, column.width, column.widest, column.drop_order, column.enough, column.gives_way)
            for column in columns
        ]
        same_layout = bool(rows) == bool(self.rows) and layout == self._layout
        self.rows, self.columns, self._fitted, self._layout = rows, columns, None, layout
        self.cursor = max(0, min(cursor, len(rows) - 1))
        self.cursor_placed()
        self.virtual_size = Size(0, len(rows) + 1)
        if was_visible:
            self._reveal_cursor()
        if same_layout:
            self.repaint_what_changed()
        else:
            self.refresh()

    def place_cursor(self, index: int) -> None:
        before, self.cursor = self.cursor, max(0, min(index, len(self.rows) - 1))
        self.cursor_placed()
        self._reveal_cursor()
        if before != self.cursor:
            self.refresh_line(before + 1)
            self.refresh_line(self.cursor + 1)

    def cursor_placed(self) -> None:
        """A hook, called whenever the cursor has been set."""

    def margin_text(self, row: Row) -> str:
        """Returns the text between the cursor's bar and the first column."""
        return " "

    def repaint_what_changed(self) -> None:
        """Repaints the rows that changed.

        Painting costs far more than comparing, so an idle grid paints nothing.
        """
        top = self.scroll_offset.y
        for y in range(1, self.page_height + 1) if self.rows and self.is_mounted else ():
            if self._drawn.get(y) != self._content(top + y - 1):
                self.refresh_line(top + y)

    def move(self, lines: int) -> None:
        self.place_cursor(self.cursor + lines)
        self.post_message(self.CursorMoved())

    def on_click(self, event: events.Click) -> None:
        index = self.scroll_offset.y + event.y - 1
        if event.y == 0 and self.rows:
            edge = self.margin_width
            for column, size in self._fitted_columns():
                edge += size + _GAP
                if event.x < edge:
                    self.post_message(self.HeaderClicked(self, column.key))
                    break
        elif index < len(self.rows) and event.y:
            self.move(index - self.cursor)
            if event.chain == 2:
                self.post_message(self.Activated())

    def on_resize(self) -> None:
        self._fitted = None
        self.refresh()
        self._reveal_cursor()

    def render_line(self, y: int) -> Strip:
        if not self.rows:
            return self.placeholder_line(y)
        if y == 0:
            return self._strip(" " * self.margin_width, None)
        self._drawn[y] = content = self._content(self.scroll_offset.y + y - 1)
        if content is None:
            return Strip([])
        if content not in self._strips:
            if len(self._strips) > _MAX_CACHED_STRIPS:
                self._strips.clear()
            self._strips[content] = self._strip(*content)
        return self._strips[content]

    def notify_style_update(self) -> None:
        super().notify_style_update()
        self._strips.clear()

    def _content(self, index: int) -> tuple[str, tuple[Cell, ...]] | None:
        if index >= len(self.rows):
            return None
        margin = ("▌" if index == self.cursor else " ") + self.margin_text(self.rows[index])
        return margin, self.cells_at(index)

    def cells_at(self, index: int) -> tuple[Cell, ...]:
        row = self.rows[index]
        return tuple(
            column.cell_within(row, size) if column.cell_within else column.cell(row)
            for column, size in self._fitted_columns()
        )

    def _strip(self, margin: str, cells: Sequence[Cell] | None) -> Strip:
        """Renders one row, or the headings if `cells` is None."""
        fitted = self._fitted_columns()
        under = self.get_component_rich_style("grid--cursor") if margin[0] == "▌" else self.tone("plain")
        background = _background(under, bold=cells is None)
        parts: list[tuple[str, Tone]] = [(margin, "accent")]
        for index, (column, size) in enumerate(fitted):
            text, tone = cells[index] if cells else (column.title, "muted")
            fitting = _fit(text, size, column.right) + " " * _GAP
            # Each change of style costs more to draw than many letters.
            if tone == parts[-1][1] or not text:
                parts[-1] = (parts[-1][0] + fitting, parts[-1][1])
            else:
                parts.append((fitting, tone))
        parts[-1] = (parts[-1][0][:-_GAP], parts[-1][1])
        segments = [Segment(text, self.tone(tone) + background) for text, tone in parts]
        length = self.margin_width + sum(size + _GAP for _, size in fitted) - _GAP
        return Strip(segments, length).adjust_cell_length(self._width, background)

    def _fitted_columns(self) -> list[tuple[Column[Row], int]]:
        if self._fitted is None:
            self._width = self.scrollable_content_region.width
            self._fitted = fit_columns(self.columns, self._width - self.margin_width)
            self._strips.clear()
        return self._fitted

    def _reveal_cursor(self) -> None:
        top = self.scroll_offset.y
        wanted = min(max(top, self.cursor - self.page_height + 1), self.cursor)
        if wanted != top and self.size.height:
            self.scroll_to(y=wanted, animate=False, immediate=True, force=True)


@lru_cache(maxsize=16)
def _background(under: Style, *, bold: bool) -> Style:
    return Style(bgcolor=under.bgcolor, bold=bold or None)


def _fit(text: str, width: int, right: bool) -> str:
    text = printable(text[: width * 4])
    if (length := len(text) if text.isascii() else cell_len(text)) > width:
        return set_cell_size(text, width - 1) + "…"
    return " " * (width - length) + text if right else text + " " * (width - length)
