"""One line with something at each end."""

from textual.content import Content
from textual.widget import Widget


class Bar(Widget):
    """A line with text at each end. The left text is cut if both do not fit."""

    ALLOW_SELECT = False
    DEFAULT_CSS = "Bar { height: 1; padding: 0 1; text-wrap: nowrap; }"

    _ends = (Content(), Content())

    def show(self, left: Content, right: Content | None = None) -> None:
        ends = (left, right or Content())
        if not all(new.is_same(old) for new, old in zip(ends, self._ends, strict=True)):
            self._ends = ends
            self.refresh()

    def render(self) -> Content:
        left, right = self._ends
        room = max(0, self.size.width - right.cell_length - bool(right))
        return left.truncate(room, ellipsis=True, pad=True) + (" " if right else "") + right
