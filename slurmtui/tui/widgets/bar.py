"""One line with something at each end, and its base class."""

from textual.content import Content
from textual.geometry import Region
from textual.strip import Strip
from textual.widget import Widget


class SkipsEmptyRenders(Widget):
    """A widget that is on screen at every key. Textual works out its styles even to draw none of it."""

    def render_lines(self, crop: Region) -> list[Strip]:
        return super().render_lines(crop) if crop.area else []


class Bar(SkipsEmptyRenders):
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
