"""A one-line field that may start with text in it."""

from textual.widgets import Input


class Entry(Input):
    def on_resize(self) -> None:
        # Filled before it had a width, a long path would show its start and not the file's name.
        if self.cursor_at_end:
            self.scroll_to(x=self.max_scroll_x, animate=False, force=True)
