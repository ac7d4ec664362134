"""One-line inputs: a text field, and a choice between a few words."""

from collections.abc import Sequence
from typing import ClassVar

from rich.cells import cell_len
from textual import events
from textual.binding import Binding, BindingType
from textual.content import Content
from textual.geometry import Size
from textual.message import Message
from textual.reactive import Reactive
from textual.widget import Widget
from textual.widgets import Input

from slurmtui.tui.theme import line


class Choice(Widget, can_focus=True):
    """A one-line choice between a few words, changed with the arrow keys or a click."""

    ALLOW_SELECT = False
    BINDINGS: ClassVar[list[BindingType]] = [Binding("left", "step(-1)"), Binding("right,space", "step(1)")]
    DEFAULT_CSS = """
    Choice { height: 1; width: 1fr; text-wrap: nowrap; }
    Choice:focus { background: $primary 30%; }
    """

    class Changed(Message):
        pass

    def __init__(self, options: Sequence[str], chosen: str | None = None, *, id: str | None = None) -> None:
        super().__init__(id=id)
        self.options = options
        self.labels: dict[str, str] = {}
        """The labels of the options that are not shown as their own value."""
        self.index = options.index(chosen) if chosen in options else 0

    @property
    def value(self) -> str:
        return self.options[self.index]

    def offer(self, options: Sequence[str], chosen: str) -> None:
        self.options, self.index = options, options.index(chosen) if chosen in options else 0
        self.refresh()

    def action_step(self, step: int) -> None:
        self.index = (self.index + step) % len(self.options)
        self.refresh()
        self.post_message(self.Changed())

    def on_click(self, event: events.Click) -> None:
        edge = 2 * bool(self._visible().start)
        for index in self._visible():
            edge += cell_len(self._label(index))
            if event.x < edge:
                return self.action_step(index - self.index)
        return None

    def render(self) -> Content:
        visible, width = self._visible(), self.size.width
        shown = line("‹ " if visible.start else "", "accent") + Content().join(
            line(self._label(index), "plain" if index == self.index else "muted", bold=index == self.index)
            for index in visible
        )
        return (
            shown.truncate(width - 2) + line(" ›", "accent") if shown.cell_length - 3 > width > 2 else shown
        )

    def _label(self, index: int) -> str:
        option = self.options[index]
        return f"{'●' if index == self.index else '○'} {self.labels.get(option, option)}   "

    def _visible(self) -> range:
        """Returns the options to draw, from the first that leaves room for the chosen one."""
        first = 0
        while first < self.index and (
            sum(cell_len(self._label(index)) for index in range(first, self.index + 1)) > self.size.width
        ):
            first += 1
        return range(first, len(self.options))


class TextField(Input):
    """A one-line field that may start with text in it."""

    # Textual's own `virtual_size` lays the whole screen out again for each key.
    virtual_size = Reactive(Size(0, 0))

    def on_resize(self) -> None:
        # Filled before it had a width, a long path would show its start and not the file's name.
        if self.cursor_at_end:
            self.scroll_to(x=self.max_scroll_x, animate=False, force=True)
