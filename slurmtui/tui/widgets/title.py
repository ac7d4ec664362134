"""The top line: the views, which a click opens, and each cluster's state."""

from collections.abc import Callable, Mapping

from textual import events
from textual.content import Content

from slurmtui.tui.look import line
from slurmtui.tui.widgets.bar import Bar

_NAME = "slurmtui "
_GAP = "  "


class Title(Bar):
    _edges: tuple[tuple[int, str], ...] = ()

    def show_views(
        self, labels: Mapping[str, str], current: str, width: int, badges: Callable[[int], Content]
    ) -> None:
        """`labels` are by action. The clusters come first where there is little room."""
        right = badges(width - len(_NAME) - 4)
        room = width - right.cell_length - 3
        needed = sum(len(label) + len(_GAP) for label in labels.values())
        left = line(_NAME, "accent", bold=True) if room >= needed + len(_NAME) or room < needed else Content()
        self._edges = ()
        for action, label in labels.items() if room >= needed else ():
            left += _GAP if left else ""
            left += line(label, bold=True).stylize("underline") if action == current else line(label, "muted")
            self._edges += ((left.cell_length + 2, action),)
        self.show(left, right)

    async def on_click(self, event: events.Click) -> None:
        if action := next((action for edge, action in self._edges if event.x < edge), None):
            await self.app.run_action(action)
