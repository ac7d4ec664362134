"""The base of the views that draw only their visible lines, and the keys that move in them."""

from typing import ClassVar, get_args

from rich.console import Console
from rich.segment import Segment
from rich.style import Style
from rich.text import Text
from textual.binding import BindingType
from textual.scroll_view import ScrollView
from textual.strip import Strip

from slurmtui.model.keys import Scope
from slurmtui.model.text import printable_lines
from slurmtui.tui.keys import bindings
from slurmtui.tui.look import Tone

_FAR = 1 << 40


class LineView(ScrollView, can_focus=True, inherit_bindings=False):
    BINDINGS: ClassVar[list[BindingType]] = bindings(Scope.MOVE)
    COMPONENT_CLASSES: ClassVar[set[str]] = {f"tone--{tone}" for tone in get_args(Tone)}
    ALLOW_SELECT = False
    DEFAULT_CSS = """
    LineView {
        background: $background;
        overflow-x: hidden;
        overflow-y: auto;
        scrollbar-size: 0 1;
        scrollbar-gutter: stable;
        & > .tone--plain { color: $foreground; }
        & > .tone--muted { color: $foreground 60%; }
        & > .tone--accent { color: $text-primary; }
        & > .tone--good { color: $text-success; }
        & > .tone--warning { color: $text-warning; }
        & > .tone--bad { color: $text-error; }
    }
    """

    placeholder = ""
    """Says why there is nothing to show, and what to do."""

    @property
    def page_height(self) -> int:
        return max(1, self.scrollable_content_region.height)

    def tone(self, tone: Tone) -> Style:
        return self.get_component_rich_style(f"tone--{tone}")

    def show_placeholder(self, text: str) -> None:
        if text != self.placeholder:
            self.placeholder = text
            self.refresh()

    def placeholder_line(self, y: int) -> Strip:
        width = self.scrollable_content_region.width
        lines = Text(printable_lines(self.placeholder)).wrap(Console(), max(10, width - 4))
        text = f"  {lines[y - 1].plain}" if 0 < y <= len(lines) else ""
        return Strip([Segment(text, self.tone("muted"))]).adjust_cell_length(width, self.rich_style)

    def move(self, lines: int) -> None:
        self.scroll_to(y=self.scroll_y + lines, animate=False, immediate=True)

    def action_down(self) -> None:
        self.move(1)

    def action_up(self) -> None:
        self.move(-1)

    def action_half_page_down(self) -> None:
        self.move(max(1, self.page_height // 2))

    def action_half_page_up(self) -> None:
        self.move(-max(1, self.page_height // 2))

    def action_page_down(self) -> None:
        self.move(self.page_height)

    def action_page_up(self) -> None:
        self.move(-self.page_height)

    def action_top(self) -> None:
        self.move(-_FAR)

    def action_bottom(self) -> None:
        self.move(_FAR)
