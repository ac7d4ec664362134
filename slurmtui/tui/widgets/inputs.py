"""Small inputs: a text field, and a choice between a few words."""

from collections.abc import Mapping, Sequence
from typing import ClassVar

from rich.cells import cell_len, chop_cells
from textual import events
from textual.binding import Binding, BindingType
from textual.content import Content
from textual.geometry import Size
from textual.message import Message
from textual.reactive import Reactive
from textual.widget import Widget
from textual.widgets import Input

from slurmtui.base.text import printable
from slurmtui.tui.theme import line

_Label = tuple[int, str]
"""An option's index, and the text that stands for it."""

_GAP = "  "
_MOST_LINES = 2


class Choice(Widget, can_focus=True):
    """A choice between a few words, changed with the arrow keys or a click."""

    ALLOW_SELECT = False
    BINDINGS: ClassVar[list[BindingType]] = [Binding("left", "step(-1)"), Binding("right,space", "step(1)")]
    DEFAULT_CSS = """
    Choice { height: auto; width: 1fr; text-wrap: nowrap; }
    Choice:focus { background: $primary 30%; }
    """

    class Changed(Message):
        pass

    def __init__(self, options: Sequence[str], chosen: str | None = None, *, id: str | None = None) -> None:
        super().__init__(id=id)
        self.options = options
        self._labels: Mapping[str, str] = {}
        self.index = options.index(chosen) if chosen in options else 0

    @property
    def value(self) -> str:
        return self.options[self.index]

    def offer(self, options: Sequence[str], chosen: str) -> None:
        self.options, self.index = options, options.index(chosen) if chosen in options else 0
        self._redraw()

    def relabel(self, labels: Mapping[str, str]) -> None:
        """Sets the labels of the options that are not shown as their own value."""
        self._labels = labels
        self._redraw()

    def action_step(self, step: int) -> None:
        self.index = (self.index + step) % len(self.options)
        self._redraw()
        self.post_message(self.Changed())

    def on_click(self, event: events.Click) -> None:
        edge = 0
        for shown in self._lines(self.size.width)[event.y : event.y + 1]:
            for index, text in shown:
                edge += cell_len(text) + len(_GAP)
                if event.x < edge:
                    self.action_step(index - self.index)
                    return

    def get_content_height(self, container: Size, viewport: Size, width: int) -> int:
        return len(self._lines(width))

    def render(self) -> Content:
        return Content("\n").join(
            Content(_GAP).join(
                line(text, "plain" if index == self.index else "muted", bold=index == self.index)
                for index, text in shown
            )
            for shown in self._lines(self.size.width)
        )

    def _redraw(self) -> None:
        # A layout for each key would make typing lag.
        self.refresh(layout=len(self._lines(self.size.width)) != self.size.height)

    def _lines(self, width: int) -> list[list[_Label]]:
        labels = [
            (index, f"{'●' if index == self.index else '○'} {printable(self._labels.get(option, option))}")
            for index, option in enumerate(self.options)
        ]
        return choice_lines(labels, self.index, width)


def choice_lines(labels: Sequence[_Label], chosen: int, width: int) -> list[list[_Label]]:
    """Returns the lines of a choice, in which no label is cut short.

    Of many options only those around the chosen one show, and a count of the rest, which leads to the next.
    """
    lines = _flow(labels, width)
    if len(lines) <= _MOST_LINES or len(labels) == 1:
        return lines
    lines = _flow(labels, width - len(f"{_GAP}+{len(labels)} ›"))
    lines = [shown for shown in lines if any(index == chosen for index, _ in shown)]
    lines[-1].append(((lines[-1][-1][0] + 1) % len(labels), f"+{len(labels) - len(lines[-1])} ›"))
    return lines


def _flow(labels: Sequence[_Label], width: int) -> list[list[_Label]]:
    """Fills lines with whole labels. One that is wider than a line gets several to itself."""
    lines: list[list[_Label]] = []
    room = 0
    for index, text in labels:
        if (needed := len(_GAP) + cell_len(text)) <= room:
            lines[-1].append((index, text))
            room -= needed
        else:
            lines += ([(index, piece)] for piece in chop_cells(text, max(2, width)))
            room = width - cell_len(text)
    return lines


class TextField(Input):
    """A one-line field that may start with text in it."""

    # Textual's own `virtual_size` lays the whole screen out again for each key.
    virtual_size = Reactive(Size(0, 0))

    def on_resize(self) -> None:
        # Filled before it had a width, a long path would show its start and not the file's name.
        if self.cursor_at_end:
            self.scroll_to(x=self.max_scroll_x, animate=False, force=True)
