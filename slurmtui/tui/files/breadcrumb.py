"""Says where the browser is. A click on a part of the path goes there."""

from dataclasses import dataclass

from rich.cells import cell_len
from textual import events
from textual.content import Content
from textual.message import Message

from slurmtui.base.text import printable
from slurmtui.tui.look import keep_end, line
from slurmtui.tui.widgets.bar import Bar

_BETWEEN = " › "


class Breadcrumb(Bar):
    @dataclass
    class Clicked(Message):
        path: str
        name: str

    def __init__(self) -> None:
        super().__init__()
        self._parts: list[str] = []
        self._edges: list[tuple[int, int]] = []

    def show_place(self, cluster: str, path: str, ending: Content) -> None:
        self._parts = [part for part in path.split("/") if part]
        room = self.screen.size.width - ending.cell_length - 4
        crumbs = [(0, f"{cluster}:/"), *enumerate(map(printable, self._parts), 1)]
        while len(crumbs) > 2 and cell_len(_BETWEEN.join(text for _, text in crumbs)) > room:
            if crumbs[1][1] == "…" and len(crumbs) == 3:
                crumbs[2] = (crumbs[2][0], keep_end(crumbs[2][1], room - len(cluster) - 9))
                break
            crumbs[1 : 2 + (crumbs[1][1] == "…")] = [(crumbs[1 + (crumbs[1][1] == "…")][0], "…")]
        self._edges, edge = [], 0
        for depth, text in crumbs:
            edge += cell_len(text) + len(_BETWEEN)
            self._edges.append((edge, depth))
        last = len(self._parts)
        shown = (line(text, bold=True) if depth == last else line(text, "muted") for depth, text in crumbs)
        self.show(line(_BETWEEN, "muted").join(shown), ending)

    def on_click(self, event: events.Click) -> None:
        depth = next((depth for edge, depth in self._edges if event.x < edge), len(self._parts))
        if depth < len(self._parts):
            self.post_message(self.Clicked("/" + "/".join(self._parts[:depth]), self._parts[depth]))
