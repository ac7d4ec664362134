"""A table that formats only its visible rows, so that its size costs nothing to draw."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import ClassVar, Generic, TypeVar

from rich.cells import cell_len, set_cell_size
from rich.segment import Segment
from rich.style import Style
from textual import events
from textual.geometry import Size
from textual.message import Message
from textual.strip import Strip

from slurmtui.model.text import printable
from slurmtui.tui.look import Tone
from slurmtui.tui.widgets.lines import LineView

Row = TypeVar("Row")

_GUTTER = 2
_GAP = 2
# A lesser column is shown only once the main ones have had this much more room to grow in.
_ROOM_PER_RANK = 7


@dataclass(frozen=True)
class Column(Generic[Row]):
    title: str
    cell: Callable[[Row], tuple[str, Tone]]
    width: int
    """The least that it is worth showing in."""
    widest: int = 0
    """How far it may grow into spare room."""
    right: bool = False
    dropped: int = 0
    """On a narrow screen the highest number goes first. Zero stays."""


def fit_columns(columns: Sequence[Column[Row]], width: int) -> list[tuple[Column[Row], int]]:
    shown = list(columns)

    def spare() -> int:
        return width - _GUTTER - sum(column.width + _GAP for column in shown) + _GAP

    while (least := max(shown, key=lambda column: column.dropped)).dropped:
        if spare() >= (least.dropped - 1) * _ROOM_PER_RANK:
            break
        shown.remove(least)
    widths = [column.width for column in shown]
    left = spare()
    while left > 0 and (growing := [i for i, column in enumerate(shown) if widths[i] < column.widest]):
        for index in growing[:left]:
            widths[index] += 1
            left -= 1
    return list(zip(shown, widths, strict=True))


class Grid(LineView, Generic[Row]):
    COMPONENT_CLASSES: ClassVar[set[str]] = {"grid--cursor"}
    DEFAULT_CSS = """
    Grid > .grid--cursor { background: $foreground 8%; }
    Grid:focus > .grid--cursor { background: $primary 30%; }
    """

    class CursorMoved(Message):
        """The person moved it."""

    class Activated(Message):
        """A row was double-clicked."""

    def __init__(self, key: Callable[[Row], str], *, id: str | None = None) -> None:
        super().__init__(id=id)
        self.rows: Sequence[Row] = ()
        self.cursor = 0
        self._key = key
        self._columns: Sequence[Column[Row]] = ()
        self._fitted: tuple[int, list[tuple[Column[Row], int]]] | None = None

    @property
    def current(self) -> Row | None:
        return self.rows[self.cursor] if self.rows else None

    @property
    def page_height(self) -> int:
        return max(1, super().page_height - 1)

    def show(
        self, rows: Sequence[Row], columns: Sequence[Column[Row]], cursor_key: str | None = None
    ) -> None:
        """The cursor stays on its row wherever that has gone, or goes to `cursor_key`."""
        if cursor_key is None and self.current is not None:
            cursor_key = self._key(self.current)
        was_visible = 0 <= self.cursor - self.scroll_offset.y < self.page_height
        self.rows, self._columns, self._fitted = rows, columns, None
        found = (index for index, row in enumerate(rows) if self._key(row) == cursor_key)
        self.cursor = next(found, max(0, min(self.cursor, len(rows) - 1)))
        self.virtual_size = Size(0, len(rows) + 1)
        if was_visible:
            self._reveal_cursor()
        self.refresh()

    def place_cursor(self, index: int) -> None:
        before, self.cursor = self.cursor, max(0, min(index, len(self.rows) - 1))
        self._reveal_cursor()
        self.refresh_line(before + 1)
        self.refresh_line(self.cursor + 1)

    def move(self, lines: int) -> None:
        self.place_cursor(self.cursor + lines)
        self.post_message(self.CursorMoved())

    def on_click(self, event: events.Click) -> None:
        index = self.scroll_offset.y + event.y - 1
        if event.y > 0 and index < len(self.rows):
            self.move(index - self.cursor)
            if event.chain == 2:
                self.post_message(self.Activated())

    def on_resize(self) -> None:
        self._reveal_cursor()

    def render_line(self, y: int) -> Strip:
        if not self.rows:
            return self.placeholder_line(y)
        width = self.scrollable_content_region.width
        if self._fitted is None or self._fitted[0] != width:
            self._fitted = (width, fit_columns(self._columns, width))
        index = self.scroll_offset.y + y - 1
        if y and index >= len(self.rows):
            return Strip.blank(width, self.rich_style)
        on_cursor = y > 0 and index == self.cursor
        ground = self.get_component_rich_style("grid--cursor") if on_cursor else self.rich_style
        ground = Style(bgcolor=ground.bgcolor, bold=y == 0 or None)
        segments = [Segment("▌ " if on_cursor else "  ", self.tone("accent") + ground)]
        for column, size in self._fitted[1]:
            text, tone = column.cell(self.rows[index]) if y else (column.title, "muted")
            segments.append(Segment(_fit(text, size, column.right) + " " * _GAP, self.tone(tone) + ground))
        return Strip(segments).adjust_cell_length(width, ground)

    def _reveal_cursor(self) -> None:
        top = self.scroll_offset.y
        wanted = min(max(top, self.cursor - self.page_height + 1), self.cursor)
        if wanted != top and self.size.height:
            self.scroll_to(y=wanted, animate=False, immediate=True, force=True)


def _fit(text: str, width: int, right: bool) -> str:
    text = printable(text[: width * 4])
    if (length := cell_len(text)) > width:
        return set_cell_size(text, width - 1) + "…"
    return " " * (width - length) + text if right else text + " " * (width - length)
