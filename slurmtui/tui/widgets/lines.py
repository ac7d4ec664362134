"""The base of the views that draw only their visible lines, and the keys that move in them.

Textual's DataTable and RichLog are too slow for large inputs.
"""

import time
from functools import cached_property, lru_cache
from typing import ClassVar, get_args

from rich.console import Console
from rich.segment import Segment
from rich.style import Style
from rich.text import Text
from textual.binding import BindingType
from textual.geometry import Region
from textual.scroll_view import ScrollView
from textual.strip import Strip

from slurmtui.base.text import printable_lines
from slurmtui.config.keys import ACTIONS, Scope
from slurmtui.tui.compat import act_and_paint, bound_action
from slurmtui.tui.keys import bindings
from slurmtui.tui.theme import Tone

_FAR = 1 << 40
_SCROLLBAR_DELAY = 0.01
_CONSOLE = Console()


class LineView(ScrollView, can_focus=True, inherit_bindings=False):
    """A scrolling widget that draws line by line, in the theme's tones."""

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
    """The text that says why there is nothing to show, and what to do."""

    @property
    def page_height(self) -> int:
        return max(1, self.scrollable_content_region.height)

    def tone(self, tone: Tone) -> Style:
        if (style := self._tones.get(tone)) is None:
            style = self._tones[tone] = self.get_component_rich_style(f"tone--{tone}")
        return style

    @cached_property
    def _tones(self) -> dict[Tone, Style]:
        """A cache of the tones' styles. Textual's own cache takes a tenth of the time to draw a page."""
        return {}

    def notify_style_update(self) -> None:
        super().notify_style_update()
        self._tones.clear()

    def render_lines(self, crop: Region) -> list[Strip]:
        # One that was removed has lost its styles, but is drawn until the next layout.
        if self.parent is None:
            return [Strip.blank(crop.width)] * crop.height
        return super().render_lines(crop) if crop.area else []

    def watch_scroll_y(self, old_value: float, new_value: float) -> None:
        self.refresh(self.size.region)
        # The scrollbar takes as long to draw as the lines do, and can follow them.
        self.set_timer(_SCROLLBAR_DELAY, self._place_scrollbar)

    def _place_scrollbar(self) -> None:
        if self.show_vertical_scrollbar:
            self.vertical_scrollbar.position = self.scroll_y

    def show_placeholder(self, text: str) -> None:
        if text != self.placeholder:
            self.placeholder = text
            self.refresh()

    def placeholder_line(self, y: int) -> Strip:
        width = self.scrollable_content_region.width
        lines = wrapped(self.placeholder, max(10, width - 4))
        text = f"  {lines[y - 1]}" if 0 < y <= len(lines) else ""
        return Strip([Segment(text, self.tone("muted"))]).adjust_cell_length(width, self.tone("plain"))

    def move_at_once(self, key: str) -> bool:
        """Runs and paints a movement key at once, and returns whether the key is one.

        Textual would pass it through every parent and back, and paint with the next frame, up to 20 ms later.
        """
        action = bound_action(self, key)
        if action not in ACTIONS or ACTIONS[action].scope is not Scope.MOVE:
            return False
        act_and_paint(self, action)
        # Releases the GIL to the thread that writes to the terminal.
        time.sleep(0)
        return True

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


@lru_cache(maxsize=16)
def wrapped(text: str, width: int) -> list[str]:
    return [line.plain for line in Text(printable_lines(text)).wrap(_CONSOLE, width)]
