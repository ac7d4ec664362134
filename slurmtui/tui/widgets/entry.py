"""A one-line field that may start with text in it."""

from textual.geometry import Size
from textual.reactive import Reactive
from textual.widgets import Input


class Entry(Input):
    # Textual's own lays the whole screen out again for each key.
    virtual_size = Reactive(Size(0, 0))

    def on_resize(self) -> None:
        # Filled before it had a width, a long path would show its start and not the file's name.
        if self.cursor_at_end:
            self.scroll_to(x=self.max_scroll_x, animate=False, force=True)
